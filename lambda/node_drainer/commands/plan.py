"""The `plan` command: the first pass of a drain for a node, a group or everything, changing nothing."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypedDict

from ..action.run import Wiring
from ..aws.groups import Instance
from ..drain.decide import decide
from ..events import Plan
from ..kube import nodes, pods
from ..kube.cluster import Cluster
from ..kube.reader import Reader
from ..model.node import Node
from ..model.pod import Pod
from ..model.result import Outcome, Result, result
from ..model.verdict import Verdict
from ..model.wire import fitting
from . import preview, targets
from .problems import ProblemEntry, Problems, is_replica

# Lambda answers with 6 MB at most. These two leave room for the summaries of 5,000 nodes.
PROBLEM_BYTES = 2_000_000
POD_BYTES = 2_000_000
# Labels that all replicas of one controller share, with few others.
FAMILY_LABELS = ("pod-template-hash", "controller-revision-hash")
# Reading by node also fetches each pod's fellow replicas. Above this share of the nodes, one list of all pods is less.
SMALL_SHARE = 0.02


class NodePlan(Result):
    counts: dict[str, int]
    pods_omitted: int


class Summary(TypedDict):
    ok: bool
    problems: list[ProblemEntry]
    problems_omitted: int


class OnePlan(Summary, NodePlan):
    pass


class ManyPlans(Summary):
    results: list[NodePlan]


class Placement:
    """The pods on the nodes to plan, and the nodes on which each controller has replicas."""

    def __init__(self, planned: Iterable[Node]) -> None:
        self.pods: dict[str, list[Pod]] = {node.name: [] for node in planned}
        self.homes: dict[str, set[str]] = defaultdict(set)

    def add(self, listed: Iterable[Pod], keep: bool = True) -> None:
        for pod in listed:
            if pod.owner and pod.node and is_replica(pod):
                self.homes[pod.owner.uid].add(pod.node)
            if keep and pod.node in self.pods:
                self.pods[pod.node].append(pod)


def plan(wiring: Wiring, command: Plan) -> OnePlan | ManyPlans:
    cluster = wiring.cluster
    if command.instance_id or command.node:
        instance = targets.instance(wiring, command)
        node = targets.node(wiring, command, instance)
        summary, [only] = _judge(wiring, [instance], {instance.id: node}, _read_by_node(cluster, [node]))
        return {**summary, **only}
    instances = [each for each in targets.members(wiring, command.group) if each.state != "Warmed:Stopped"]
    ours = {instance.id for instance in instances}
    joined: dict[str, Node] = {}
    cluster_size = 0
    for node in nodes.scan(cluster):
        cluster_size += 1
        if node.instance_id in ours:
            joined[node.instance_id] = node
    read = _read_by_node if len(joined) <= SMALL_SHARE * cluster_size else _read_all
    placement = read(cluster, list(joined.values()))
    summary, results = _judge(wiring, instances, joined, placement)
    return {**summary, "results": results}


def _read_all(cluster: Cluster, planned: Sequence[Node]) -> Placement:
    placement = Placement(planned)
    placement.add(pods.scan(cluster))
    return placement


def _read_by_node(cluster: Cluster, planned: Sequence[Node]) -> Placement:
    placement = Placement(planned)
    for node in planned:
        placement.add(pods.on_node(cluster, node.name))
    # Only a controller that has been seen on one node may yet turn out to have all its replicas there.
    in_doubt = [
        pod
        for here in placement.pods.values()
        for pod in here
        if pod.owner and is_replica(pod) and len(placement.homes[pod.owner.uid]) == 1
    ]
    placement.add(_siblings(cluster, in_doubt), keep=False)
    return placement


def _siblings(cluster: Cluster, replicas: Sequence[Pod]) -> Iterator[Pod]:
    """The other replicas of these pods, without a list of all pods."""
    for label in FAMILY_LABELS:
        values = sorted({pod.labels[label] for pod in replicas if label in pod.labels})
        for start in range(0, len(values), 50):
            yield from pods.scan(cluster, labelSelector=f"{label} in ({','.join(values[start : start + 50])})")
    # The pods of a ReplicaSet that no Deployment made have neither label.
    unlabelled = (pod for pod in replicas if not any(label in pod.labels for label in FAMILY_LABELS))
    for namespace in sorted({pod.namespace for pod in unlabelled}):
        yield from pods.scan(cluster, namespace)


def _judge(
    wiring: Wiring, instances: Sequence[Instance], joined: dict[str, Node], placement: Placement
) -> tuple[Summary, list[NodePlan]]:
    reader = Reader(wiring.cluster, wiring.clock)
    problems = Problems(placement.homes, wiring.installation.drain_timeout)
    results: list[NodePlan] = []
    room = POD_BYTES
    for instance in instances:
        node = joined.get(instance.id)
        if node is None:
            missing = result(Outcome.NODE_NOT_FOUND, "No node has this instance's id.", instance.id)
            results.append({**missing, "counts": {}, "pods_omitted": 0})
            continue
        view = preview.first_look(wiring, reader, instance, node, placement.pods.pop(node.name))
        verdicts = decide(view)
        problems.add(view, verdicts)
        results.append(_node_plan(instance, node, verdicts))
        if room >= 0:
            room -= len(json.dumps(results[-1]["pods"]))
        if room < 0:
            results[-1]["pods"] = []
            results[-1]["pods_omitted"] = len(verdicts)
    found = problems.entries()
    shown = fitting(found, PROBLEM_BYTES)
    ok = not any(problem["severity"] == "blocker" for problem in found)
    return {"ok": ok, "problems": shown, "problems_omitted": len(found) - len(shown)}, results


def _node_plan(instance: Instance, node: Node, verdicts: Sequence[Verdict]) -> NodePlan:
    planned = result(Outcome.PLANNED, "Nothing was touched.", instance.id, node.name, map(Verdict.entry, verdicts))
    return {**planned, "counts": dict(Counter(verdict.state.value for verdict in verdicts)), "pods_omitted": 0}
