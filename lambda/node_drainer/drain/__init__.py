"""The core, with action/: look at one node, decide on each pod, and send the requests. It names no feature."""
