"""The core, with drain/: one action over many invocations, and the end of its hook. It names no feature."""
