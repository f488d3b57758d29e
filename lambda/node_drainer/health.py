"""The launch gate's part of the sweep: nodes that were never admitted, and nodes that lose a DaemonSet."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from . import fitness, gate
from . import node as nodes
from .check import Members
from .clock import from_text, to_text
from .cluster import Json, path
from .fitness import STARTUP, UNHEALTHY
from .node import Node, NodeGone
from .pods import Pod
from .report import log, metrics
from .results import Outcome, result
from .runtime import Runtime

# A label that finds the nodes under watch in one request, and an annotation that says since when.
UNFIT = "node-drainer/unfit"
UNFIT_SINCE = "node-drainer/unfit-since"
# Long enough for a DaemonSet's own rolling update to pass over a node.
GRACE_SECONDS = 110


def admit_stragglers(runtime: Runtime, members: Members) -> list[Json]:
    """Nodes that launched before the hook existed, or while the cluster could not be asked."""
    in_service = {each.id for group in members.values() for each in group if each.state == "InService"}
    runtime.admitted &= in_service
    results = []
    for node in _nodes_of(runtime, in_service - runtime.admitted):
        if node.has_taint(STARTUP["key"]):
            if gate.lacking(runtime, node):
                continue
            with suppress(NodeGone):
                nodes.set_taint(runtime.cluster, node, STARTUP, wanted=False)
            results.append(result(Outcome.ADMITTED, "The node is fit.", node.instance_id, node.name))
        runtime.admitted.add(node.instance_id)
    return results


def _nodes_of(runtime: Runtime, instances: Collection[str]) -> list[Node]:
    """Taints cannot be selected on, so this is a scan, and only for instances new to this process."""
    return [node for node in nodes.scan(runtime.cluster) if node.instance_id in instances] if instances else []


def mind_daemon_sets(runtime: Runtime, members: Members, required: fitness.Required) -> list[Json]:
    cluster, now = runtime.cluster, runtime.clock.now()
    serving = {name: {each.id for each in group if each.state == "InService"} for name, group in members.items()}
    ours = set[str]().union(*serving.values())
    # A DaemonSet that is missing altogether says nothing about one node. `check` reports it.
    daemon_sets = [each for each in required() if each.uid]
    watched = {node.name: node for node in nodes.scan(cluster, labelSelector=UNFIT) if node.instance_id in ours}
    # While every pod is ready and no node is under watch, the counts in their status are all that it takes.
    ailing = [each for each in daemon_sets if watched or not each.all_ready]
    covered = {}
    for each in ailing:
        listed = cluster.each(path("pods", each.name.partition("/")[0]), labelSelector=each.selector.to_text())
        covered[each.name] = {pod.node for pod in map(Pod.parse, listed) if fitness.is_serving(pod, each)}
    candidates = _nodes_of(runtime, ours) if any(not each.all_ready for each in ailing) else list(watched.values())
    unfit = {
        node.name
        for node in candidates
        if not node.has_taint(STARTUP["key"])
        and any(each.belongs_on(node) and node.name not in covered[each.name] for each in ailing)
    }
    tainted = 0
    for instances in serving.values():
        # A bad DaemonSet rollout makes every node unfit, and must not close the cluster.
        room = len(instances) // 3
        group = [node for node in candidates if node.instance_id in instances]
        for node in sorted(group, key=lambda node: (not node.has_taint(UNHEALTHY["key"]), node.name)):
            since = (_unfit_since(node) or now) if node.name in unfit else None
            taint = since is not None and now - since >= GRACE_SECONDS and room > 0
            room, tainted = room - taint, tainted + taint
            with suppress(NodeGone):
                nodes.update(cluster, node, partial(_change, since=since, taint=taint))
    if unfit:
        log.warning("Nodes lack a required DaemonSet", nodes=sorted(unfit)[:20], tainted=tainted)
        metrics(runtime.installation.name, UnhealthyNodes=len(unfit))
    return []


def _unfit_since(node: Node) -> float | None:
    try:
        return from_text(node.annotations.get(UNFIT_SINCE, ""))
    except ValueError:
        return None


def _change(node: Node, since: float | None, taint: bool) -> Json | None:
    text = to_text(since) if since else None
    if (node.annotations.get(UNFIT_SINCE), node.has_taint(UNHEALTHY["key"])) == (text, taint):
        return None
    return {
        "metadata": {"labels": {UNFIT: "true" if since else None}, "annotations": {UNFIT_SINCE: text}},
        "spec": {"taints": [*node.taints_without(UNHEALTHY["key"]), *([UNHEALTHY] if taint else [])]},
    }
