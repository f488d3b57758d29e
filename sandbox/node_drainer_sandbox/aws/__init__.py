"""The simulated AWS: moto, and our own models where it is not strict enough."""
