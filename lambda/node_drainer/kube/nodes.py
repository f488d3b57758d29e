"""Finding an instance's node, and putting our marks on it or taking them off."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any

from ..model.clock import from_text, to_text
from ..model.mark import ANNOTATION, EXCLUDE, FORMAT_VERSION, MARKED, SOFT_TAINT, TAINT, Before, Mark
from ..model.node import Machine, Node, Taint
from ..model.record import Record
from ..model.wire import Json
from .cluster import CONCURRENCY, PAGE, Cluster, ClusterError, path

# Kubelets and controllers write to a node too, but not this many times in a row.
WRITE_ATTEMPTS = 8
# The first page of a list has this many nodes more than are wanted, so that a small cluster takes one request.
SPARE_NODES = 10
# Listing this many nodes costs about as much as asking for one by its name.
NODES_PER_REQUEST = 4


class NodeGone(Exception):
    """The node was deleted, or its name now belongs to another instance."""


class Unmarked(Exception):
    """Someone took our marks off the node."""


def get(cluster: Cluster, name: str) -> Node | None:
    raw = cluster.get(path("nodes", name=name))
    return Node.parse(raw) if raw else None


def scan(cluster: Cluster, **query: Any) -> Iterable[Node]:
    return map(Node.parse, cluster.each(path("nodes"), **query))


def by_name(cluster: Cluster, machine: Machine, known: str = "") -> Node | None:
    """A name is only a guess, since addresses are reused."""
    names = dict.fromkeys([known, machine.dns_name, machine.instance_id])
    guesses = (get(cluster, name) for name in names if name)
    return next((node for node in guesses if node and machine.runs(node)), None)


def find(cluster: Cluster, machine: Machine, known: str = "") -> Node | None:
    """`known` is the name that an earlier search found, or that a person gave."""
    named = by_name(cluster, machine, known)
    if named and (named.name == known or (named.provider_id and named.ready == "True")):
        return named
    # A kubelet that registers under a new name leaves a stale Node behind, and the pods run on the new one.
    found = []
    unidentified = False
    for node in scan(cluster):
        unidentified |= not node.instance_id
        if machine.runs(node):
            found.append(node)
    if not found and unidentified and not machine.dns_name:
        raise ClusterError("some nodes have no providerID, and EC2 did not say which of them is this instance")
    return max(found, key=_likelihood, default=None)


def of_machines(cluster: Cluster, machines: Sequence[Machine], known: Mapping[str, str]) -> dict[str, Node]:
    """By instance, the nodes of those that have joined. `known` has the names that earlier searches found."""
    pages = cluster.pages(path("nodes"), limit=min(len(machines) + SPARE_NODES, PAGE))
    first = next(pages)
    if first["metadata"].get("remainingItemCount", 0) > NODES_PER_REQUEST * len(machines):
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            named = list(pool.map(lambda each: by_name(cluster, each, known.get(each.instance_id, "")), machines))
        found = {each.instance_id: node for each, node in zip(machines, named, strict=True) if node}
        # A group names its nodes alike. So only if their names are unusual must a missing one be listed for.
        has_usual_names = any(
            node and node.name in (each.dns_name, each.instance_id) for each, node in zip(machines, named, strict=True)
        )
        # A silent Node that was found by a guess may be a stale one, and only the list can show the other.
        may_be_stale = any(node.ready == "Unknown" and node.name != known.get(key) for key, node in found.items())
        if (has_usual_names or len(found) == len(machines)) and not may_be_stale:
            return found
        pages = cluster.pages(path("nodes"))
    by_id = {each.instance_id: each for each in machines}
    by_dns_name = {each.dns_name: each for each in machines}
    found = {}
    for node in (Node.parse(raw) for page in chain([first], pages) for raw in page.pop("items") or ()):
        machine = by_id.get(node.instance_id or node.name) or by_dns_name.get(node.name)
        if machine and machine.runs(node):
            # A kubelet that registers under a new name leaves a stale Node behind.
            found[machine.instance_id] = max(node, found.get(machine.instance_id, node), key=_likelihood)
    return found


def by_instance(listed: Iterable[Node]) -> dict[str, Node]:
    """Where an instance has a stale Node too, this has the one that runs its pods."""
    return {node.instance_id: node for node in sorted(listed, key=_likelihood)}


def _likelihood(node: Node) -> tuple[bool, bool, bool, float]:
    """Of running the instance's pods: its kubelet reports, and then, it is no mere guess."""
    return node.ready != "Unknown", bool(node.provider_id), node.ready == "True", node.created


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
        if current is None or not is_still(current, node):
            raise NodeGone(node.name)
        node = current
    return node


