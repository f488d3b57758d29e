"""A feature: a group's nodes take turns, and trouble pauses the group. It knows no other feature.

reconcile.py is the loop: observe.py reads a snapshot, decide/ works out what should be, and apply.py brings that
about. A drain only asks whether it has its turn: gate.py before its node is marked, and during_turn.py after that.
"""
