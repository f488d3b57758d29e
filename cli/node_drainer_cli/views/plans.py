"""A plan on one screen: the nodes, the warnings, a count of routine notes, and the blockers last."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from node_drainer import group_settings
from node_drainer.model.verdict import WAITING_FOR_PEERS
from node_drainer.model.wire import Json

from ..terminal.layout import FittingTable, joined, styled, text
from .drains import pod_name, state

# Without --all: the rows of a table, the messages for one reason, and the subjects of one message.
ROWS = 10
MESSAGES = 3
SUBJECTS = 3
NOTES = {"local-data": "with emptyDir data", "single-node": "with one replica", "not-judged": "not judged for room"}


def plan(answer: Json, everything: bool = False) -> RenderableType:
    problems = answer["problems"]
    blockers = [each for each in problems if each["severity"] == "blocker"]
    warnings = [each for each in problems if each["severity"] != "blocker"]
    notes = [] if everything else [each for each in warnings if each["routine"]]
    shown = [each for each in warnings if everything or not each["routine"]]

    parts = [*(_nodes(answer["results"], everything) if "results" in answer else _pods(answer, everything)), ""]
    parts += _settings(answer["settings"], everything)
    parts += _in_full(shown) if everything else _in_short(shown)
    if notes:
        parts.append(_count(notes))
    if answer["problems_omitted"]:
        parts.append(text(f"{answer['problems_omitted']} more problems did not fit. Plan one group at a time."))
    if warnings:
        parts.append("")
    if not answer["ok"]:
        return Group(
            *parts, text("Fix these first:", "red"), *(_in_full(blockers) if everything else _by_cause(blockers))
        )
    if any(each["reason"] == "no-room" for each in warnings):
        return Group(
            *parts, text("Nothing blocks a drain, but some pods will be Pending until there is room.", "yellow")
        )
    return Group(*parts, text("Nothing blocks a drain.", "green"))


def _without_room(node: Json) -> str:
    room = node["room"]
    certain = room.get("after-replacement", 0) + room.get("none", 0)
    # Of pods that cannot all fit, at least one will not.
    return f"{certain + 1}+" if room.get("not-all") else str(certain)


def _nodes(nodes: Sequence[Json], everything: bool) -> Iterator[RenderableType]:
    def row(node: Json) -> tuple[object, ...]:
        leaving = sum(count for kind, count in node["counts"].items() if kind != "left")
        room = (_without_room(node), node["room"].get("not-judged", 0))
        return node["node"] or "(no node)", node["instance_id"], leaving, *room

    worst_first = sorted(nodes, key=lambda node: _without_room(node) == "0")
    listed = nodes if everything or len(nodes) <= ROWS else worst_first[:ROWS]
    yield FittingTable(("NODE", "INSTANCE", "TO EVICT", "NO ROOM", "NOT JUDGED"), map(row, listed))
    if len(listed) < len(nodes):
        yield text(f"and {len(nodes) - len(listed)} more nodes", "dim")


def _pods(answer: Json, everything: bool) -> Iterator[RenderableType]:
    def row(pod: Json) -> tuple[object, ...]:
        # A first pass calls a pod blocked that only waits for a fellow replica.
        shown = "waiting" if pod["reason"] in WAITING_FOR_PEERS and pod["state"] == "blocked" else state(pod)
        return pod_name(pod), shown, pod["reason"], pod["room"] or ""

    pods = answer["pods"]
    headings = ("POD", "STATE", "REASON", "ROOM")
    if not pods:
        yield text(f"{answer['node']} has no pods.")
        return
    if everything:
        yield FittingTable((*headings, "MESSAGE"), ((*row(pod), pod["message"]) for pod in pods))
        return
    leaving = [pod for pod in pods if pod["state"] != "left"]
    leaving.sort(key=lambda pod: (pod["state"] != "blocked", pod["room"] == "elsewhere"))
    if leaving:
        yield FittingTable(headings, map(row, leaving[:ROWS]))
    rest = f"{len(leaving) - ROWS} more to evict. " if len(leaving) > ROWS else ""
    yield text(f"{rest}{len(pods) - len(leaving)} of {len(pods)} pods stay until the node goes.", "dim")


def _indented(line: str, style: str = "") -> RenderableType:
    return text(line, style, indent=2)


def _heading(problem: Json, subjects: str) -> RenderableType:
    return joined(styled(problem["severity"]), " ", styled(subjects, "bold"), styled(f" ({problem['reason']})"))


def _some(names: Sequence[str], total: int) -> str:
    return ", ".join(names) + (f" and {total - len(names)} more" if total > len(names) else "")


def _settings(by_group: Json, everything: bool) -> Iterator[RenderableType]:
    """Without --all, only what differs from the defaults."""
    for group, settings in by_group.items():
        chosen = {name: each for name, each in settings.items() if everything or each["source"] != "default"}
        if chosen:
            yield text(f"Settings of {group}. {group_settings.in_words(chosen)}", "dim")


def _by_cause(problems: Sequence[Json]) -> Iterator[RenderableType]:
    """Each cause once, with all that it affects."""
    by_message: dict[tuple[str, str], list[Json]] = defaultdict(list)
    for problem in problems:
        by_message[problem["reason"], problem["message"]].append(problem)
    for alike in by_message.values():
        yield _heading(alike[0], _some([each["subject"] for each in alike[:SUBJECTS]], len(alike)))
        yield _indented(alike[0]["message"])
        if pods := [pod for each in alike for pod in each["pods"]][:SUBJECTS]:
            yield _indented(f"Pods: {_some(pods, sum(each['pod_count'] for each in alike))}", "dim")


def _in_full(problems: Sequence[Json]) -> Iterator[RenderableType]:
    for problem in problems:
        yield _heading(problem, problem["subject"])
        yield _indented(problem["message"])
        if problem["pods"]:
            yield _indented(f"Pods: {_some(problem['pods'], problem['pod_count'])}", "dim")


def _in_short(problems: Sequence[Json]) -> Iterator[RenderableType]:
    """Subjects with the same message share it."""
    by_reason: dict[str, dict[str, list[Json]]] = defaultdict(lambda: defaultdict(list))
    # A workload says more than a node does.
    for problem in sorted(problems, key=lambda each: (each["reason"], each["subject"].startswith("Node "))):
        by_reason[problem["reason"]][problem["message"]].append(problem)
    for reason, by_message in by_reason.items():
        groups = list(by_message.values())
        for group in groups[:MESSAGES]:
            yield _heading(group[0], _some([each["subject"] for each in group[:SUBJECTS]], len(group)))
            yield _indented(group[0]["message"])
        hidden = sum(map(len, groups[MESSAGES:]))
        if hidden:
            yield text(f"and {hidden} more ({reason}); --all lists them", "dim")


def _count(notes: Sequence[Json]) -> RenderableType:
    counts = Counter(NOTES.get(each["reason"], each["reason"]) for each in notes)
    listed = ", ".join(f"{count} {what}" for what, count in counts.items())
    return text(f"Routine: {listed}. --all lists them.", "dim")
