"""The Kubernetes API, and our rights in it. It has no policy, and uses aws/ only to sign in."""
