"""Records and rollouts as `--output json` gives them. A report is the same during its rollout and months later."""

import time
from collections.abc import Sequence
from itertools import pairwise
from math import ceil
from statistics import fmean

from node_drainer.commands.stored import NO_REFRESH, QUEUED, Outage, Rollout
from node_drainer.model import pages
from node_drainer.model.clock import span, to_text
from node_drainer.model.job import LostJobs
from node_drainer.model.record import Record
from node_drainer.model.result import Outcome, of_record
from node_drainer.model.wire import Json, some_of
from node_drainer.model.workload import Moved, title

# An instance that never joined had no pod to lose.
CLEAN = (Outcome.DRAINED, Outcome.ADMITTED, Outcome.NODE_NOT_FOUND)
RECENT_TURNS = 30
# A longer gap between two turns is taken for a pause.
PAUSE_SECONDS = 3600


def name(each: Json) -> str:
    return str(each["node"] or each["instance_id"])


def outcome(answer: Json) -> str:
    """An empty node is no success while a workload is down."""
    down = answer["outcome"] == "drained" and answer["recovered"] is False
    return "not-recovered" if down else str(answer["outcome"])


def outage(stored: Outage) -> Json:
    return {**stored, "since": to_text(stored["since"])}


def entry(record: Record, now: float, on_timeout: str = "wait") -> Json:
    """A record as `status` and `history` give it."""
    return {
        **of_record(record, record.outcome, record.message),
        "group": record.group,
        "cause": record.cause,
        "started": to_text(record.started),
        "seconds": round((record.finished or now) - record.started, 1),
        "in_line": record.in_line,
        "outlook": None
        if record.decided or record.in_line or record.cause == "launch"
        else pages.outlook(record, on_timeout),
        "restarted": record.restarted,
        "jobs": record.notes(LostJobs).fails,
        "released_by": record.released_by or None,
        "maintenance": record.maintenance
        and {"code": record.maintenance["code"], "at": to_text(record.maintenance["at"])},
        "remaining": record.remaining,
        "evicted": record.evicted,
        "extensions": record.extensions,
        "moved": sorted(record.notes(Moved).expected),
    }


def report(rollout: Rollout, records: Sequence[Record], cluster: str = "") -> Json:
    """`records` are the rollout's own, the earliest first."""

    def has_ended(record: Record) -> bool:
        """The last drain ends the rollout a moment before it closes its own record."""
        return bool(record.finished or (record.decided and rollout.finished))

    finished = [entry(each, time.time()) for each in records if has_ended(each)]
    under_way = [entry(each, time.time()) for each in records if not has_ended(each)]
    unclean = [each for each in finished if outcome(each) not in CLEAN]
    down = [*rollout.workloads, *(workload for each in finished for workload in each["workloads"])]
    settled = bool(rollout.finished) and not rollout.unproven and not under_way
    jobs = {job: fails for each in records for job, fails in each.notes(LostJobs).fails.items()}
    outages = [
        outage(each) for each in rollout.outages if any(each["instance_id"] == record.instance_id for record in records)
    ]
    harm = [f"{job} failed." for job, fails in jobs.items() if fails][:1]
    harm += [
        f"{each['workload']} was down for {span(each['seconds'])}." for each in outages if each["down"] and each["over"]
    ][:1]
    progress = _progress(rollout, records, time.time())
    state = [_message(rollout, settled, unclean), "" if rollout.finished else how_far(progress)]
    return {
        "ok": rollout.status in ("Successful", NO_REFRESH) and settled and not (rollout.stopped or unclean or harm),
        "message": " ".join(filter(None, [*state, *harm, _line(rollout, records)])),
        "progress": progress,
        "cluster": cluster,
        "seconds": round((rollout.finished or time.time()) - rollout.started),
        "outages": outages,
        "jobs": jobs,
        "interventions": _interventions(rollout, records),
        "old_instances": sorted({each.instance_id for each in records if each.cause == "termination"}),
        "line": list(rollout.present.waiting),
        "turns": list(rollout.present.unsettled),
        "paused": rollout.present.paused or None,
        "paused_until": to_text(rollout.present.paused_until)
        if rollout.present.paused and rollout.present.paused_until
        else None,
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
        "old_builds": [each._asdict() for each in rollout.old_builds],
        "new_builds": [each._asdict() for each in rollout.new_builds],
        "image_at_fault": rollout.image_at_fault,
        "diagnosis": rollout.diagnosis or None,
        "undone_by": rollout.undone_by or None,
        "new_instances": rollout.new,
        "stopped": rollout.stopped or bool(rollout.present.paused),
        "moved": sorted({moved for each in records for moved in each.notes(Moved).expected}),
        "workloads": list({title(each): each for each in down}.values()),
    }


