"""A real Kubernetes control plane and a simulated AWS on loopback, for the demo and the tests."""
