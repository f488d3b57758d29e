"""What a node's pods say about its place in line: what they need, and which go first."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..action.kinds import terms_of
from ..drain.decide import stays
from ..health.fit import Need
from ..kube import scheduling
from ..kube.cluster import path
from ..model.demand import HOSTNAME, Rules, is_tied_to
from ..model.host import EvictablePod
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
    evictable_pods: Sequence[EvictablePod]
    daemon_sets: list[str]


def contents_of(clients: Clients, record: Record, node: Node) -> Contents:
    view = View(clients.clock.now(), terms_of(clients.installation, record), node, ())
    evictable_pods, daemon_sets = [], set()
    for raw in clients.cluster.each(path("pods"), fieldSelector=f"spec.nodeName={node.name}"):
        pod = Pod.parse(raw)
        if pod.daemon_set and pod.serving:
            daemon_sets.add(pod.daemon_set)
        elif not (pod.deleted_at or pod.agent or stays(pod, view)):
            evictable_pods.append(EvictablePod(pod, scheduling.demand(raw)))
    return Contents(evictable_pods, sorted(daemon_sets))


def described(queue: QueueState, node: Node, contents: Contents) -> QueueState:
    """The queue state, with what the node's pods are now."""
    evictable_pods = contents.evictable_pods
    average = sum(each.cpu for each in evictable_pods) / max(len(evictable_pods), 1)
    large = [each for each in evictable_pods if each.pod.claims and each.cpu > average]
    examples: dict[Need, str] = {}
    for evictable in evictable_pods:
        if need := _need_of(evictable, node):
            examples.setdefault(need, str(evictable.pod))
    return replace(
        queue,
        pod_needs={pod: need for need, pod in list(examples.items())[:MOST_NEEDS]},
        start_times=start_times(each.pod for each in evictable_pods),
        daemon_sets=contents.daemon_sets,
        first=[each.pod.short_uid for each in large[:MOST_FIRST]],
        rank=max((each.cpu + 1 for each in evictable_pods if each.pod.claims), default=0),
    )


def start_times(pods: Iterable[Pod]) -> dict[str, int]:
    """By the short UID of its controller, how long each workload took to start. The slowest come first."""
    times: dict[str, int] = {}
    for pod in sorted(pods, key=lambda pod: (-pod.seconds_to_start, pod.name)):
        if pod.owner and len(times) < MOST_CONTROLLERS:
            times.setdefault(pod.owner.uid[:13], round(pod.seconds_to_start))
    return times


def _need_of(evictable: EvictablePod, node: Node) -> Need | None:
    """None for a pod that is not meant to run on any other node."""
    rules, names = evictable.demand.rules, {node.name, node.labels.get(HOSTNAME, node.name)}
    if evictable.pod.dispensable or any(is_tied_to(choice, names) for choice in rules.selectors):
        return None
    tolerations = tuple(tuple(pair for pair in each if pair[0] != "tolerationSeconds") for each in rules.tolerations)
    devices = tuple(name for name, _ in evictable.demand.requests if name in node.devices)
    return Need(Rules(rules.selectors, tolerations), devices)
