"""One node: look at it, decide on each pod, and send the requests. With action/, this is the core."""
