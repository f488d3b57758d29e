"""The core, with action/: observe one node, decide on each pod, and send the requests. It names no feature."""
