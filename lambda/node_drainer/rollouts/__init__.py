"""A feature: a group's nodes take turns, and trouble pauses the group. It knows no other feature.

A node asks in turn.py. guard.py then has look.py read the group (survey.py, moves.py), and pacing.py put that to
rule.py, which decides. rollout.py is what is stored.
"""
