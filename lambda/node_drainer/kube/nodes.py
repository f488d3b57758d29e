"""Finding an instance's node, and putting our marks on it or taking them off."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from ..clock import from_text, to_text
from ..model.mark import ANNOTATION, EXCLUDE, FORMAT_VERSION, MARKED, TAINT, Before, Mark
from ..model.node import Node, Taint
from ..model.record import Record
from ..model.wire import Json
from .cluster import Cluster, ClusterError, path

# Kubelets and controllers write to a node too, but not this many times in a row.
WRITE_ATTEMPTS = 8


class NodeGone(Exception):
    """The node was deleted, or its name now belongs to another instance."""


class Unmarked(Exception):
    """Someone took our marks off the node."""


def get(cluster: Cluster, name: str) -> Node | None:
    raw = cluster.get(path("nodes", name=name))
    return Node.parse(raw) if raw else None


def scan(cluster: Cluster, **query: Any) -> Iterable[Node]:
    return map(Node.parse, cluster.each(path("nodes"), **query))


def by_name(cluster: Cluster, instance_id: str, names: Iterable[str]) -> Node | None:
    """A name is only a guess, since addresses are reused. The providerID decides."""
    guesses = (get(cluster, name) for name in dict.fromkeys([*names, instance_id]) if name)
    return next((node for node in guesses if node and node.instance_id == instance_id), None)


def find(cluster: Cluster, instance_id: str, names: Iterable[str]) -> Node | None:
    named = by_name(cluster, instance_id, names)
    return named or next((node for node in scan(cluster) if node.instance_id == instance_id), None)


def update(cluster: Cluster, node: Node, change: Callable[[Node], Json | None]) -> Node:
    """Apply the merge patch that `change` makes for the node as it is now.

    A patch replaces the taints whole, so it is only valid for the version that it was made from.
    """
    for attempts_left in reversed(range(WRITE_ATTEMPTS)):
        patch = change(node)
        if not patch:
            break
        patch.setdefault("metadata", {})["resourceVersion"] = node.version
        try:
            return Node.parse(cluster.request("PATCH", path("nodes", name=node.name), patch))
        except ClusterError as error:
            if error.status not in (404, 409) or not attempts_left:
                raise
        current = get(cluster, node.name)
        if current is None or current.instance_id != node.instance_id:
            raise NodeGone(node.name)
        node = current
    return node


def set_taint(cluster: Cluster, node: Node, taint: Taint, wanted: bool) -> Node:
    def change(node: Node) -> Json | None:
        if node.has_taint(taint["key"]) == wanted:
            return None
        others = node.taints_without(taint["key"])
        return {"spec": {"taints": [*others, taint] if wanted else others}}

    return update(cluster, node, change)


def mark_of(node: Node) -> Mark:
    """The mark of a node that should be draining. Raises Unmarked if it is not."""
    if node.mark is None or not node.draining:
        raise Unmarked(node.name)
    return node.mark


def amend(cluster: Cluster, node: Node, amended: Callable[[Mark], Mark]) -> Node:
    """Change our annotation, starting from how it is at the time of the write."""

    def change(node: Node) -> Json | None:
        mark = amended(mark_of(node))
        return None if mark == node.mark else {"metadata": annotate(mark)}

    return update(cluster, node, change)


def annotate(mark: Mark) -> Json:
    return {"annotations": {ANNOTATION: json.dumps(mark, separators=(",", ":"))}}


def mark_for(node: Node, record: Record, installation: str, now: float) -> Mark:
    """The mark that the node should have during this drain."""
    # The record's copy says how the node was before our own cordon, should the annotation have been stripped.
    known = node.mark or record.mark
    # What a person marked stays marked until a person undoes it.
    cause = "manual" if known and known["cause"] == "manual" else record.cause
    if known and from_text(known["time"]) >= int(record.started):
        return {**known, "installation": installation, "cause": cause}
    # Of an earlier drain's marks, only the state to go back to still counts.
    before = known["before"] if known else Before(cordoned=node.cordoned and not node.has_any_mark)
    time = to_text(max(now, record.started))
    return {"version": FORMAT_VERSION, "time": time, "before": before, "installation": installation, "cause": cause}


def marking(node: Node, mark: Mark) -> Json:
    """The one patch that taints, cordons, labels and annotates."""
    return {
        "metadata": annotate(mark) | {"labels": {MARKED: "true"}},
        "spec": {"unschedulable": True, "taints": [*node.taints_without(TAINT["key"]), TAINT]},
    }


def unmark(cluster: Cluster, node: Node, copy: Mark | None = None) -> Node:
    """Take off the marks that `node` shows, and leave what others had set. `copy` stands in for a stripped mark."""

    def change(current: Node) -> Json | None:
        if node.mark and current.mark and current.mark["time"] != node.mark["time"]:
            return None  # Newer marks are another drain's.
        if not current.has_any_mark and copy is None:
            return None
        mark = current.mark or node.mark or copy
        before = mark["before"] if mark else Before()
        labels = {MARKED: None, EXCLUDE: None} if before.get("excluded") is False else {MARKED: None}
        spec: Json = {"taints": current.taints_without(TAINT["key"])}
        if not before.get("cordoned"):
            spec["unschedulable"] = None
        return {"metadata": {"annotations": {ANNOTATION: None}, "labels": labels}, "spec": spec}

    return update(cluster, node, change)


def fence(cluster: Cluster, node: Node) -> Node:
    """Give an unmarked node a new version, so that a write which is on its way to it fails."""

    def setting(value: str | None) -> Callable[[Node], Json | None]:
        return lambda node: None if node.mark else {"metadata": {"annotations": {ANNOTATION: value}}}

    return update(cluster, update(cluster, node, setting(node.version)), setting(None))
