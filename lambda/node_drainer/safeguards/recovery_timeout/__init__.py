"""Holding the empty node until the workloads that it ran are ready elsewhere, and saying which are not."""
