"""The `plan` command: the first pass of a drain for a node, a group or everything, changing nothing."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable

from . import node as nodes
from . import preview, problems, targets
from .cluster import Json, path
from .events import Plan
from .node import Node
from .pods import Pod
from .results import Outcome, result
from .runtime import Runtime
from .verdicts import Verdict

# Lambda answers with 6 MB at most. These two leave room for the summaries of 5,000 nodes.
PROBLEM_BYTES = 2_000_000
POD_BYTES = 2_000_000
# Labels that all replicas of one controller share, with few others.
FAMILY_LABELS = ("pod-template-hash", "controller-revision-hash")


def plan(runtime: Runtime, command: Plan) -> Json:
    homes: dict[str, set[str]] = defaultdict(set)

    def placed(pods: Iterable[Pod]) -> Iterable[Pod]:
        for pod in pods:
            if pod.owner and pod.node and problems.is_replica(pod):
                homes[pod.owner.uid].add(pod.node)
            yield pod

    single = bool(command.instance_id or command.node)
    if single:
        instances = [targets.instance(runtime, command)]
        node = targets.node(runtime, command, instances[0])
        joined, pods = {node.instance_id: node}, {node.name: list(placed(preview.pods_on(runtime, node)))}
        list(placed(_siblings(runtime, pods[node.name])))
    else:
        instances = [each for each in targets.members(runtime, command.group) if each.state != "Warmed:Stopped"]
        ours = {each.id for each in instances}
        joined = {node.instance_id: node for node in nodes.scan(runtime.cluster) if node.instance_id in ours}
        pods = {node.name: [] for node in joined.values()}
        # One paged list, rather than one for each node.
        for pod in placed(map(Pod.parse, runtime.cluster.each(path("pods"))) if joined else ()):
            pods.get(pod.node, []).append(pod)

    look = preview.Preview(runtime)
    passes = {key: look.first_pass(node, pods[node.name]) for key, node in joined.items()}
    found = [each.to_json() for each in problems.find(passes.values(), homes, runtime.installation.drain_timeout)]
    shown = found[: _fitting(found, PROBLEM_BYTES)]
    summary = {
        "ok": not any(each["severity"] == "blocker" for each in found),
        "problems": shown,
        "problems_omitted": len(found) - len(shown),
    }
    results = [
        _result(each.id, joined.get(each.id), passes[each.id][1] if each.id in passes else []) for each in instances
    ]
    if single:
        return summary | results[0]
    for each in results[_fitting([each["pods"] for each in results], POD_BYTES) :]:
        each |= {"pods": [], "pods_omitted": len(each["pods"])}
    return summary | {"results": results}


def _siblings(runtime: Runtime, pods: list[Pod]) -> Iterable[Pod]:
    """The other replicas of these pods, without a list of all pods."""
    for label in FAMILY_LABELS:
        values = sorted({pod.labels[label] for pod in pods if label in pod.labels and problems.is_replica(pod)})
        for start in range(0, len(values), 50):
            selector = f"{label} in ({','.join(values[start : start + 50])})"
            yield from map(Pod.parse, runtime.cluster.each(path("pods"), labelSelector=selector))


def _result(instance_id: str, node: Node | None, verdicts: list[Verdict]) -> Json:
    if node is None:
        return result(Outcome.NODE_NOT_FOUND, "No node has this instance's id.", instance_id) | {"counts": {}}
    planned = result(
        Outcome.PLANNED, "Nothing was touched.", instance_id, node.name, pods=map(Verdict.to_json, verdicts)
    )
    return planned | {"counts": dict(Counter(each.state.value for each in verdicts))}


def _fitting(items: list[Json], room: int) -> int:
    """How many of the first items fit."""
    for count, item in enumerate(items):
        if (room := room - len(json.dumps(item))) < 0:
            return count
    return len(items)
