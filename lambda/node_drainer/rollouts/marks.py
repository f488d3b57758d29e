"""A line's marks. They steer each pod to its own node's replacement, so that it moves once and finds room."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from ..kube import nodes
from ..model.mark import NO_SCALE_DOWN, OUTGOING
from ..model.node import Node
from ..model.wire import Json
from ..outside.clients import Clients
from .rollout import Line, Rollout
from .survey import Survey

ROLE = "node-drainer/rollout"
IN_LINE, OUTDATED, RESERVED = "in-line", "outgoing", "reserved"
# Says that the annotation for cluster-autoscaler is ours to remove.
OURS = "node-drainer/disabled-scale-down"
_TAINTS = {IN_LINE: OUTGOING, OUTDATED: OUTGOING, RESERVED: OUTGOING | {"key": "node-drainer/reserved"}}
SUSPECT = {"key": "node-drainer/suspect", "effect": "NoSchedule"}
_AVOID = SUSPECT | {"effect": "PreferNoSchedule"}
# One of these follows the role of a suspect node, after a space.
CLOSED, AVOIDED = "closed", "avoided"
_SUSPECT_TAINTS = {CLOSED: [SUSPECT, _AVOID], AVOIDED: [_AVOID], "": []}
# Well within the lock of a look. The next one carries on.
MARKING_SECONDS = 20


def bring_up_to_date(
    clients: Clients, rollout: Rollout, survey: Survey, wanted: Mapping[str, str], save: Callable[[], None]
) -> bool:
    """False if the time ran out first."""
    line = rollout.line
    tainted = {*rollout.tainted, *(rollout.old if rollout.tainting_until else ())}
    due = [key for key in sorted(tainted | wanted.keys()) if key not in wanted or line.marks.get(key) != wanted[key]]
    found = survey.nodes_of(due)
    if any(found.values()):  # A kill may come between any two writes, so these no longer count as known.
        rollout.tainted = sorted(tainted.union(key for key in due if found[key]))
        line.marks = {key: role for key, role in line.marks.items() if key not in due}
        save()
    for key in sorted(due, key=lambda key: key in wanted):
        if clients.clock.now() > line.looked_at + MARKING_SECONDS:
            return False
        line.marks.pop(key, None)
        if node := found[key]:
            with suppress(nodes.NodeGone):
                nodes.update(clients.cluster, node, partial(change, role=wanted.get(key)))
                line.marks |= {key: wanted[key]} if key in wanted else {}
        if key not in wanted and key in rollout.tainted:
            rollout.tainted.remove(key)
    rollout.tainting_until = 0
    return True


def forget_lost(line: Line, survey: Survey) -> None:
    found = survey.nodes_of(line.marks)
    line.marks = {key: role for key, role in line.marks.items() if (node := found[key]) and change(node, role) is None}


def change(node: Node, role: str | None) -> Json | None:
    role, _, suspicion = (role or "").partition(" ")
    taints = [each for each in node.taints_without(SUSPECT["key"]) if each not in _TAINTS.values()]
    taints += [_TAINTS[role], *_SUSPECT_TAINTS[suspicion]] if role else []
    annotations = {ROLE: role or None}
    if OURS in node.annotations or NO_SCALE_DOWN not in node.annotations:
        annotations |= dict.fromkeys((OURS, NO_SCALE_DOWN), "true" if role in (IN_LINE, RESERVED) else None)
    if tuple(taints) == node.taints and all(node.annotations.get(key) == each for key, each in annotations.items()):
        return None
    return {"metadata": {"annotations": annotations}, "spec": {"taints": taints}}
