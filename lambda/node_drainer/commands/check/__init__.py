"""Whether the set-up works. It changes nothing."""
