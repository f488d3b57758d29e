"""A group's nodes take turns, and trouble pauses the group. rule.py decides, and look.py acts on that."""
