"""What a node's pods say about its place in line: what they need, and which go first."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..action.kinds import terms_of
from ..drain.decide import stays
from ..health.fit import Need
from ..kube import scheduling
from ..kube.cluster import path
from ..model.demand import HOSTNAME, Rules, is_tied_to
from ..model.host import Mover
from ..model.node import Node
from ..model.pod import Pod
from ..model.record import Record
from ..model.view import View
from ..outside.clients import Clients
from .queue_state import QueueState

# Each pass reads the record of every node in line, so these keep it small.
MOST_FIRST = 100
MOST_NEEDS = 20
MOST_CONTROLLERS = 110


class Contents(NamedTuple):
    # The pods that a drain would evict, and the DaemonSets that have a ready pod on the node.
    movers: Sequence[Mover]
    daemon_sets: list[str]


def contents_of(clients: Clients, record: Record, node: Node) -> Contents:
    view = View(clients.clock.now(), terms_of(clients.installation, record), node, ())
    movers, daemon_sets = [], set()
    for raw in clients.cluster.each(path("pods"), fieldSelector=f"spec.nodeName={node.name}"):
        pod = Pod.parse(raw)
        if pod.daemon_set and pod.serving:
            daemon_sets.add(pod.daemon_set)
        elif not (pod.deleted_at or pod.agent or stays(pod, view)):
            movers.append(Mover(pod, scheduling.demand(raw)))
    return Contents(movers, sorted(daemon_sets))


def described(queue: QueueState, node: Node, contents: Contents) -> QueueState:
    """The queue state, with what the node's pods are now."""
    movers = contents.movers
    average = sum(each.cpu for each in movers) / max(len(movers), 1)
    large = [each for each in movers if each.pod.claims and each.cpu > average]
    examples: dict[Need, str] = {}
    for mover in movers:
        if need := _need_of(mover, node):
            examples.setdefault(need, str(mover.pod))
    return replace(
        queue,
        pod_needs={pod: need for need, pod in list(examples.items())[:MOST_NEEDS]},
        controllers=sorted({each.pod.owner.uid[:13] for each in movers if each.pod.owner})[:MOST_CONTROLLERS],
        daemon_sets=contents.daemon_sets,
        first=[each.pod.short_uid for each in large[:MOST_FIRST]],
        rank=max((each.cpu + 1 for each in movers if each.pod.claims), default=0),
    )


def _need_of(mover: Mover, node: Node) -> Need | None:
    """None for a pod that is not meant to run on any other node."""
    rules, names = mover.demand.rules, {node.name, node.labels.get(HOSTNAME, node.name)}
    if mover.pod.dispensable or any(is_tied_to(choice, names) for choice in rules.selectors):
        return None
    tolerations = tuple(tuple(pair for pair in each if pair[0] != "tolerationSeconds") for each in rules.tolerations)
    devices = tuple(name for name, _ in mover.demand.requests if name in node.devices)
    return Need(Rules(rules.selectors, tolerations), devices)
