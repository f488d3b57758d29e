"""A line's marks. They steer each pod to its own node's replacement, so that it moves once and finds room."""

from typing import NamedTuple

from ..model import mark
from ..model.node import Node
from ..model.wire import Json

ROLE = "node-drainer/rollout"
IN_LINE, OUTGOING, RESERVED = "in-line", "outgoing", "reserved"
# This says that the annotation for cluster-autoscaler is ours to remove.
OURS = "node-drainer/disabled-scale-down"
CLOSED, AVOIDED = "closed", "avoided"
_AVOID = mark.SUSPECT | {"effect": "PreferNoSchedule"}
_TAINTS = {
    "": [],
    IN_LINE: [mark.OUTGOING],
    OUTGOING: [mark.OUTGOING],
    RESERVED: [mark.RESERVED],
    CLOSED: [mark.SUSPECT, _AVOID],
    AVOIDED: [_AVOID],
}
# The last is what 0.3.0 wrote on a suspect node.
_KEYS = (mark.OUTGOING["key"], mark.RESERVED["key"], mark.SUSPECT["key"], "node-drainer/suspect")


class Marks(NamedTuple):
    role: str = ""
    # A node of a suspect build is closed to new pods. If a pod has no other place, it is only avoided.
    suspicion: str = ""


def are_on(node: Node, marks: Marks) -> bool:
    if node.annotations.get(ROLE, "") != marks.role:
        return False
    if [each for each in node.taints if each["key"] in _KEYS] != _TAINTS[marks.role] + _TAINTS[marks.suspicion]:
        return False
    if marks.role in (IN_LINE, RESERVED):
        return mark.NO_SCALE_DOWN in node.annotations
    return OURS not in node.annotations


def patch(node: Node, marks: Marks) -> Json | None:
    if are_on(node, marks):
        return None
    annotations = {ROLE: marks.role or None}
    if OURS in node.annotations or mark.NO_SCALE_DOWN not in node.annotations:
        annotations |= dict.fromkeys((OURS, mark.NO_SCALE_DOWN), "true" if marks.role in (IN_LINE, RESERVED) else None)
    others = [each for each in node.taints if each["key"] not in _KEYS]
    taints = others + _TAINTS[marks.role] + _TAINTS[marks.suspicion]
    return {"metadata": {"annotations": annotations}, "spec": {"taints": taints}}
