"""What the trials of all groups mean for one group: the builds that it distrusts, and the pods that it moves."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...health.back import crash_loops
from ...model.build import Build
from ...model.mark import SUSPECT, TAINT
from ...model.node import Node
from ...model.pod import CORDON, Pod
from ..marks import AVOIDED, CLOSED
from ..snapshot import OpenDrain, Unknown
from ..stored import Departure, Line, Stage, Trial
from .candidate_nodes import CandidateNodes
from .decision import Evict
from .trials import MOST_ATTEMPTS, UNDECIDED, Case, is_later, is_launched, is_stateless, suspects
from .view import GroupView

# A node that was just opened takes a moment to get pods.
UNSCHEDULED_SECONDS = 30
_ON_NEW_NODES_CLOSED = (Stage.RETREATING, Stage.RECOVERED, Stage.RETRYING, Stage.BAD)


def accusations(line: Line) -> list[Trial]:
    """The trials that speak against a build, unless a person has overruled them."""
    return [each for each in line.trials if each.stage in (*UNDECIDED, Stage.BAD) and each.workload not in line.excused]


class Suspicion:
    def __init__(
        self, view: GroupView, cases: Mapping[str, Case], others: Sequence[Trial], views: Mapping[str, GroupView]
    ) -> None:
        """`others` are the accusations of the other groups."""
        self._view = view
        self._views = views
        self._cases = cases
        self._own = accusations(view.line)
        self._others = others
        self._undone = view.line.undo.bad if view.line.undo else ()

    def against(self, build: Build | None) -> list[Trial]:
        if build is None or not (self._own or self._others):
            return []
        others = () if str(build) in self._view.line.excused else self._others
        return [each for each in (*self._own, *others) if suspects(each, build)]

    def distrusts(self, build: Build | None) -> bool:
        return build in self._undone or bool(self.against(build))

    def holding(self) -> list[Trial]:
        """The trials that keep the group's nodes from their turns."""
        view = self._view
        if not (view.line.trials or self._others):
            return []
        stranded = [each for each in view.line.trials if each.stage is Stage.STRANDED]
        stranded = [each for each in stranded if each.workload not in view.line.excused]
        found = [each for each in self._own if is_launched(each, self._views)]
        found += [each for each in self.against(view.newest) if each not in self._own]
        # With nothing left to keep off the suspect build, there is nothing to hold.
        builds = {each.build for each in view.members.values() if each.id in view.drains or view.line.refresh_id}
        return stranded + [each for each in found if any(build and not suspects(each, build) for build in builds)]

    def home_of(self, trial: Trial) -> GroupView | None:
        """The group to revert, if the trial speaks against its build. That is our own, if it has that image too."""
        if trial.stage in (Stage.CLEARED, Stage.STRANDED):
            return None
        return self._view if self._view.newest and suspects(trial, self._view.newest) else self._views.get(trial.group)

    def is_cure(self, drain: OpenDrain) -> bool:
        """Whether emptying the node takes pods off a build that they fail on, and puts them on no other such node."""
        view, build = self._view, self._view.build_of(drain.id)
        if self.distrusts(build):
            return view.departure(drain.id) is Departure.SCALE_IN or not self.distrusts(view.newest)
        for case in self._cases.values():
            origin = case.latest.watch.origin
            is_reverted = build and origin and view.newest and view.newest.leads_back(origin, build)
            if is_reverted and any(case.build_under(pod) == build for pod in case.failed):
                return True
        return False

    def may_reopen(self, drain: OpenDrain) -> bool:
        """Whether a node that has had its turn is worth keeping open for a workload that is in trouble."""
        view, node = self._view, self._view.nodes.get(drain.id)
        if node is None or node.ready != "True" or view.departure(drain.id) in (Departure.LAST_NODE, Departure.SPOT):
            return False
        if view.now >= view.pause_ends(drain) or self.is_cure(drain):
            return False
        is_needed = any(each.watch.instance_id == drain.id for case in self._cases.values() for each in case.watched)
        return is_needed or not drain.is_empty

    def _open_nodes(self, trial: Trial) -> Iterator[Node]:
        for view in (self._view, *(each for each in self._views.values() if each is not self._view)):
            # The nodes that were emptied come first, since they have the room.
            for member in sorted(view.members.values(), key=lambda each: not _was_emptied(view, each.id)):
                node = view.nodes.get(member.id)
                is_kept = member.state == "InService" or member.id in view.drains
                if node and is_kept and member.build and not (node.cordoned or suspects(trial, member.build)):
                    yield node

    def _opening_nodes(self, trial: Trial) -> Iterator[Node]:
        view = self._view
        for drain in view.drains.values():
            node, build = view.nodes.get(drain.id), view.build_of(drain.id)
            is_opening = drain.queue.reopened or (drain.queue.is_cordoned and self.may_reopen(drain))
            if node and node.cordoned and is_opening and build and not suspects(trial, build):
                yield node

    def with_retreats(self) -> list[Trial]:
        """The line's trials. One whose pod has a place on an old node, or soon will, begins its retreat."""
        view, trials = self._view, []
        for trial in view.line.trials:
            case = self._cases.get(trial.workload)
            if case and trial in self._own and trial.stage is Stage.SUSPECTED and not view.is_out_of_time:
                nodes = [*self._opening_nodes(trial), *self._open_nodes(trial)]
                candidates = CandidateNodes(view.draft, nodes, despite=(CORDON["key"], TAINT["key"]))
                if any(candidates.takes(pod, _zone(case)) is True for pod in _to_move_back(trial, case)):
                    trial = replace(trial, stage=Stage.RETREATING, stage_began=view.now)
            trials.append(trial)
        return trials

    def closure(self, retrying: Sequence[Build | None]) -> dict[str, str]:
        """By instance, how its node is closed to new pods. The builds in `retrying` must take a pod again."""
        view = self._view
        if not (self._own or self._others) or view.is_out_of_time:
            view.draft.first_seen("a pod has no other place", False)
            return {}
        builds = {each.build for each in view.members.values() if each.build}
        has_other_nodes = not all(map(self.against, builds))
        # A group with no other nodes is closed only for as long as pods are on their way back.
        stages = _ON_NEW_NODES_CLOSED if has_other_nodes else (Stage.RETREATING,)
        shut = {
            each for each in builds if each not in retrying and any(one.stage in stages for one in self.against(each))
        }
        closed = [each.id for each in view.members.values() if each.build in shut]
        is_soft = bool(closed) and ("a pod has no other place" in view.line.seen or self._strands_a_pod(closed))
        view.draft.first_seen("a pod has no other place", is_soft)
        return dict.fromkeys(closed, AVOIDED if is_soft else CLOSED)

    def _strands_a_pod(self, closed: Sequence[str]) -> bool:
        view = self._view
        unscheduled = view.draft.snapshot.lookups.unscheduled
        if unscheduled is None:
            view.draft.decision.wanted.unscheduled = True
        if not unscheduled or isinstance(unscheduled, Unknown):
            return False
        nodes = [view.nodes[key] for key in closed if key in view.nodes and view.members[key].stays]
        candidates = CandidateNodes(view.draft, nodes, despite=[SUSPECT["key"]])
        waited = (each for each in unscheduled if view.draft.has_come(each.pod.created + UNSCHEDULED_SECONDS))
        return any(candidates.meets(each.demand) is True for each in waited if each.pod.unschedulable)

    def evictions(self) -> tuple[list[Trial], list[Evict]]:
        """The line's trials, each with what stands in its way, and the pods to evict. The marks must be in place."""
        view, trials, due = self._view, [], []
        candidates: dict[Build | None, CandidateNodes] = {}
        for trial in view.line.trials:
            case = self._cases.get(trial.workload)
            if case is None or trial.workload in view.line.excused or view.is_out_of_time:
                pass
            elif trial.stage is Stage.CLEARED and trial.attempts < MOST_ATTEMPTS:
                crashing = (pod for pod in case.movable if crash_loops(pod) and is_stateless(pod))
                due += [pod for pod in crashing if not is_later(pod, trial.earlier_pods)]
            elif trial.stage is Stage.RETRYING and case.is_back and not view.draft.paused_by:
                due += [
                    pod for pod in case.pods if pod.short_uid == trial.pod and not is_later(pod, trial.earlier_pods)
                ]
            elif trial.stage in (Stage.RETREATING, Stage.RECOVERED, Stage.BAD):
                if trial.suspect not in candidates:
                    candidates[trial.suspect] = CandidateNodes(view.draft, self._open_nodes(trial))
                pods, obstacle = self._moving_back(trial, case, candidates[trial.suspect])
                due += pods
                trial = replace(trial, note=obstacle) if obstacle is not None else trial
            trials.append(trial)
        return trials, [Evict(pod.uid, pod) for pod in due]

    def _moving_back(self, trial: Trial, case: Case, candidates: CandidateNodes) -> tuple[list[Pod], str | None]:
        """The pods to evict, and why one must stay. That is None if this decision has no news of it."""
        tried, due = self._view.draft.snapshot.tried, []
        pods = _to_move_back(trial, case)
        obstacle = None if pods else ""
        for pod in pods:
            has_place = candidates.takes(pod, _zone(case))
            if has_place is True:
                due.append(pod)
            elif has_place is False and not any(self._opening_nodes(trial)):
                obstacle = f"Pod {pod} stays where it is, since no older node has a place for it."
            if refusal := tried.get(Evict(pod.uid, pod)):
                delete = shlex.join(["kubectl", "delete", "pod", "--namespace", pod.namespace, pod.name])
                obstacle = (
                    f"Pod {pod} could not be moved back: {refusal.rstrip('.')[:200]}. To move it, run `{delete}`."
                )
        return due, obstacle


def awaits_its_pod(trial: Trial, case: Case | None) -> bool:
    """The suspect nodes stay open from the start of a second trial until its pod has been given a node."""
    if trial.stage is not Stage.RETRYING or case is None:
        return False
    return not any(pod.node and is_later(pod, trial.earlier_pods) for pod in case.pods)


def _was_emptied(view: GroupView, instance_id: str) -> bool:
    return instance_id in view.drains and view.drains[instance_id].queue.reopened


def _zone(case: Case) -> str:
    return case.latest.watch.followed.get("zone", "")


def _to_move_back(trial: Trial, case: Case) -> list[Pod]:
    """Only the pods that were there when the retreat began are evicted, so that nothing loops."""
    return [pod for pod in case.movable if case.is_on_suspect(pod, trial) and not is_later(pod, trial.earlier_pods)]
