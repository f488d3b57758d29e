"""The fault matrix: typical runs, each played once for every external call and every fault at that call."""
