"""Finding out whether a build is why a workload is down. Only what a pod is seen to do moves a trial on.

    fails on the new build -> moved back -> well on the old -> tried again -> fails -> moved back -> well -> bad

At any step the build is cleared, if the workload fails on the old build too, or is well on the new one.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...health.back import WorkloadStatus, crash_loops
from ...model.build import Build
from ...model.pod import Pod
from ...model.workload import POD_NAME
from ..snapshot import Member
from ..stored import Cohort, Stage, Trial, Watch
from .view import YOUNG_SECONDS, GroupView
from .watches import Watched, has_revision

# A passing failure has this long to pass before a pod is tried on the new build again.
RETRY_SECONDS = 600
# The second trial is given up for now if its pod cannot be evicted in this time.
EVICTION_SECONDS = 300
# A pod counts as well once it has been ready for this long, and for twice as long as the failing one ran.
WELL_SECONDS = 60
# From a pod's eviction, the longest that its trial waits for the other workloads that were moved.
NEIGHBOUR_SECONDS = 240
# After this many attempts we move a workload no more, and a person chooses.
MOST_ATTEMPTS = 3
# These two keep the line's item small.
MOST_TRIALS = 110
MOST_TWINS = 30
UNDECIDED = (Stage.SUSPECTED, Stage.RETREATING, Stage.RECOVERED, Stage.RETRYING)


class Location(NamedTuple):
    """Where a pod runs."""

    view: GroupView
    member: Member


# By the name of a node.
Locations = Mapping[str, Location]


def is_later(pod: Pod, cohort: Cohort) -> bool:
    return pod.created > cohort.youngest or (pod.created == cohort.youngest and pod.short_uid not in cohort.twins)


def is_stateless(pod: Pod) -> bool:
    return not pod.claims and POD_NAME not in pod.labels


class Case:
    """All that the watches show of one workload."""

    def __init__(self, watched: Sequence[Watched], locations: Locations) -> None:
        self._locations = locations
        self.watched = watched
        # Where it has moved twice, its latest move says which build it was ready on.
        self.latest = max(watched, key=lambda each: each.watch.moved_at)
        self.is_down = any(each.is_down for each in watched)
        self.is_back = all(each.judged.status is WorkloadStatus.BACK for each in watched)
        self.down_since = min((each.judged.followed["doubt"]["since"] for each in watched if each.is_down), default=0)
        pods: dict[str, Pod] = {}
        failed: dict[str, Pod] = {}
        for each in watched:
            followed = each.judged.followed
            for pod in (*each.judged.steady, *each.judged.unsteady, *each.family):
                if has_revision(followed, pod) and pod.deleted_at is None and not pod.finished:
                    pods[pod.uid] = pod
            # A restart's second pod may only be waiting for the first one to go.
            moved = (pod for pod in each.judged.failed if pod.created >= followed["youngest"] and pod.uid in pods)
            failed |= {pod.uid: pod for pod in moved if crash_loops(pod) or not followed.get("restarted")}
        self.pods = list(pods.values())
        self.failed = list(failed.values())
        # A pod with a volume that is only late may be recovering, and another eviction would make it start over.
        self.movable = [pod for pod in self.failed if pod.node and (crash_loops(pod) or is_stateless(pod))]

    def location(self, pod: Pod) -> Location | None:
        return self._locations.get(pod.node)

    def build_under(self, pod: Pod) -> Build | None:
        location = self._locations.get(pod.node)
        return location.member.build if location else None

    def is_on_suspect(self, pod: Pod, trial: Trial) -> bool:
        build = self.build_under(pod)
        return build is not None and suspects(trial, build)

    def is_on_other(self, pod: Pod, trial: Trial) -> bool:
        build = self.build_under(pod)
        return build is not None and not suspects(trial, build)

    def cohort(self) -> Cohort:
        youngest = max((pod.created for pod in self.pods), default=0)
        twins = [pod.short_uid for pod in self.pods if pod.created == youngest]
        return Cohort(youngest, tuple(twins)) if len(twins) <= MOST_TWINS else Cohort(youngest + 0.5)


def suspects(trial: Trial, build: Build) -> bool:
    return bool(trial.suspect and trial.good and build.shares_the_fault_of(trial.suspect, trial.good))


def cases_of(watched: Iterable[Watched], trials: Sequence[Trial], locations: Locations) -> dict[str, Case]:
    """By title, the workloads that are down or on trial."""
    by_title: dict[str, list[Watched]] = defaultdict(list)
    for each in watched:
        by_title[each.title].append(each)
    on_trial = {each.workload for each in trials}
    return {
        title: Case(theirs, locations)
        for title, theirs in by_title.items()
        if title in on_trial or any(each.is_down for each in theirs)
    }


def is_launched(trial: Trial, views: Mapping[str, GroupView]) -> bool:
    """Whether the suspect's group still launches it. If that group cannot be read, it may."""
    return trial.group not in views or views[trial.group].newest in (trial.suspect, None)


