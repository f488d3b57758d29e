"""A rollout's report, laid out for people."""

import time
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar

from node_drainer.model import pages
from node_drainer.model.build import Build
from node_drainer.model.clock import span
from node_drainer.model.refresh import ROLLING
from node_drainer.model.result import Outcome
from node_drainer.model.verdict import WAITING_FOR_PEERS
from node_drainer.model.wire import Json

from ..reports import how_far, name, outcome
from ..terminal.layout import text
from . import drains

BAR_WIDTH = 40


def lines(each: Json) -> dict[str, str]:
    """For a log: how the rollout and each of its nodes stand, without what changes by the second."""
    nodes = {f"{one['instance_id']} {one['cause']}": f"{name(one)}: {outcome(one)}." for one in each["results"]}
    for one in each["under_way"]:
        blocked = [
            pod
            for pod in pages.holding(one["pods"])
            if pod["state"] == "blocked" and pod["reason"] not in WAITING_FOR_PEERS
        ]
        doing = "joining" if one["cause"] == "launch" else "in line" if one["in_line"] else "draining"
        why = "".join(f" Pod {drains.pod_name(pod)}: {pod['message']}" for pod in blocked[:1])
        nodes[f"{one['instance_id']} {one['cause']}"] = f"{name(one)}: {doing}.{why}"
    refresh = f"The instance refresh of {each['group']} is {each['status']}. {each['status_reason']}".strip()
    done = f"{refresh} {how_far(each['progress'])}".strip() if each["status"] in ROLLING else ""
    return nodes | {
        "": each["paused"] or done or each["message"].partition(" Nodes in line")[0].partition(" It is the turn")[0]
    }


def headline(each: Json) -> RenderableType:
    return text(each["message"], "green" if each["ok"] else "red" if each["stopped"] or each["finished"] else "")


def bar(each: Json) -> RenderableType:
    progress = each["progress"]
    return Group(ProgressBar(max(progress["total"], 1), progress["replaced"], width=BAR_WIDTH), "")


def freeze(found: Json) -> RenderableType:
    others = f" but {', '.join(found['except'])}" if found["except"] else ""
    return text(
        f"Every group{others} is paused by {found['by']}, until {found['until'] or 'someone ends that'}.", "yellow"
    )


def ending(answer: Json) -> RenderableType:
    return text(answer["message"], "green" if answer["ok"] else "red")


def _facts(each: Json) -> Iterator[RenderableType]:
    def builds(age: str) -> str:
        return " and ".join(str(Build(**one)) for one in each[f"{age}_builds"]) or "image " + (
            ", ".join(each[f"{age}_images"]) or "unknown"
        )

    end = f" to {each['finished']}, {span(each['seconds'])}" if each["finished"] else ", and still under way"
    yield text(f"Rollout of {each['group']} in cluster {each['cluster']}, from {each['started']}{end}", "bold")
    yield text(f"From {builds('old')} to {builds('new')}")
    yield text(f"Replaced {' '.join(each['old_instances']) or 'none'} with {' '.join(each['new_instances']) or 'none'}")
    yield text(f"Instance refresh {each['refresh_id']}" if each["refresh_id"] else "No instance refresh")
    yield text(
        f"Asked for by {each['asked_by']}" if each["asked_by"] else "Not started by roll. CloudTrail says who did."
    )
    if each["diagnosis"] and each["diagnosis"] not in each["message"]:
        yield text(each["diagnosis"])
    yield from (text(f"At {step['at']}, {step['by']} {step['what']}.") for step in each["interventions"])
    yield from drains.losses(each)
    for never in (result for result in each["results"] if result["outcome"] == Outcome.NODE_NOT_FOUND):
        yield text(f"{never['instance_id']} had no node, so there was nothing to drain.")


def summary(each: Json) -> RenderableType:
    return Group(*_facts(each), headline(each))


def all_in_full(answer: Json) -> RenderableType:
    return Group(*(Group("", _in_full(each)) for each in answer["rollouts"]))


def _in_full(each: Json) -> RenderableType:
    parts = [*_facts(each), ""]
    if each["results"]:
        parts += [drains.history({"results": [result | {"jobs": {}} for result in each["results"]]}), ""]
    if each["moved"]:
        parts += [text(f"Moved: {', '.join(each['moved'])}"), ""]
    if each["under_way"]:
        advice = "These are still held, and a termination cannot be called off."
        parts += [text(advice), drains.status({"results": each["under_way"]}, time.time()), ""]
    return Group(*parts, headline(each))


def preflight(found: Json) -> RenderableType:
    target = f"launch template {found['template']}" if found["template"] else "its launch configuration"
    image = f"image {found['image']}" if found["image"] else "no image that we can see"
    matching = "An unknown number" if found["matching"] is None else found["matching"]
    return Group(
        text(f"Group {found['group']} rolls to {target}, with {image}.", "bold"),
        text(f"{matching} of its {found['nodes']} nodes run that already."),
        *(text(f"warning {each}", "yellow") for each in found["warnings"]),
        *(text(f"blocker {each}", "red") for each in found["blockers"]),
    )
