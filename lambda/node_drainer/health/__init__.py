"""Is this node fit, is this workload back, and how much of it may go. It is pure."""
