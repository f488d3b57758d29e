"""What runs in a sandbox: the demo, the chaos runs and the benchmarks."""