def advanced(
    view: GroupView, cases: Mapping[str, Case], watched: Sequence[Watched], views: Mapping[str, GroupView]
) -> list[Trial]:
    """`views` has every group that can be read."""
    trials: list[Trial] = []
    for trial in view.line.trials:
        home = views.get(trial.group)
        if trial.suspect and home and all(each.build != trial.suspect for each in home.members.values()):
            continue  # No node of that build is left.
        if trial.suspect and trial.workload in view.line.excused and not is_launched(trial, views):
            continue  # A person has excused the workload for that build, and for no other.
        case = cases.get(trial.workload)
        if case and case.pods and trial.workload not in view.line.excused and trial.stage is not Stage.BAD:
            # One pod at a time is tried again, in the whole cluster, and none once the build is known to be bad.
            others = (each for other in views.values() for each in (*other.line.trials, *trials))
            is_free = not any(each.stage is Stage.RETRYING or _proves_bad(each, trial) for each in others)
            trials += filter(None, [_next(view, trial, case, views, may_retry=is_free and is_launched(trial, views))])
        elif (case and (case.pods or not case.is_back)) or (trial.stage is Stage.BAD and (case or view.drains)):
            trials.append(trial)
    for title, case in cases.items():
        has_room = len(trials) < MOST_TRIALS
        if case.is_down and title not in view.line.excused and has_room and view.draft.snapshot.is_thorough:
            trials = _opened(view, title, case, trials, watched)
    return trials


def _proves_bad(verdict: Trial, trial: Trial) -> bool:
    return verdict.stage is Stage.BAD and trial.suspect is not None and suspects(verdict, trial.suspect)


def _opened(view: GroupView, title: str, case: Case, trials: list[Trial], watched: Sequence[Watched]) -> list[Trial]:
    """The trials, with a new one for this workload if its failure calls for that."""
    now, origin = view.now, case.latest.watch.origin
    theirs = [each for each in trials if each.workload == title]
    failing = [pod for pod in case.movable if not _may_lack_a_neighbour(view, case, pod, watched)]
    accused = [each for each in map(case.location, failing) if each and _is_new(each, case.latest.watch)]
    home = accused[0].view if accused and origin else None
    suspect = accused[0].member.build if home else None
    earlier = next((each for each in theirs if each.suspect == suspect), None)
    if earlier and earlier.stage is not Stage.CLEARED:
        return trials
    trial = Trial(title, Stage.SUSPECTED, now, now, suspect, home.name if home else "", origin, origin, case.cohort())
    trial = replace(trial, attempts=earlier.attempts + 1 if earlier else 1)
    if home:
        fails_elsewhere = any(case.is_on_other(pod, trial) and not pod.is_steady(now) for pod in case.pods)
        # The build was cleared before, so this time the failure must last.
        waited = max(case.down_since, earlier.stage_began) + view.settings.recovery_timeout if earlier else now
        if (earlier and fails_elsewhere) or not view.draft.has_come(waited):
            return trials
        trial = replace(trial, lasted=max(pod.last_run or 0 for pod in failing))
        trial = _cleared_by_a_sibling(view, trial, case) or trial
    elif any(each.stage in (*UNDECIDED, Stage.BAD) and is_launched(each, {view.name: view}) for each in theirs):
        return trials
    elif unplaced := [pod for pod in case.failed if pod.unschedulable]:
        trial = replace(trial, stage=Stage.STRANDED, pod=unplaced[0].short_uid)
    elif failing and not any(each.stage_began >= case.down_since for each in theirs):
        trial = replace(trial, stage=Stage.CLEARED)  # No build is in question, but a new pod may cure it.
    else:
        return trials
    return [*(each for each in trials if each is not earlier), trial]


