"""Every decision about a line. It is pure: cluster.py has the function, and each other module one of its steps."""
