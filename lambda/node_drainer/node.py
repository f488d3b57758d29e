"""Finding an instance's node, and putting our marks on it or taking them off."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .clock import from_text, to_text
from .cluster import Cluster, ClusterError, Json, path

TAINT = {"key": "node-drainer/terminating", "effect": "NoSchedule"}
ANNOTATION = "node-drainer/drain"
# Taints and annotations cannot be selected on. This label lets one request find the marked nodes.
MARKED = "node-drainer/marked"
EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"
MARK_VERSION = 1
# Kubelets and controllers write to a node too, but not this many times in a row.
WRITE_ATTEMPTS = 8


class NodeGone(Exception):
    """The node was deleted, or its name now belongs to another instance."""


class Unmarked(Exception):
    """Someone took our marks off the node."""


@dataclass(frozen=True)
class Node:
    name: str
    uid: str
    instance_id: str
    labels: Mapping[str, str]
    # Only ours.
    annotations: Mapping[str, str]
    taints: tuple[Json, ...]
    cordoned: bool
    # The content of our annotation, or empty.
    mark: Json
    ready: str
    ready_since: float
    has_volumes: bool
    version: str = field(compare=False)

    @classmethod
    def parse(cls, raw: Json) -> "Node":
        metadata, spec, status = raw["metadata"], raw.get("spec", {}), raw.get("status", {})
        ready: Json = next((each for each in status.get("conditions", ()) if each["type"] == "Ready"), {})
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            instance_id=spec.get("providerID", "").rpartition("/")[2],
            labels=metadata.get("labels", {}),
            annotations={k: v for k, v in metadata.get("annotations", {}).items() if k.startswith("node-drainer/")},
            taints=tuple(spec.get("taints", ())),
            cordoned=spec.get("unschedulable", False),
            mark=_read_mark(metadata.get("annotations", {}).get(ANNOTATION, "{}")),
            ready=ready.get("status", "False"),
            ready_since=from_text(ready.get("lastTransitionTime") or metadata["creationTimestamp"]),
            has_volumes=bool(status.get("volumesAttached")),
            version=metadata["resourceVersion"],
        )

    def has_taint(self, key: str) -> bool:
        return any(taint["key"] == key for taint in self.taints)

    def taints_without(self, key: str) -> list[Json]:
        return [taint for taint in self.taints if taint["key"] != key]

    @property
    def draining(self) -> bool:
        """Enough to go on with, even where a controller strips taints or labels that it does not know."""
        return bool(self.mark) and self.cordoned

    @property
    def marked(self) -> bool:
        return self.draining and self.has_taint(TAINT["key"]) and MARKED in self.labels


def _read_mark(text: str) -> Json:
    """An annotation that someone has mangled counts as none: it must not stop a drain."""
    try:
        mark = json.loads(text)
        from_text(mark["time"])
        return dict(mark) if {"cause", "installation"} <= set(mark) and isinstance(mark["before"], dict) else {}
    except (ValueError, TypeError, KeyError):
        return {}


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
    return by_name(cluster, instance_id, names) or next(
        (node for node in scan(cluster) if node.instance_id == instance_id), None
    )


def update(cluster: Cluster, node: Node, change: Callable[[Node], Json | None]) -> Node:
    """Apply the merge patch that `change` makes for the node as it is now.

    A patch replaces the taints whole, so it is only valid for the version that it was made from.
    """
    for attempts_left in reversed(range(WRITE_ATTEMPTS)):
        if not (patch := change(node)):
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


def set_taint(cluster: Cluster, node: Node, taint: Json, wanted: bool) -> Node:
    def change(node: Node) -> Json | None:
        taints = [*node.taints_without(taint["key"]), *([taint] if wanted else [])]
        return None if node.has_taint(taint["key"]) == wanted else {"spec": {"taints": taints}}

    return update(cluster, node, change)


def amend(cluster: Cluster, node: Node, **fields: Callable[[Node], Any]) -> Node:
    """Set fields of our annotation, each from the node as it is at the time of the write."""

    def change(node: Node) -> Json | None:
        if not node.draining:
            raise Unmarked(node.name)
        mark = node.mark | {name: value(node) for name, value in fields.items()}
        return None if mark == node.mark else {"metadata": annotate(mark)}

    return update(cluster, node, change)


def annotate(mark: Json) -> Json:
    return {"annotations": {ANNOTATION: json.dumps(mark, separators=(",", ":"))}}


def mark(cluster: Cluster, node: Node, installation: str, cause: str, started: float, now: float) -> Node:
    """Taint, cordon and annotate in one write, unless that is done already."""

    def change(node: Node) -> Json | None:
        mark = node.mark
        if not mark or from_text(mark["time"]) < int(started):
            # Of an earlier drain's marks, only the state to go back to still counts.
            before = mark.get("before", {"cordoned": node.cordoned})
            mark = {"version": MARK_VERSION, "time": to_text(max(now, started)), "before": before}
        # What a person marked stays marked until a person undoes it.
        manual = node.mark.get("cause") == "manual"
        mark = mark | {"installation": installation, "cause": "manual" if manual else cause}
        if node.marked and mark == node.mark:
            return None
        return {
            "metadata": annotate(mark) | {"labels": {MARKED: "true"}},
            "spec": {"unschedulable": True, "taints": [*node.taints_without(TAINT["key"]), TAINT]},
        }

    return update(cluster, node, change)


def unmark(cluster: Cluster, node: Node) -> Node:
    """Take off the marks that `node` shows, and leave what others had set."""

    def change(current: Node) -> Json | None:
        # Newer marks are another drain's.
        if current.mark.get("time") != node.mark.get("time"):
            return None
        before = current.mark.get("before", {})
        cordoned = before.get("cordoned") or None
        labels = {MARKED: None} | ({EXCLUDE: None} if before.get("excluded") is False else {})
        return {
            "metadata": {"annotations": {ANNOTATION: None}, "labels": labels},
            "spec": {"unschedulable": current.cordoned and cordoned, "taints": current.taints_without(TAINT["key"])},
        }

    return update(cluster, node, change)
