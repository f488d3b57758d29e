"""A real Kubernetes control plane, with simulated kubelets. It knows nothing of AWS."""
