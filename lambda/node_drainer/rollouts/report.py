"""What people are shown of a rollout, while it lasts and for 90 days. No decision reads it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace

from ..model import timing
from ..model.build import Build
from ..model.clock import to_text
from ..model.document import Document
from ..model.record import Moment, Record
from ..model.refresh import ENDED, Refresh
from ..model.result import Outcome
from ..model.wire import fitting
from ..model.workload import Workload, not_back
from . import outages
from .decide.decision import Progress
from .decide.node import why_it_waits
from .outages import Outage
from .snapshot import Member, Unknown
from .stored import CANCELLED, Intervention

# The status of a rollout whose refresh has yet to be started, and of one that has no refresh.
QUEUED = "Queued"
NO_REFRESH = ""
# These keep the item under 100 KB. A group that scales all day never comes to rest.
MOST_INSTANCES = 1000
MOST_INTERVENTIONS = 50
LIST_BYTES = 12_000


@dataclass(frozen=True)
class Present:
    """How the line stands. A finished rollout has none of this."""

    waiting: tuple[str, ...] = ()
    unsettled: tuple[str, ...] = ()
    paused: str = ""
    paused_by: str = ""
    paused_at: float = 0
    paused_until: float = 0
    trouble: str = ""
    # A pod is on its way to the node that will show whether the image is at fault.
    is_diagnosing: bool = False
    # How many nodes have yet to be emptied, and what those in line wait for.
    to_replace: int = 0
    why_they_wait: str = ""


@dataclass
class Rollout(Document):
    """The field names are a stored format. Add fields with a default, and rename none."""

    group: str
    # When its refresh started. Without one, when it was queued or its first node was held.
    started: Moment
    # What `roll` said of its caller, and when. Both are empty for a refresh that something else started.
    asked_by: str = ""
    asked_at: float = 0
    # The groups that the same `roll` was to start after this one.
    next_groups: list[str] = field(default_factory=list)
    # A queued rollout lapses then, unless its terminal renews it.
    queued_until: float = 0
    # The group's last refresh before this one.
    previous_id: str = ""
    refresh_id: str = ""
    status: str = NO_REFRESH
    status_reason: str = ""
    percent: int = 0
    # The instances that were launched since it started.
    new: list[str] = field(default_factory=list)
    old_images: list[str] = field(default_factory=list)
    new_images: list[str] = field(default_factory=list)
    # Why its refresh was cancelled, or why it ended badly.
    trouble: str = ""
    # The moved workloads that are down, and the titles of those that may yet turn out to be.
    workloads: list[Workload] = field(default_factory=list)
    doubted: list[str] = field(default_factory=list)
    cancelled_by: str = ""
    # Not all of its new nodes and moved workloads have been seen ready.
    unproven: bool = False
    finished: Moment | None = None
    present: Present = Present()
    # The builds of the old instances, the latest first, and the builds of the new instances.
    old_builds: list[Build] = field(default_factory=list)
    new_builds: list[Build] = field(default_factory=list)
    # If this rollout follows a failed one: the build from before that, and the builds that it brought.
    good_build: Build | None = None
    failed_builds: list[Build] = field(default_factory=list)
    # What the trials have shown, and who ran `roll --undo`.
    image_at_fault: bool | None = None
    diagnosis: str = ""
    undone_by: str = ""
    outages: list[Outage] = field(default_factory=list)
    interventions: list[Intervention] = field(default_factory=list)

    @property
    def history_key(self) -> str:
        return f"{to_text(self.started)} {self.refresh_id or self.group}"

    @property
    def last_good(self) -> Build | None:
        others = [each for each in self.old_builds if each not in self.new_builds[-1:]]
        return self.good_build or next(iter(others or self.old_builds), None)

    @property
    def to_undo(self) -> list[Build]:
        return [each for each in (*self.failed_builds, *self.new_builds) if self.last_good not in (None, each)]

    @property
    def ended(self) -> bool:
        """No refresh is under way or to come. The last drains may still be."""
        return self.status in (NO_REFRESH, *ENDED)

    @property
    def is_news(self) -> bool:
        """A scale-in, or the replacement of one broken node, is no rollout that people need to hear of."""
        has_new_image = not set(self.new_images) <= set(self.old_images)
        has_new_build = any(each not in self.old_builds for each in self.new_builds)
        is_eventful = bool(self.refresh_id or self.trouble or self.present.trouble or self.diagnosis or self.undone_by)
        return is_eventful or has_new_image or has_new_build

    @property
    def stopped(self) -> bool:
        return bool(self.trouble or self.cancelled_by)

    @property
    def why_it_went_badly(self) -> str:
        suspicion = "" if self.image_at_fault is False else self.diagnosis
        return self.trouble or self.present.trouble or suspicion or (not_back(self.workloads) if self.workloads else "")

    def owns(self, record: Record) -> bool:
        """A Spot drain, a manual drain and the scale-in of a new node say nothing about the rollout."""
        if self.status == QUEUED or record.group != self.group:
            return False
        in_time = int(self.started) <= record.started <= (self.finished or float("inf"))
        # Once EC2 has taken a Spot instance, its group still opens the hook for it.
        taken = record.outcome == Outcome.INSTANCE_GONE and not record.node
        replaced = record.cause == "termination" and record.instance_id not in self.new and not taken
        return in_time and (replaced or record.cause == "launch")


def updated(
    stored: Rollout | None, progress: Progress, lead: float, now: float
) -> tuple[Rollout | None, list[Rollout]]:
    """The group's open report, and those for the history. A replacement may launch `lead` before the first hold."""
    line, done = progress.line, []
    if stored is None and not line.status.is_active:
        return None, []
    moments = [progress.began, *(each["at"] for each in progress.interventions)]
    report = copy(stored) if stored else Rollout(line.group, min(moments))
    _follow_refresh(report, progress)
    if stored and _is_superseded(report, progress):
        done.append(finished(report, now))
        successor = Rollout(line.group, now, revision=report.revision)
        if report.why_it_went_badly:
            successor.good_build, successor.failed_builds = report.last_good, report.to_undo
        report = successor
    _note_people(report, progress)
    if progress.is_known:
        report.refresh_id = report.refresh_id or progress.refresh_id
        _follow_refresh(report, progress)
        _sort_instances(report, progress, lead)
        _note_findings(report, progress, now)
    _note_present(report, progress, now)
    if not line.status.is_active:
        done.append(finished(report, now))
    kept = [each for each in done if each.is_news or each.outages or each.interventions]
    return report if line.status.is_active else None, kept


