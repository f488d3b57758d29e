"""Whether a node is fit to take pods."""

from typing_extensions import TypedDict

from ..model.node import Node, is_passing, tolerates
from ..model.wire import Json

# These say that someone is emptying the node, and nothing about whether it works.
_EMPTYING = (
    "node.kubernetes.io/unschedulable",
    "node-drainer/terminating",
    "node-drainer/suspect",
    "ToBeDeletedByClusterAutoscaler",
)


class Needs(TypedDict):
    """What the pods of a leaving node ask of its replacement."""

    # The keys of the leaving node's own taints, and the tolerations that all its pods have.
    taints: list[str]
    tolerations: list[Json]
    devices: list[str]


def why_unfit(node: Node | None, needs: Needs | None = None) -> str:
    """Empty if it is fit. Taints and devices count only against what the pods of a leaving node need."""
    if node is None:
        return "no node has joined with this instance's id"
    if node.ready != "True":
        return "the node is not Ready"
    if needs is None:
        return ""
    for taint in node.taints:
        is_new = taint["key"] not in (*needs["taints"], *_EMPTYING) and taint["effect"] != "PreferNoSchedule"
        if is_new and (is_passing(taint) or not tolerates(needs["tolerations"], taint)):
            return f"the node has the taint {taint['key']}"
    return next((f"the node offers no {each}" for each in needs["devices"] if each not in node.devices), "")
