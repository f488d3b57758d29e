"""The two definitions: is this node fit, and is this workload back. Pure, and built on model/ alone."""
