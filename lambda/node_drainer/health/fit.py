"""Whether a node is fit to take pods, and what it lacks for a certain pod."""

from typing import NamedTuple

from ..model.demand import Choice, Rules, allows
from ..model.host import Host
from ..model.mark import SUSPECT, TAINT
from ..model.node import Node, is_passing, tolerates
from ..model.pod import CORDON

# These taints say that someone is emptying the node, and nothing about whether it works.
_EMPTYING = (CORDON["key"], TAINT["key"], SUSPECT["key"], "ToBeDeletedByClusterAutoscaler")


class Need(NamedTuple):
    """What a pod asks of any node, apart from room."""

    rules: Rules = Rules()
    # Extended resources, such as nvidia.com/gpu.
    devices: tuple[str, ...] = ()


def why_unfit(node: Node | None) -> str:
    """Empty if the node has joined and is Ready."""
    if node is None:
        return "no node has joined with this instance's id"
    return "" if node.ready == "True" else "the node is not Ready"


def why_starting(node: Node) -> str:
    """Empty unless a startup taint shows that an agent is still setting the node up."""
    for taint in node.taints:
        if taint["key"] not in _EMPTYING and is_passing(taint):
            return f"the node has the taint {taint['key']}"
    return ""


def lack(host: Host, devices: tuple[str, ...], need: Need) -> str:
    """Why the scheduler's filters keep the pod off a node that has these devices. Empty if they do not."""
    for choice in need.rules.selectors:
        if not allows(choice, host.labels):
            return f"the node does not match {_unmet(choice, host)}"
    tolerations = [dict(each) for each in need.rules.tolerations]
    for taint in host.taints:
        if not tolerates(tolerations, taint):
            return f"the node has the taint {taint['key']}"
    return next((f"the node offers no {each}" for each in need.devices if each not in devices), "")


def _unmet(choice: Choice, host: Host) -> str:
    unmet = (each for selector in choice for each in selector.requirements if not each.holds(host.labels))
    return next((f"the label {each}" for each in unmet), "its node affinity")
