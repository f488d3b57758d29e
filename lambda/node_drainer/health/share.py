"""How much of a workload drains may take at one time, if it has no budget to say so."""

from collections.abc import Sequence
from math import ceil

from ..model.pod import ROOM_SECONDS, Pod
from .own_timeout import own_timeout


def most_away(ready: int, on_one_node: int) -> int:
    """A third of its ready pods, or those of one node if that is more."""
    return max(ceil(ready / 3), on_one_node)


def to_spare(pods: Sequence[Pod], wanted: int, on_this_node: int, usual: int | None, began: float, now: float) -> int:
    """How many more of its ready pods may go, beside those that are away already.

    `on_this_node` is how many it had there when the drain `began`, and `usual` how many were ready before the rollout.
    """
    live = [pod for pod in pods if pod.deleted_at is None]
    steady = sum(pod.is_steady(now) for pod in live)
    moved = [pod for pod in live if not pod.is_steady(now) and _may_stand_for_a_moved_pod(pod, began, now)]
    without_room = sum(pod.unschedulable for pod in moved)
    # A controller takes a moment to replace a pod. One that a quota stops has no pod to wait for.
    not_made_yet = min(len(pods) - len(live), max(wanted - len(live), 0))
    away = len(moved) - without_room + not_made_yet
    # The pods that an autoscaler has added may lack room for good, and were never ready.
    away += without_room if usual is None else min(without_room, max(usual - steady - away, 0))
    away = min(away, max(wanted - steady, 0))
    return most_away(steady + away, on_this_node) - away


def _may_stand_for_a_moved_pod(pod: Pod, began: float, now: float) -> bool:
    """A pod that has failed since before the rollout is no drain's doing, nor is a standby that runs unready."""
    is_standby = pod.main_runs and not pod.restarts and now >= pod.since + (own_timeout(pod).seconds or 0)
    return not pod.is_stuck(now) or (pod.created >= began - ROOM_SECONDS and not is_standby)
