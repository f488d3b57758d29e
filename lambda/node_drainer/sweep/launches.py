"""The launch gate's part of the sweep: nodes that were never admitted, and nodes that lose a DaemonSet."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from ..aws import groups
from ..aws.telemetry import log, metrics
from ..kube import nodes, pods
from ..kube.nodes import NodeGone
from ..launch import fitness, gate
from ..launch.fitness import STARTUP, UNHEALTHY
from ..model.clock import from_text, to_text
from ..model.node import Node
from ..model.result import Outcome, result
from ..model.wire import Json
from ..outside.clients import Clients
from .periodic import SweepState

# A label that finds the nodes under watch in one request, and an annotation that says since when.
UNFIT = "node-drainer/unfit"
UNFIT_SINCE = "node-drainer/unfit-since"
# Long enough for a DaemonSet's own rolling update to pass over a node.
GRACE_SECONDS = 110
# A Node that is deleted registers again with the startup taint, and only a scan shows that.
FORGET_SECONDS = 300


class Stragglers:
    """Nodes that launched before the hook existed, or while the cluster could not be reached."""

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        # Instances whose nodes this process has seen without the startup taint.
        self._admitted: set[str] = set()
        self._forgotten = clients.clock.now()

    def admit(self, sweep: SweepState) -> None:
        in_service = set(groups.in_service(sweep.members))
        if (now := self._clients.clock.now()) >= self._forgotten + FORGET_SECONDS:
            self._admitted, self._forgotten = set(), now
        self._admitted &= in_service
        for node in _nodes_of(self._clients, in_service - self._admitted):
            if node.has_taint(STARTUP["key"]):
                if gate.lacking(self._clients, node):
                    continue
                with suppress(NodeGone):
                    nodes.remove_taint(self._clients.cluster, node, STARTUP)
                sweep.results.append(result(Outcome.ADMITTED, "The node is fit.", node.instance_id, node.name))
            self._admitted.add(node.instance_id)


def _nodes_of(clients: Clients, instances: Collection[str]) -> list[Node]:
    """Taints cannot be selected on, so this is a scan."""
    return [node for node in nodes.scan(clients.cluster) if node.instance_id in instances] if instances else []


def required_once(clients: Clients, sweep: SweepState) -> list[fitness.DaemonSet]:
    names = clients.installation.required_daemon_sets
    return sweep.reader.once("required", lambda: fitness.required(clients.cluster, names))


def mind_daemon_sets(clients: Clients, sweep: SweepState) -> None:
    candidates, unfit = _candidates_and_unfit(clients, sweep)
    now = clients.clock.now()
    tainted = 0
    for name, members in sweep.members.items():
        instances = set(groups.in_service({name: members}))
        # A bad DaemonSet rollout makes every node unfit, and must not close the cluster.
        room = len(instances) // 3
        group = [node for node in candidates if node.instance_id in instances]
        for node in sorted(group, key=lambda node: (not node.has_taint(UNHEALTHY["key"]), node.name)):
            since = (_unfit_since(node) or now) if node.name in unfit else None
            taint = since is not None and now - since >= GRACE_SECONDS and room > 0
            room -= taint
            tainted += taint
            with suppress(NodeGone):
                nodes.update(clients.cluster, node, partial(change, since=since, taint=taint))
    if unfit:
        log.warning("Nodes lack a required DaemonSet", nodes=sorted(unfit)[:20], tainted=tainted)
        metrics(clients.installation.name, UnhealthyNodes=len(unfit))


def _candidates_and_unfit(clients: Clients, sweep: SweepState) -> tuple[list[Node], set[str]]:
    """The nodes whose marks may need to change, and the names of those that are unfit."""
    ours = set(groups.in_service(sweep.members))
    # A DaemonSet that is missing altogether says nothing about one node. `check` reports it.
    daemon_sets = [each for each in required_once(clients, sweep) if each.uid]
    watched = [node for node in nodes.scan(clients.cluster, labelSelector=UNFIT) if node.instance_id in ours]
    # While every pod is ready and no node is under watch, the counts in their status are all that it takes.
    ailing = [each for each in daemon_sets if watched or not each.all_ready]
    candidates = watched if all(each.all_ready for each in ailing) else _nodes_of(clients, ours)
    admitted = [node for node in candidates if not node.has_taint(STARTUP["key"])]
    unfit: set[str] = set()
    for daemon_set in ailing:
        namespace = daemon_set.name.partition("/")[0]
        listed = pods.scan(clients.cluster, namespace, labelSelector=daemon_set.selector.to_text())
        covered = {pod.node for pod in listed if fitness.is_serving(pod, daemon_set)}
        unfit |= {node.name for node in admitted if daemon_set.belongs_on(node) and node.name not in covered}
    return candidates, unfit


def _unfit_since(node: Node) -> float | None:
    try:
        return from_text(node.annotations.get(UNFIT_SINCE, ""))
    except ValueError:
        return None


def change(node: Node, since: float | None, taint: bool) -> Json | None:
    text = to_text(since) if since else None
    if (node.annotations.get(UNFIT_SINCE), node.has_taint(UNHEALTHY["key"])) == (text, taint):
        return None
    return {
        "metadata": {"labels": {UNFIT: "true" if since else None}, "annotations": {UNFIT_SINCE: text}},
        "spec": {"taints": [*node.taints_without(UNHEALTHY["key"]), *([UNHEALTHY] if taint else [])]},
    }