def _progress(rollout: Rollout, records: Sequence[Record], now: float) -> Json:
    """AWS counts an instance as done once it is held. We count a node once its pods have left."""
    drains = [each for each in records if each.cause == "termination" and not each.in_line]
    done = [each for each in drains if each.decided or each.empty]
    left = rollout.present.to_replace
    # The latest turns say most about those to come. The first one went alone.
    latest = sorted((each for each in done if each.evicted), key=lambda each: each.began)[-RECENT_TURNS:]
    gaps = [later - earlier for earlier, later in pairwise([*(each.began for each in latest), now])]
    gaps = [each for each in gaps if each < PAUSE_SECONDS]
    seconds = round(left * fmean(gaps)) if gaps and left and not rollout.present.paused else None
    return {"replaced": len(done), "total": len(done) + left, "seconds_left": seconds}


def how_far(progress: Json) -> str:
    if not progress["total"]:
        return ""
    seconds = progress["seconds_left"]
    minutes = ceil((seconds or 0) / 60)
    time_left = f"{minutes} min" if minutes < 120 else f"{round(minutes / 60)} hours"
    return f"{progress['replaced']} of {progress['total']} replaced{f', about {time_left} left' if seconds else ''}."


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
        why = "" if rollout.present.trouble else f" {rollout.trouble}"
        return f"The rollout of {rollout.group} failed{refresh}.{why}{undone}"
    if rollout.present.paused:
        return ""
    if rollout.status == NO_REFRESH and rollout.finished:
        ending = f", but {name(unclean[0])} ended as {outcome(unclean[0])}" if unclean else ""
        return f"The rollout of {rollout.group} has ended{ending}."
    if rollout.status == NO_REFRESH and (rollout.present.waiting or rollout.present.unsettled):
        return f"Nodes of {rollout.group} are taking turns."
    if rollout.status == NO_REFRESH:
        return f"The rollout of {rollout.group} is still watched. No node is in line."
    if rollout.cancelled_by:
        return f"{subject} was cancelled by {rollout.cancelled_by}."
    if (
        rollout.status == "Successful"
        and rollout.doubted
        and not (rollout.present.waiting or rollout.present.unsettled)
    ):
        return f"{subject} has replaced its instances. We have yet to see {some_of(rollout.doubted, 1)} stay ready."
    if rollout.status == "Successful" and not settled:
        last = "had yet to drain or to join when the next began" if rollout.finished else "have yet to drain or to join"
        return f"{subject} has replaced its instances. The last nodes {last}."
    if rollout.status == "Successful" and unclean:
        return f"{subject} has ended, but {name(unclean[0])} ended as {outcome(unclean[0])}."
    return f"{subject} is {rollout.status}. {rollout.status_reason}".strip()


def _line(rollout: Rollout, records: Sequence[Record]) -> str:
    line, names = rollout.present, {each.instance_id: each.node for each in records}
    turns = f"It is the turn of {', '.join(names.get(key) or key for key in line.unsettled)}." if line.unsettled else ""
    return f"{line.paused or (f'Nodes in line: {len(line.waiting)}.' if line.waiting else '')} {turns}".strip()