def _is_new(location: Location, watch: Watch) -> bool:
    """Whether the node has a build that its group launches or is reverting, and that may be why the moved pod fails.

    Another group's long-standing node of the same image is as good as the node that the pod has left.
    """
    member, origin, newest = location.member, watch.origin, location.view.newest
    if not (member.build and origin and newest) or member.build == origin:
        return False
    if member.build != newest:
        return newest.leads_back(origin, member.build)
    is_alike = member.build.template != origin.template and member.build.image == origin.image
    return not is_alike or member.launched > watch.moved_at - YOUNG_SECONDS


def _may_lack_a_neighbour(view: GroupView, case: Case, pod: Pod, watched: Sequence[Watched]) -> bool:
    """An application may exit while its database moves too, and would then seem to be cured by the old node."""
    if not crash_loops(pod) or view.draft.has_come(case.down_since + NEIGHBOUR_SECONDS):
        return False
    for neighbour in (each.judged for each in watched if each.title != case.latest.title):
        if neighbour.steady and min(each.since for each in neighbour.steady) > pod.last_start:
            return True
        is_failing = any(each.failing or each.restarts for each in neighbour.unsteady)
        if neighbour.status is WorkloadStatus.STARTING and not (neighbour.steady or is_failing):
            return True
    return False


def _is_well(view: GroupView, pod: Pod, trial: Trial) -> bool:
    return pod.is_steady(view.now) and view.draft.has_come(pod.since + max(WELL_SECONDS, 2 * trial.lasted))


def _moved_on(view: GroupView, trial: Trial, stage: Stage, note: str = "") -> Trial:
    return replace(trial, stage=stage, stage_began=view.now, note=note)


def _cleared_by_a_sibling(view: GroupView, trial: Trial, case: Case) -> Trial | None:
    if any(case.build_under(pod) == trial.suspect and _is_well(view, pod, trial) for pod in case.pods):
        return _moved_on(view, trial, Stage.CLEARED, f"{trial.workload} has a pod that is well on {trial.suspect}")
    return None


