"""A rollout's report, from what the function has stored. It is the same during the rollout and months later."""

import time
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from node_drainer.aws.refreshes import ROLLING
from node_drainer.clock import span, to_text
from node_drainer.model import pages
from node_drainer.model.build import name_of
from node_drainer.model.record import Record
from node_drainer.model.result import Outcome
from node_drainer.model.verdict import TAKING_TURNS
from node_drainer.model.wire import Json
from node_drainer.model.workload import title
from node_drainer.rollouts.rollout import NO_REFRESH, QUEUED, Rollout

from . import views
from .layout import text

# An instance that never joined had no pod to lose.
CLEAN = (Outcome.DRAINED, Outcome.ADMITTED, Outcome.NODE_NOT_FOUND)


def report(rollout: Rollout, records: Sequence[Record], cluster: str = "") -> Json:
    """`records` are the rollout's own, the earliest first."""
    finished = [views.entry(each, time.time()) for each in records if each.finished]
    under_way = [views.entry(each, time.time()) for each in records if not each.finished]
    unclean = [each for each in finished if views.outcome(each) not in CLEAN]
    down = [*rollout.workloads, *(workload for each in finished for workload in each["workloads"])]
    settled = bool(rollout.finished) and not rollout.unproven and not under_way
    jobs = {name: fails for each in records for name, fails in each.jobs.items()}
    outages = [
        views.outage(each)
        for each in rollout.outages
        if any(each["instance_id"] == record.instance_id for record in records)
    ]
    harm = [f"{name} failed." for name, fails in jobs.items() if fails][:1]
    harm += [
        f"{each['workload']} was down for {span(each['seconds'])}." for each in outages if each["down"] and each["over"]
    ][:1]
    return {
        "ok": rollout.status in ("Successful", NO_REFRESH) and settled and not (rollout.stopped or unclean or harm),
        "message": " ".join(filter(None, [_message(rollout, settled, unclean), *harm, _line(rollout, records)])),
        "cluster": cluster,
        "seconds": round((rollout.finished or time.time()) - rollout.started),
        "outages": outages,
        "jobs": jobs,
        "interventions": _interventions(rollout, records),
        "old_instances": sorted({each.instance_id for each in records if each.cause == "termination"}),
        "line": list(rollout.line.waiting),
        "turns": list(rollout.line.turns),
        "paused": rollout.line.paused or None,
        "paused_until": to_text(rollout.line.until) if rollout.line.paused and rollout.line.until else None,
        "refresh_id": rollout.refresh_id,
        "status": rollout.status,
        "status_reason": rollout.status_reason,
        "results": finished,
        "under_way": under_way,
        "group": rollout.group,
        "asked_by": rollout.asked_by or None,
        "next_groups": rollout.next_groups,
        "started": to_text(rollout.started),
        "finished": to_text(rollout.finished) if rollout.finished else None,
        "old_images": rollout.old_images,
        "new_images": rollout.new_images,
        "old_builds": rollout.old_builds,
        "new_builds": rollout.new_builds,
        "image_at_fault": rollout.image_at_fault,
        "diagnosis": rollout.diagnosis or None,
        "undone_by": rollout.undone_by or None,
        "new_instances": rollout.new,
        "stopped": rollout.stopped or bool(rollout.line.paused),
        "moved": sorted({name for each in records for name in each.workloads_moved}),
        "workloads": list({title(each): each for each in down}.values()),
    }


def _interventions(rollout: Rollout, records: Sequence[Record]) -> list[Json]:
    found = [{"at": to_text(each["at"]), "by": each["by"], "what": each["what"]} for each in rollout.interventions]
    for record in records:
        node = record.node or record.instance_id
        found += [
            {"at": each["at"], "by": each.get("by", "someone"), "what": f"gave {node} {span(each['seconds'])} more"}
            for each in record.extensions
        ]
        if record.released_by and record.finished:
            found.append({"at": to_text(record.finished), "by": record.released_by, "what": f"let {node} go"})
    return sorted(found, key=lambda each: each["at"])


