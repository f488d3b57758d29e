"""The Kubernetes API. No policy."""
