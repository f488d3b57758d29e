"""Drains, laid out for people."""

from collections.abc import Iterator, Mapping, Sequence

from rich.console import Group, RenderableType

from node_drainer.model import pages
from node_drainer.model.clock import from_text, span
from node_drainer.model.wire import Json
from node_drainer.model.workload import Workload, title

from ..reports import name, outcome
from ..terminal.layout import FittingTable, joined, styled, text


def pod_name(pod: Mapping[str, object]) -> str:
    return f"{pod['namespace']}/{pod['name']}"


def state(pod: Mapping[str, object]) -> str:
    """On the wire, a pod that is left alone is `left`. People read that as "gone" or as "remaining"."""
    return "stays" if pod["state"] == "left" else str(pod["state"])


def unclean(entries: Sequence[Json]) -> list[Json]:
    """An emptyDir is meant to go with its pod."""
    return [pod for pod in entries if (pod["state"], pod["reason"]) != ("evicted", "local-data")]


def pods(entries: Sequence[Json]) -> list[RenderableType]:
    rows = ((pod_name(pod), state(pod), pod["reason"], pod["message"]) for pod in entries)
    return [FittingTable(("POD", "STATE", "REASON", "MESSAGE"), rows)] if entries else []


def cause(each: Json) -> str:
    return str(each["maintenance"]["code"] if each["maintenance"] else each["cause"])


def losses(each: Json) -> Iterator[RenderableType]:
    """Of a drain or a rollout."""
    for one in each.get("outages", ()):
        lasting = "" if one["over"] else ", and still had none when we last looked"
        yield text(
            f"{one['workload']} had no ready pod for {span(one['seconds'])} from {one['since']}{lasting}.",
            "red" if one["down"] else "",
        )
    for job, fails in each["jobs"].items():
        yield text(
            f"{job} lost a pod, and {'failed, as it had no retry left' if fails else 'its work so far'}.",
            "red" if fails else "",
        )


def workloads(entries: Sequence[Workload]) -> Iterator[RenderableType]:
    for workload in entries:
        short = workload["wanted"] - workload["ready"]
        yield text(f"{title(workload)}: {short} {'pod' if short == 1 else 'pods'} did not come back.", "red")
        troubles = [f"{pod['name']}: {pod['trouble']}" for pod in workload["pods"]]
        yield from (text(line, indent=2) for line in troubles or [workload["message"]])


def one(answer: Json) -> RenderableType:
    subject = answer["node"] or answer["instance_id"]
    line = joined(
        styled(f"{subject}: " if subject else "", "bold"), styled(outcome(answer)), ". ", styled(answer["message"])
    )
    return Group(line, *pods(answer["pods"]), *workloads(answer["workloads"] if answer["recovered"] is False else ()))


def status(answer: Json, now: float) -> RenderableType:
    def row(each: Json) -> tuple[object, ...]:
        pod = next(iter(pages.holding(each["pods"])), None)
        why = each["message"] or (pod["message"] if pod else "")
        why += f" {each['outlook']}" if each["outlook"] and pod and pod["state"] == "blocked" else ""
        left = span(from_text(each["deadline"]) - now)
        down = (title(each["workloads"][0]), "not back", "") if each["workloads"] else ("", "", "")
        # A pod that is on its way out needs no reason.
        waits = (pod_name(pod), state(pod), pod["reason"].replace("evictable", "")) if pod else down
        if each["in_line"]:  # Its time has not started, and all its pods wait alike.
            left, waits = f"in line {each.get('place') or ''}".strip(), ("its turn", waits[1], waits[2])
        return name(each), cause(each), left, each["remaining"], *waits, why

    headings = ("NODE", "CAUSE", "DEADLINE IN", "PODS TO GO", "WAITING FOR", "STATE", "REASON", "MESSAGE")
    return FittingTable(headings, map(row, answer["results"])) if answer["results"] else text("No drain is under way.")


def history(answer: Json) -> RenderableType:
    entries = answer["results"]
    if not entries:
        return text("Nothing has finished yet.")

    def row(each: Json) -> tuple[object, ...]:
        started = each["started"][:16].replace("T", " ")
        return (
            name(each),
            outcome(each),
            cause(each),
            started,
            span(each["seconds"]),
            each["evicted"],
            each["restarted"],
        )

    headings = ("NODE", "OUTCOME", "CAUSE", "STARTED (UTC)", "TOOK", "EVICTED", "RESTARTED")
    parts: list[RenderableType] = [FittingTable(headings, map(row, entries))]
    for each in entries:
        lost = list(losses(each))
        if (
            lost
            or unclean(each["pods"])
            or each["extensions"]
            or outcome(each) in ("timed-out", "rejected", "not-recovered", "released")
        ):
            parts += ["", one(each | {"pods": unclean(each["pods"])}), *lost]
            parts += [
                text(f"At {step['at']}, {step.get('by', 'someone')} gave it {span(step['seconds'])} more.")
                for step in each["extensions"]
            ]
    return Group(*parts)