def _message(rollout: Rollout, settled: bool, unclean: Sequence[Json]) -> str:
    subject = f"The instance refresh of {rollout.group}"
    if rollout.status == QUEUED:
        return f"{rollout.group} is next. Its refresh has not started."
    if rollout.trouble:
        how = "was cancelled" if rollout.status.startswith("Cancel") else "had ended" if rollout.ended else "goes on"
        refresh = f", and its refresh {how}" if rollout.refresh_id else ""
        undone = f" It was undone by {rollout.undone_by}." if rollout.undone_by else ""
        why = "" if rollout.line.trouble else f" {rollout.trouble}"
        return f"The rollout of {rollout.group} failed{refresh}.{why}{undone}"
    if rollout.line.paused:
        return ""
    if rollout.status == NO_REFRESH:
        ending = f", but {views.name(unclean[0])} ended as {views.outcome(unclean[0])}" if unclean else ""
        return (
            f"The rollout of {rollout.group} has ended{ending}."
            if rollout.finished
            else f"Nodes of {rollout.group} are taking turns."
        )
    if rollout.cancelled_by:
        return f"{subject} was cancelled by {rollout.cancelled_by}."
    if rollout.status == "Successful" and rollout.doubted and not (rollout.line.waiting or rollout.line.turns):
        more = f" and {len(rollout.doubted) - 1} more" if len(rollout.doubted) > 1 else ""
        return f"{subject} has replaced its instances. We have yet to see {rollout.doubted[0]}{more} stay ready."
    if rollout.status == "Successful" and not settled:
        last = "had yet to drain or to join when the next began" if rollout.finished else "have yet to drain or to join"
        return f"{subject} has replaced its instances. The last nodes {last}."
    if rollout.status == "Successful" and unclean:
        return f"{subject} has ended, but {views.name(unclean[0])} ended as {views.outcome(unclean[0])}."
    progress = "" if rollout.ended else f", {rollout.percent}% done"
    return f"{subject} is {rollout.status}{progress}. {rollout.status_reason}".strip()


def _line(rollout: Rollout, records: Sequence[Record]) -> str:
    line, names = rollout.line, {each.instance_id: each.node for each in records}
    turns = f"It is the turn of {', '.join(names.get(key) or key for key in line.turns)}." if line.turns else ""
    return f"{line.paused or (f'Nodes in line: {len(line.waiting)}.' if line.waiting else '')} {turns}".strip()


def lines(each: Json) -> dict[str, str]:
    """For a log: how the rollout and each of its nodes stand, without what changes by the second."""
    nodes = {
        f"{one['instance_id']} {one['cause']}": f"{views.name(one)}: {views.outcome(one)}." for one in each["results"]
    }
    for one in each["under_way"]:
        blocked = [
            pod for pod in pages.holding(one["pods"]) if pod["state"] == "blocked" and pod["reason"] not in TAKING_TURNS
        ]
        doing = "joining" if one["cause"] == "launch" else "in line" if one["in_line"] else "draining"
        why = "".join(f" Pod {views.pod_name(pod)}: {pod['message']}" for pod in blocked[:1])
        nodes[f"{one['instance_id']} {one['cause']}"] = f"{views.name(one)}: {doing}.{why}"
    refresh = f"The instance refresh of {each['group']} is {each['status']}. {each['status_reason']}".strip()
    done = refresh if each["status"] in ROLLING else ""
    return nodes | {
        "": each["paused"] or done or each["message"].partition(" Nodes in line")[0].partition(" It is the turn")[0]
    }


def headline(each: Json) -> RenderableType:
    return text(each["message"], "green" if each["ok"] else "red" if each["stopped"] or each["finished"] else "")


def ending(answer: Json) -> RenderableType:
    return text(answer["message"], "green" if answer["ok"] else "red")


def _facts(each: Json) -> Iterator[RenderableType]:
    def builds(age: str) -> str:
        return " and ".join(map(name_of, each[f"{age}_builds"])) or "image " + (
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
    yield from views.losses(each)
    for never in (result for result in each["results"] if result["outcome"] == Outcome.NODE_NOT_FOUND):
        yield text(f"{never['instance_id']} had no node, so there was nothing to drain.")


def summary(each: Json) -> RenderableType:
    return Group(*_facts(each), headline(each))


def all_in_full(answer: Json) -> RenderableType:
    return Group(*(Group("", _in_full(each)) for each in answer["rollouts"]))


def _in_full(each: Json) -> RenderableType:
    parts = [*_facts(each), ""]
    if each["results"]:
        parts += [views.history({"results": [result | {"jobs": {}} for result in each["results"]]}), ""]
    if each["moved"]:
        parts += [text(f"Moved: {', '.join(each['moved'])}"), ""]
    if each["under_way"]:
        advice = "These are still held, and a termination cannot be called off."
        parts += [text(advice), views.status({"results": each["under_way"]}, time.time()), ""]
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
