"""The `plan` command: the first pass of a drain for a node, a group or everything, changing nothing."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypedDict

from ..action.run import Wiring
from ..aws.groups import Instance
from ..drain.decide import decide
from ..events import Plan
from ..kube.reader import Reader
from ..model.node import Node
from ..model.result import Outcome, Result, result
from ..model.verdict import PodEntry, Verdict
from ..model.wire import fitting
from . import preview, targets
from .census import Census
from .outlook import Outlook, Outlooks
from .problems import ProblemEntry, Problems, correction

# Lambda answers with 6 MB at most. These two leave room for the summaries of 5,000 nodes.
PROBLEM_BYTES = 2_000_000
POD_BYTES = 1_800_000


class PlannedPod(PodEntry):
    room: str | None


class NodePlan(Result):
    counts: dict[str, int]
    room: dict[str, int]
    pods_omitted: int


class Summary(TypedDict):
    ok: bool
    problems: list[ProblemEntry]
    problems_omitted: int


class OnePlan(Summary, NodePlan):
    pass


class ManyPlans(Summary):
    results: list[NodePlan]


def plan(wiring: Wiring, command: Plan) -> OnePlan | ManyPlans:
    census = Census(wiring.cluster)
    if command.instance_id or command.node:
        instance = targets.instance(wiring, command)
        node = targets.node(wiring, command, instance)
        census.read_nodes(())
        summary, [only] = _judge(wiring, command, census, [instance], {instance.id: node})
        return {**summary, **only}
    instances = [each for each in targets.members(wiring, command.group) if each.state != "Warmed:Stopped"]
    joined = census.read_nodes({instance.id for instance in instances})
    summary, results = _judge(wiring, command, census, instances, joined)
    return {**summary, "results": results}


def _judge(
    wiring: Wiring, command: Plan, census: Census, instances: Sequence[Instance], joined: Mapping[str, Node]
) -> tuple[Summary, list[NodePlan]]:
    if joined:
        census.read_pods([node.name for node in joined.values()])
    reader = Reader(wiring.cluster, wiring.clock)
    outlooks = Outlooks(census, command.scale_in)
    problems = Problems(census.standings, wiring.installation.drain_timeout, command.scale_in)
    results: list[NodePlan] = []
    bytes_left = POD_BYTES
    for instance in instances:
        node = joined.get(instance.id)
        if node is None:
            missing = result(Outcome.NODE_NOT_FOUND, "No node has this instance's id.", instance.id)
            results.append({**missing, "counts": {}, "room": {}, "pods_omitted": 0})
            continue
        view = preview.first_look(wiring, reader, instance, node, census.pods.pop(node.name))
        verdicts = decide(view)
        foreseen = outlooks.of(view, verdicts, census.demands.pop(node.name))
        problems.add(view, verdicts, foreseen)
        planned = _node_plan(instance, node, verdicts, foreseen)
        if bytes_left >= 0:
            bytes_left -= len(json.dumps(planned["pods"]))
        if bytes_left < 0:
            planned["pods"] = []
            planned["pods_omitted"] = len(verdicts)
        results.append(planned)
    if not (command.instance_id or command.node):
        problems.add_homeless()
    for kind, missed in census.forbidden.items():
        problems.add_forbidden(kind, missed)
    return _summary(problems.entries()), results


def _summary(found: Sequence[ProblemEntry]) -> Summary:
    shown = fitting(found, PROBLEM_BYTES)
    ok = not any(problem["severity"] == "blocker" for problem in found)
    return {"ok": ok, "problems": shown, "problems_omitted": len(found) - len(shown)}


def _node_plan(
    instance: Instance, node: Node, verdicts: Sequence[Verdict], outlooks: Mapping[str, Outlook]
) -> NodePlan:
    entries = [_entry(verdict, outlooks.get(verdict.pod.uid, Outlook())) for verdict in verdicts]
    return {
        **result(Outcome.PLANNED, "Nothing was touched.", instance.id, node.name, entries),
        "counts": dict(Counter(entry["state"] for entry in entries)),
        "room": dict(Counter(entry["room"] for entry in entries if entry["room"])),
        "pods_omitted": 0,
    }


def _entry(verdict: Verdict, outlook: Outlook) -> PlannedPod:
    entry: PlannedPod = {**verdict.entry(), "room": outlook.place.value if outlook.place else None}
    better = correction(verdict, outlook)
    if better:
        entry["reason"] = better.reason.value
        entry["message"] = better.message
    return entry
