"""Hooks on the groups that are found by tag. The sweep notices what is due, and the hook keeper does it."""