def is_still(current: Node, node: Node) -> bool:
    return current.uid == node.uid and current.instance_id in ("", node.instance_id or current.instance_id)


def remove_taint(cluster: Cluster, node: Node, taint: Taint) -> Node:
    def change(node: Node) -> Json | None:
        return {"spec": {"taints": node.taints_without(taint["key"])}} if node.has_taint(taint["key"]) else None

    return update(cluster, node, change)


def mark_of(node: Node) -> Mark:
    """The mark of a node that should be draining. Raises Unmarked if it is not."""
    if node.mark is None or not node.draining:
        raise Unmarked(f"node {node.name} is not marked")
    return node.mark


def amend(cluster: Cluster, node: Node, amended: Callable[[Mark], Mark]) -> Node:
    """Change our annotation, starting from how it is at the time of the write."""

    def change(node: Node) -> Json | None:
        mark = amended(mark_of(node))
        return None if mark == node.mark else {"metadata": annotate(mark)}

    return update(cluster, node, change)


def take_drain_order(cluster: Cluster, node: Node) -> Node:
    """Give the node its place in a queue of all draining nodes.

    Two nodes that each hold a replica must not each count on the other's. So a drain counts only on nodes that
    are unmarked or behind it. The place is a version of the node from after it was marked, so a node that was
    seen unmarked is sure to get a later one.
    """
    return amend(cluster, node, lambda mark: {"turn": int(node.version), **mark})


def ahead_of(cluster: Cluster, node: Node, names: Collection[str]) -> set[str]:
    """Those of the named nodes whose drains come before this node's. A few are quicker to read one by one."""
    found = map(partial(get, cluster), names) if len(names) <= SPARE_NODES else scan(cluster, labelSelector=MARKED)
    return {each.name for each in found if each and each.name in names and each.is_ahead_of(node)}


def annotate(mark: Mark) -> Json:
    return {"annotations": {ANNOTATION: json.dumps(mark, separators=(",", ":"))}}


def mark_for(node: Node, record: Record, installation: str, now: float) -> Mark:
    """The mark that the node should have during this drain."""
    # The record's copy says how the node was before our own cordon, should the annotation have been stripped.
    known = node.mark or record.mark
    # What a person marked stays marked until a person undoes it.
    cause = "manual" if known and known["cause"] == "manual" else record.cause
    if known and from_text(known["time"]) >= int(record.started):
        mark: Mark = {**known, "installation": installation, "cause": cause}
    else:  # Of an earlier drain's marks, only the state to go back to still counts.
        before = known["before"] if known else Before(cordoned=node.cordoned and not node.has_any_mark)
        time = to_text(max(now, record.started))
        mark = {"version": FORMAT_VERSION, "time": time, "before": before, "installation": installation, "cause": cause}
    if not node.provider_id:
        mark["instance_id"] = record.instance_id
    if record.cause == "spot":
        mark["spot_deadline"] = record.deadline
    elif record.extensions or record.turn_at:
        mark["extended_until"] = record.due
    return mark


def marking(node: Node, mark: Mark) -> Json:
    """The one patch that taints, cordons, labels and annotates."""
    return {
        "metadata": annotate(mark) | {"labels": {MARKED: "true"}},
        "spec": {"unschedulable": True, "taints": [*node.taints_without(TAINT["key"]), TAINT, SOFT_TAINT]},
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
