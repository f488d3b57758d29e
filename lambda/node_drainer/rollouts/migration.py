"""The line in a rollout's item of 0.2.0 or 0.3.0, as today's facts. A damaged one raises KeyError or ValueError."""

import re
from dataclasses import replace

from ..model.build import Build
from ..model.wire import Json, adapter
from ..model.workload import title
from .decide.notifications import BY_A_PERSON, PAUSED
from .decide.refresh import FAILED
from .report import QUEUED, Present, Rollout
from .stored import (
    NO_REPLACEMENT,
    NO_ROOM,
    Arrival,
    Cohort,
    Departure,
    Line,
    Phase,
    RollRequest,
    Stage,
    Status,
    Trial,
    Turn,
    Undo,
    Watch,
)

# Those releases blamed an image on one sample. That is grounds for suspicion, and no more.
_STAGES = {
    "closing": Stage.RETREATING,
    "moving": Stage.RETREATING,
    "recovered": Stage.RECOVERED,
    "fails": Stage.CLEARED,
}


def line_of(item: Json, report: Rollout) -> Line:
    """It also moves into `report` what is now kept there."""
    old = item.get("line", {})
    line = Line(report.group, refresh_id=report.refresh_id, paused_by=old.get("paused_by", ""), good=report.last_good)
    line.turns = {key: _turn(old, key) for key in old.get("turns", ())}
    line.arrivals = {each: Arrival.USED for key, each in old.get("claimed", {}).items() if key not in old["waiting"]}
    line.watches = [_watch(move, report) for move in old.get("moved", ())]
    line.proven = _build(old.get("proven"), report)
    line.excused = [NO_REPLACEMENT if each == "lateness" else each for each in old.get("excused", ())]
    line.root_replaced_at = item.get("reborn", {})
    line.next_groups = tuple(report.next_groups)
    retreat = old.get("retreat")
    if retreat and not retreat["over"]:
        line.trials = [_trial(title, retreat, report) for title in retreat["ways"]]
    if report.status == QUEUED or item.get("batch"):
        report.asked_at = report.started
        asked = report.previous_id, report.refresh_id, item["skip_matching"], item.get("batch", "")
        line.request = RollRequest(report.started, report.asked_by, report.queued_until, *asked)
    if report.undone_by:
        line.undo = Undo(report.undone_by, report.queued_until, report.good_build, tuple(report.failed_builds))
    _add_times(line, item, report)
    trouble, paused = old.get("trouble", ""), old.get("paused", "")
    causes = [*(each.workload for each in line.trials), *map(title, report.workloads)] or [NO_REPLACEMENT]
    line.status = Status(True, paused, trouble, tuple(causes) if trouble else (), old.get("lacking", ""))
    line.status = replace(line.status, paused_by=line.paused_by, pages=bool(paused and trouble))
    waiting, turns = tuple(old.get("waiting", ())), tuple(line.turns)
    report.present = Present(
        waiting, turns, paused, line.paused_by, old.get("paused_at", 0), old.get("until", 0), trouble
    )
    checked: Line = adapter(Line).validate_json(adapter(Line).dump_json(line, warnings=False))
    return checked


def _add_times(line: Line, item: Json, report: Rollout) -> None:
    old = item.get("line", {})
    seen = {"rollout": old.get("since"), NO_REPLACEMENT: old.get("lacking_since")}
    if old.get("trouble") or item.get("good_images"):
        seen["trouble"] = old.get("paused_at") if old.get("trouble") else report.started
    announced = {
        f"{PAUSED} {'by trouble' if old.get('trouble') else BY_A_PERSON}": old.get("told_at"),
        FAILED: item["told"] and report.started,
        NO_ROOM: old.get("told_of_no_room") and report.started,
    }
    line.seen = {name: at for name, at in seen.items() if at}
    line.announced = {name: at for name, at in announced.items() if at}


def _build(name: str | None, report: Rollout) -> Build | None:
    """Those releases kept only its name, which lacks the template's id."""
    known = [*report.old_builds, *report.new_builds]
    parts = re.fullmatch(r"image (.+) \(template version (.*)\)", name or "")
    if not (parts and known):
        return None
    return next((each for each in known if str(each) == name), Build(known[0].template, parts[2], parts[1]))


def _turn(old: Json, instance_id: str) -> Turn:
    """The next decision finds out from the drain's record how far it has got."""
    turn = old["turns"][instance_id]
    departure = Departure.SCALE_IN if turn["scale_in"] else Departure.REPLACED
    return Turn(Phase.GRANTED, turn["round"], int(turn["started"]), departure, old["claimed"].get(instance_id, ""))


def _watch(move: Json, report: Rollout) -> Watch:
    departure = Departure.SPOT if move.get("spot") else Departure.SCALE_IN if move["scale_in"] else Departure.REPLACED
    return Watch(move["followed"], move["by"], 0, _build(move["build"], report), move["at"], departure)


def _trial(workload: str, retreat: Json, report: Rollout) -> Trial:
    way = retreat["ways"][workload]
    suspect, good, began = _build(way["suspect"], report), _build(way["good"], report), retreat["began"]
    note = f"{workload} fails on {good} as it does on {suspect}" if way["stage"] == "fails" else ""
    earlier_pods = Cohort(0 if note else began - 1)
    return Trial(
        workload, _STAGES[way["stage"]], began, began, suspect, report.group, good, good, earlier_pods, note=note
    )
