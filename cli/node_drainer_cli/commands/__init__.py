"""Each command's arguments and exit code. Heavy imports wait until one runs, to keep --help quick."""