def _next(view: GroupView, trial: Trial, case: Case, views: Mapping[str, GroupView], may_retry: bool) -> Trial | None:
    if trial.stage is Stage.CLEARED:
        return trial
    if trial.stage is Stage.STRANDED:
        return _after_stranding(view, trial, case, views)
    if cleared := _cleared_by_a_sibling(view, trial, case):
        return cleared
    later = [pod for pod in case.pods if is_later(pod, trial.earlier_pods)]
    if trial.stage is Stage.RETRYING:
        return _during_retry(view, trial, case, later)
    moved_back = [pod for pod in later if case.is_on_other(pod, trial)]
    failing = [pod for pod in moved_back if pod.restarts or pod.failing or pod in case.movable]
    if moved_back and trial.stage is not Stage.RECOVERED:
        trial = replace(trial, refuge=case.build_under(max(moved_back, key=lambda pod: pod.ready)))
    if failing:
        if trial.attempts < MOST_ATTEMPTS:
            note = f"{trial.workload} fails on {case.build_under(failing[0])} as it does on {trial.suspect}"
            return replace(_moved_on(view, trial, Stage.CLEARED, note), earlier_pods=Cohort())
        return replace(trial, has_failed_twice=False)
    if any(pod in later and case.is_on_suspect(pod, trial) for pod in case.movable) and trial.attempts < MOST_ATTEMPTS:
        # The pod has landed on a new node that was not closed in time.
        stage = Stage.SUSPECTED if trial.stage is Stage.SUSPECTED else Stage.RETREATING
        return replace(_moved_on(view, trial, stage), earlier_pods=case.cohort(), attempts=trial.attempts + 1)
    if not case.is_back:
        return trial
    if trial.stage is Stage.RECOVERED:
        return _retried(view, trial, case, moved_back) if may_retry else trial
    if not moved_back:
        return trial if any(case.is_on_suspect(pod, trial) for pod in case.pods) else None
    if not trial.has_failed_twice:
        return _moved_on(view, trial, Stage.RECOVERED) if any(pod.is_steady(view.now) for pod in moved_back) else trial
    is_proven = any(pod.is_steady(view.now) and view.draft.has_come(pod.since + 2 * trial.lasted) for pod in moved_back)
    return _moved_on(view, trial, Stage.BAD) if is_proven else trial


def can_be_retried(view: GroupView, trial: Trial, case: Case) -> bool:
    """The second trial costs the workload a replica, so it must have another."""
    return trial.attempts < MOST_ATTEMPTS and sum(pod.is_steady(view.now) for pod in case.pods) > 1


def _retried(view: GroupView, trial: Trial, case: Case, moved_back: Sequence[Pod]) -> Trial:
    if view.draft.paused_by or view.is_out_of_time or not can_be_retried(view, trial, case):
        return trial
    if not view.draft.has_come(trial.stage_began + max(RETRY_SECONDS, 2 * trial.lasted)):
        return trial
    candidates = moved_back or [pod for pod in case.pods if case.is_on_other(pod, trial)]
    if not candidates or any(case.is_on_suspect(pod, trial) for pod in case.pods):
        return trial
    return replace(_moved_on(view, trial, Stage.RETRYING), pod=candidates[0].short_uid, earlier_pods=case.cohort())


def _during_retry(view: GroupView, trial: Trial, case: Case, later: Sequence[Pod]) -> Trial:
    tried = [pod for pod in later if case.is_on_suspect(pod, trial)]
    if any(pod in case.movable for pod in tried):
        return replace(_moved_on(view, trial, Stage.RETREATING), earlier_pods=case.cohort(), has_failed_twice=True)
    # The scheduler may have chosen an old node after all, or a budget may not let the pod go.
    if not tried and (any(pod.node for pod in later) or view.draft.has_come(trial.stage_began + EVICTION_SECONDS)):
        return replace(_moved_on(view, trial, Stage.RECOVERED), attempts=trial.attempts + 1)
    return trial


def _after_stranding(view: GroupView, trial: Trial, case: Case, views: Mapping[str, GroupView]) -> Trial | None:
    """Another turn would only strand the pod again, so it waits for a node that was not there the last time."""
    pod = next((each for each in case.pods if each.short_uid == trial.pod), None)
    if pod and not pod.node:
        return replace(trial, stage_began=view.now) if view.draft.has_come(trial.stage_began + 60) else trial
    location = case.location(pod) if pod else None
    if location is None or location.member.id not in view.drains:
        return None
    newcomers = (each for other in views.values() for each in other.staying if other.has_joined(each))
    if trial.attempts < MOST_ATTEMPTS and any(trial.stage_began < each.launched for each in newcomers):
        return replace(_moved_on(view, trial, Stage.CLEARED), earlier_pods=Cohort())
    return trial
