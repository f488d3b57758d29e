"""A search for faults in rollouts. One seed, one thread and one heap of events drive the real reconciler.

scenario.py draws what happens. timeline.py, fleet.py and cluster.py are the world, and drains.py a model of the drain.
outside.py answers the reconciler's calls, with faults. judge.py compares what it does with the truth.
"""