def finished(report: Rollout, now: float) -> Rollout:
    return replace(report, revision="", finished=now, trouble=report.why_it_went_badly, present=Present())


def _is_superseded(report: Rollout, progress: Progress) -> bool:
    if progress.request and progress.request.at != report.asked_at:
        return True
    return progress.refresh_id not in ("", report.refresh_id) and report.status != QUEUED


def _follow_refresh(report: Rollout, progress: Progress) -> None:
    if not (report.refresh_id and progress.is_known) or isinstance(progress.refreshes, Unknown):
        return
    vanished = Refresh(report.refresh_id, "Failed", reason="It no longer exists.")
    refresh = next((each for each in progress.refreshes if each.id == report.refresh_id), vanished)
    report.started = refresh.started if refresh.started < float("inf") else report.started
    report.status = refresh.status
    report.status_reason = refresh.reason
    report.percent = refresh.percent


def _note_people(report: Rollout, progress: Progress) -> None:
    request, undo = progress.request, progress.undo
    if request:
        report.asked_by, report.asked_at = request.by, request.at
        report.previous_id, report.queued_until = request.previous_id, request.until
    if not report.refresh_id:
        report.status = QUEUED if request else NO_REFRESH
    report.next_groups = list(progress.next_groups) or report.next_groups
    if undo:
        # The good build is about to be a new one too, and a second undo must lead to the same place.
        report.undone_by, report.good_build, report.failed_builds = undo.by, undo.good, list(undo.bad)
    news = [
        each
        for each in progress.interventions
        if each not in report.interventions and each["at"] >= int(report.started)
    ]
    report.interventions = [*report.interventions, *news][-MOST_INTERVENTIONS:]
    for each in news:
        report.cancelled_by = each["by"] if each["what"] == CANCELLED else report.cancelled_by


