"""The `plan` command: the first pass of a drain for a node, a group or everything, changing nothing."""

import gc
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypedDict

from ...action.run import Wiring
from ...aws.groups import Instance
from ...drain.decide import decide
from ...kube.reader import Reader
from ...model.demand import Demand
from ...model.node import Node
from ...model.result import Outcome, Result, result
from ...model.verdict import PodEntry, Verdict
from ...model.view import View
from ...model.wire import fitting
from .. import targets
from ..events import Plan
from . import preview
from .census import Census, Listed, list_nodes
from .outlook import Outlook, Outlooks, Place
from .problems import Problem, ProblemEntry, Problems, correction, entry_of
from .short_lived import short_lived

# Lambda answers with 6 MB at most. These two leave room for the summaries of 5,000 nodes.
PROBLEM_BYTES = 2_000_000
POD_BYTES = 1_800_000
# Reading by node also fetches each pod's fellow replicas. Above this share of the nodes, one list of all pods is less.
SMALL_SHARE = 0.02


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
    # A plan parses gigabytes of JSON, which has no cycles. Each collection would walk every pod kept so far.
    gc.disable()
    try:
        return _plan(wiring, command)
    finally:
        gc.enable()


def _plan(wiring: Wiring, command: Plan) -> OnePlan | ManyPlans:
    if command.instance_id or command.node:
        instance = targets.instance(wiring, command)
        node = targets.node(wiring, command, instance)
        summary, [only] = _read_and_judge(wiring, command, list_nodes(wiring.cluster), [instance], {instance.id: node})
        return {**summary, **only}
    members = targets.members(wiring, command.group)
    instances = [each for group in members.values() for each in group if each.state != "Warmed:Stopped"]
    ours = {instance.id for instance in instances}
    listed = list_nodes(wiring.cluster)
    joined = {each.node.instance_id: each.node for each in listed if each.node.instance_id in ours}
    summary, results = _read_and_judge(wiring, command, listed, instances, joined)
    for name in () if command.group else wiring.installation.auto_scaling_groups:
        if name not in members:
            summary["problems"].append(entry_of(Problem("no-group", f"Group {name}", targets.no_such_group(name))))
    return {**summary, "results": results}


def _read_and_judge(
    wiring: Wiring, command: Plan, listed: Sequence[Listed], instances: Sequence[Instance], joined: Mapping[str, Node]
) -> tuple[Summary, list[NodePlan]]:
    """A few nodes can show that there is room. Only all of them can show that there is none."""
    names = [node.name for node in joined.values()]
    if len(names) <= SMALL_SHARE * len(listed) and not command.whole:
        census = Census(wiring.cluster, listed, names)
        if names:
            census.read_sample()
        outlooks = Outlooks(census, command.scale_in)
        answer = _judge(wiring, command, census, outlooks, instances, joined)
        if not outlooks.depend_on_all_nodes:
            return answer
    census = Census(wiring.cluster, listed, names)
    census.read_all()
    outlooks = Outlooks(census, command.scale_in, without=set(names) if command.whole else ())
    return _judge(wiring, command, census, outlooks, instances, joined)


def _judge(
    wiring: Wiring,
    command: Plan,
    census: Census,
    outlooks: Outlooks,
    instances: Sequence[Instance],
    joined: Mapping[str, Node],
) -> tuple[Summary, list[NodePlan]]:
    reader = Reader(wiring.cluster, wiring.clock)
    problems = Problems(census.standings, wiring.installation.drain_timeout, command.scale_in)
    results: list[NodePlan] = []
    bytes_left = POD_BYTES

    def look(instance: Instance, node: Node) -> tuple[View, list[Verdict], list[Demand]]:
        view = preview.first_look(wiring, reader, instance, node, census.pods.pop(node.name))
        return view, decide(view), census.demands.pop(node.name)

    together = {each.id: look(each, joined[each.id]) for each in instances if command.whole and each.id in joined}
    for_all = outlooks.of(list(together.values()))
    for instance in instances:
        node = joined.get(instance.id)
        if node is None:
            missing = result(Outcome.NODE_NOT_FOUND, "No node has this instance's id.", instance.id)
            results.append({**missing, "counts": {}, "room": {}, "pods_omitted": 0})
            continue
        view, verdicts, demands = together.get(instance.id) or look(instance, node)
        foreseen = for_all if together else outlooks.of([(view, verdicts, demands)])
        for each in foreseen.values() if command.replaced_first else ():
            each.place = Place.ELSEWHERE if each.place in (Place.AFTER_REPLACEMENT, Place.NOT_ALL) else each.place
        problems.add(view, verdicts, foreseen)
        for problem, pod in short_lived(wiring, reader, [pod for pod in view.pods if pod.uid in foreseen]):
            problems.count(problem, str(pod))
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
