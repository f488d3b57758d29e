"""Answers, laid out for people. What comes from a cluster or a user is shown as text, never as markup."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from node_drainer.clock import from_text, span, to_text
from node_drainer.model.record import Record
from node_drainer.model.result import of_record
from node_drainer.model.wire import Json
from node_drainer.model.workload import Workload, title

from .terminal import printable

COLOURS = {
    "green": "ok drained evict evicted uncordoned admitted extended",
    "yellow": "warning waiting in-progress node-unreachable node-not-found released unverified",
    "red": "FAIL blocker blocked timed-out delete deleted failed rejected not-recovered",
    "dim": "left gone",
}
STYLES = {word: style for style, words in COLOURS.items() for word in words.split()}
# The states of a pod that holds a drain up, the most telling first.
HOLDING = ("blocked", "delete", "waiting", "terminating", "evict")


def text(value: object, style: str = "") -> Text:
    return Text(printable(value), style or STYLES.get(str(value), ""))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    made = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        made.add_column(heading, overflow="fold")
    for row in rows:
        made.add_row(*map(text, row))
    return made


def name(each: Json) -> str:
    return str(each["node"] or each["instance_id"])


def pod_name(pod: Json) -> str:
    return f"{pod['namespace']}/{pod['name']}"


def pods(entries: Sequence[Json]) -> list[RenderableType]:
    rows = ((pod_name(pod), pod["state"], pod["reason"], pod["message"]) for pod in entries)
    return [table(("POD", "STATE", "REASON", "MESSAGE"), rows)] if entries else []


def outcome(answer: Json) -> str:
    """An empty node is no success while a workload is down."""
    down = answer["outcome"] == "drained" and answer.get("recovered") is False
    return "not-recovered" if down else str(answer["outcome"])


def workloads(entries: Sequence[Workload]) -> Iterator[RenderableType]:
    for workload in entries:
        short = workload["wanted"] - workload["ready"]
        yield text(f"{title(workload)}: {short} {'pod' if short == 1 else 'pods'} did not come back.", "red")
        troubles = [f"{pod['name']}: {pod['trouble']}" for pod in workload["pods"]]
        yield from (text(f"  {line}") for line in troubles or [workload["message"]])


def one(answer: Json) -> RenderableType:
    subject = answer["node"] or answer["instance_id"]
    line = Text.assemble(
        text(f"{subject}: " if subject else "", "bold"), text(outcome(answer)), ". ", text(answer["message"])
    )
    return Group(
        line, *pods(answer["pods"]), *workloads(answer["workloads"] if answer.get("recovered") is False else ())
    )


def manual_drain(answer: Json) -> RenderableType:
    if outcome(answer) != "not-recovered":
        return one(answer)
    remedy = f"The node is still cordoned. To let its pods back on: node-drainer uncordon {answer['node']}"
    return Group(one(answer), text(remedy))


def checks(answer: Json) -> RenderableType:
    rows = [("ok" if each["ok"] else "FAIL", each["name"], each["message"]) for each in answer["checks"]]
    rows += [("warning", each["name"], each["message"]) for each in answer.get("warnings", ())]
    return table(("RESULT", "CHECK", "MESSAGE"), rows)


def anything(answer: Json) -> RenderableType:
    """For `invoke`, whose event may be of any kind."""
    if "checks" in answer:
        return checks(answer)
    if "problems_omitted" in answer:
        from .plan_view import plan  # That module builds on this one.

        return plan(answer)
    if "results" in answer:
        lines = [*map(text, answer.get("problems", ())), *map(one, answer["results"])]
        return Group(*lines) if lines else text("There was nothing to do.")
    return one(answer)


def entry(record: Record, now: float) -> Json:
    """A record as `status` and `history` give it."""
    return {
        **of_record(record, record.outcome, record.message),
        "group": record.group,
        "cause": record.cause,
        "started": to_text(record.started),
        "seconds": round((record.finished or now) - record.started, 1),
        "remaining": record.remaining,
        "evicted": record.evicted,
        "extensions": record.extensions,
        "moved": record.workloads_moved,
    }


def holding(each: Json) -> list[Json]:
    return sorted((pod for pod in each["pods"] if pod["state"] in HOLDING), key=lambda pod: HOLDING.index(pod["state"]))


def status(answer: Json, now: float) -> RenderableType:
    def row(each: Json) -> tuple[object, ...]:
        pod = next(iter(holding(each)), None)
        why = each["message"] or (pod["message"] if pod else "")
        left = span(from_text(each["deadline"]) - now)
        down = (title(each["workloads"][0]), "recovery") if each["workloads"] else ("", "")
        waits = (pod_name(pod), pod["reason"]) if pod else down
        return each["node"] or each["instance_id"], each["cause"], left, each["remaining"], *waits, why

    headings = ("NODE", "CAUSE", "TIME LEFT", "PODS", "WAITING FOR", "REASON", "MESSAGE")
    return table(headings, map(row, answer["results"])) if answer["results"] else text("No drain is under way.")


def history(answer: Json) -> RenderableType:
    entries = answer["results"]
    if not entries:
        return text("No action has finished yet.")

    rows = ((e["started"], name(e), e["cause"], outcome(e), span(e["seconds"]), e["evicted"]) for e in entries)
    parts: list[RenderableType] = [table(("STARTED", "NODE", "CAUSE", "OUTCOME", "TOOK", "EVICTED"), rows)]
    for each in entries:
        if each["pods"] or each["extensions"] or outcome(each) in ("timed-out", "rejected", "not-recovered"):
            parts += ["", one(each)]
            parts += [text(f"Extended by {span(step['seconds'])} at {step['at']}.") for step in each["extensions"]]
    return Group(*parts)
