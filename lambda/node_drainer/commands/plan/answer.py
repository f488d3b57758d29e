"""The `plan` command: the first pass of a drain for a node, a group or everything, changing nothing."""

import gc
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypedDict

from ... import group_settings
from ...action.run import Wiring
from ...aws import groups
from ...aws.coverage import tags_of
from ...aws.groups import Instance
from ...drain.decide import decide
from ...kube import nodes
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
from .outlook import Outlook, Outlooks, Placement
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
    # By group and setting, its value and where that is from.
    settings: dict[str, dict[str, dict[str, str]]]


class OnePlan(Summary, NodePlan):
    pass


class ManyPlans(Summary):
    results: list[NodePlan]


class _Request(NamedTuple):
    command: Plan
    # By group.
    tags: Mapping[str, Mapping[str, str]]
    instances: Sequence[Instance]
    # By instance, the nodes of those that have one.
    joined: Mapping[str, Node]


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
        its_group = groups.without_instances(wiring.aws, instance.group)
        tags = {group["AutoScalingGroupName"]: tags_of(group) for group in its_group}
        request = _Request(command, tags, [instance], {instance.id: node})
        summary, [only] = _read_and_judge(wiring, request, list_nodes(wiring.cluster))
        return {**summary, **only}
    described = targets.described(wiring, command.group)
    members = groups.members_of(wiring.aws, described.values())
    instances = [each for group in members.values() for each in group if each.state != "Warmed:Stopped"]
    ours = {instance.id for instance in instances}
    listed = list_nodes(wiring.cluster)
    joined = nodes.by_instance(each.node for each in listed if each.node.instance_id in ours)
    tags = {name: tags_of(group) for name, group in described.items()}
    summary, results = _read_and_judge(wiring, _Request(command, tags, instances, joined), listed)
    for name in () if command.group else wiring.installation.auto_scaling_groups:
        if name not in members:
            summary["problems"].append(entry_of(Problem("no-group", f"Group {name}", targets.no_such_group(name))))
    return {**summary, "results": results}


def _read_and_judge(wiring: Wiring, request: _Request, listed: Sequence[Listed]) -> tuple[Summary, list[NodePlan]]:
    """A few nodes can show that there is room. Only all of them can show that there is none."""
    command, names = request.command, [node.name for node in request.joined.values()]
    if len(names) <= SMALL_SHARE * len(listed) and not command.whole:
        census = Census(wiring.cluster, listed, names)
        if names:
            census.read_sample()
        outlooks = Outlooks(census, command.scale_in)
        answer = _judge(wiring, request, census, outlooks)
        if not outlooks.depend_on_all_nodes:
            return answer
    census = Census(wiring.cluster, listed, names)
    census.read_all()
    outlooks = Outlooks(census, command.scale_in, without=set(names) if command.whole else ())
    return _judge(wiring, request, census, outlooks)


def _judge(wiring: Wiring, request: _Request, census: Census, outlooks: Outlooks) -> tuple[Summary, list[NodePlan]]:
    command, tags, instances, joined = request
    overrides = {name: group_settings.of_tags(wiring.installation, its) for name, its in tags.items()}
    reader = Reader(wiring.cluster, wiring.clock)
    problems = Problems(census.replicas_of, command.scale_in, command.whole)
    results: list[NodePlan] = []
    bytes_left = POD_BYTES

    def view_of(instance: Instance, node: Node) -> tuple[View, list[Verdict], list[Demand]]:
        own = overrides[instance.group].values if instance.group in overrides else None
        view = preview.first_view(wiring, reader, instance, node, census.pods.pop(node.name), own)
        return view, decide(view), census.demands.pop(node.name)

    together = {each.id: view_of(each, joined[each.id]) for each in instances if command.whole and each.id in joined}
    for_all = outlooks.of(list(together.values()))
    for instance in instances:
        node = joined.get(instance.id)
        if node is None:
            missing = result(Outcome.NODE_NOT_FOUND, "No node has this instance's id.", instance.id)
            results.append({**missing, "counts": {}, "room": {}, "pods_omitted": 0})
            continue
        view, verdicts, demands = together.get(instance.id) or view_of(instance, node)
        foreseen = for_all if together else outlooks.of([(view, verdicts, demands)])
        for each in foreseen.values() if command.replaced_first else ():
            each.place = (
                Placement.ELSEWHERE if each.place in (Placement.AFTER_REPLACEMENT, Placement.NOT_ALL) else each.place
            )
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
    for name, tagged in overrides.items():
        problems.add_bad_tags(name, tagged.problems)
    settings = {name: group_settings.effective(wiring.installation, its) for name, its in tags.items()}
    return _summary(problems.entries(), settings), results


def _summary(found: Sequence[ProblemEntry], settings: dict[str, dict[str, dict[str, str]]]) -> Summary:
    shown = fitting(found, PROBLEM_BYTES)
    ok = not any(problem["severity"] == "blocker" for problem in found)
    return {"ok": ok, "problems": shown, "problems_omitted": len(found) - len(shown), "settings": settings}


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
