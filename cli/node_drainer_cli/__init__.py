"""The node-drainer command."""