def _sort_instances(report: Rollout, progress: Progress, lead: float) -> None:
    if isinstance(progress.up_to_date, Unknown):
        return
    known = {*report.new, *progress.up_to_date} if report.status == QUEUED else set(report.new)
    leaving = {each.build for each in progress.members if not each.stays}
    for member in sorted(progress.members, key=lambda each: -each.launched):
        build = member.build
        if build is None or member.id in known:
            continue
        # A rolling update may launch before it terminates, and only a termination tells us of it.
        came_first = report.status == NO_REFRESH and build not in leaving and build not in report.old_builds
        # EC2 gives whole seconds.
        if report.status != QUEUED and member.launched >= int(report.started) - (lead if came_first else 0):
            if _follows_a_finished_change(report, progress.members, build):
                report.good_build = report.new_builds[-1]
            report.new = [*report.new, member.id][-MOST_INSTANCES:]
            if build not in report.new_builds:
                report.new_builds = [*report.new_builds, build]
                report.new_images = sorted({*report.new_images, build.image})
        elif (
            member.launched <= report.started
            and member.id not in progress.up_to_date
            and build not in report.old_builds
        ):
            report.old_builds = [*report.old_builds, build]
            report.old_images = sorted({*report.old_images, build.image})


def _follows_a_finished_change(report: Rollout, members: Sequence[Member], build: Build) -> bool:
    """Without a refresh, nothing else tells one rollout from another that comes right after it."""
    if not report.new_builds or build in (*report.old_builds, *report.new_builds) or report.why_it_went_badly:
        return False
    return all(each.build in (report.new_builds[-1], build) for each in members)


def _note_findings(report: Rollout, progress: Progress, now: float) -> None:
    report.trouble = report.trouble or progress.failure
    # After two days we stop watching a workload that is down, which is no sign that it is back.
    if progress.down or not 0 < report.present.paused_at < now - timing.KEPT:
        report.workloads = fitting(progress.down, LIST_BYTES)
    report.doubted = fitting(progress.unconfirmed, LIST_BYTES)
    report.unproven = bool(progress.unconfirmed) or (progress.awaits_nodes and not report.stopped)
    report.outages = outages.noted(report.outages, progress.judged, report.started, now)
    # A trial outlasts its rollout, until the next one has replaced the suspect nodes.
    if progress.failure or (progress.diagnosis and progress.diagnosed_since >= report.started):
        report.image_at_fault, report.diagnosis = progress.image_at_fault, progress.diagnosis


def _note_present(report: Rollout, progress: Progress, now: float) -> None:
    line, before = progress.line, report.present
    if progress.is_known:
        before = replace(
            before,
            waiting=tuple(progress.waiting[:MOST_INSTANCES]),
            unsettled=tuple(sorted(progress.unsettled)[:MOST_INSTANCES]),
            paused_until=progress.paused_until,
            is_diagnosing=progress.is_diagnosing,
            to_replace=progress.to_replace,
        )
    paused_at = (before.paused_at or now) if line.status.paused else 0
    report.present = replace(
        before,
        paused=line.status.paused,
        paused_by=line.status.paused_by,
        paused_at=paused_at,
        trouble=line.status.trouble,
        why_they_wait=why_it_waits(line.status).message if before.waiting else "",
    )
