"""A feature: a group's nodes take turns, and trouble pauses the group. It knows no other feature.

rule.py decides, and look.py acts on that.
"""
