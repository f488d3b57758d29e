"""The decision about one group that can be read: who waits, who goes, and what is to be done about the rest."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...health.back import WorkloadStatus
from ...model import timing
from ...model.build import Build
from ...model.mark import SUSPECT
from ...model.refresh import ENDED, ROLLING, Refresh
from ...model.workload import Workload, not_back
from .. import marks
from ..snapshot import Unknown
from ..stored import ALARM, NO_LAUNCH, NO_REPLACEMENT, NO_ROOM, Departure, Phase, Stage, Status, Turn
from . import alarms, messages, notifications, refresh, turns
from .capacity import Capacity, note_arrivals, outdated
from .decision import Effect, Progress, Publish, SetMarks, Steer, Wake
from .order import Pace, Waiter, next_turns
from .suspicion import Suspicion
from .trials import Case
from .view import GroupView
from .watches import Watched, worth_keeping

# A node that was woken gets this long to start.
WAKE_AGAIN_SECONDS = 10
MOST_CAUSES = 200


@dataclass
class OtherGroups:
    """What the other groups are doing."""

    # By the short UID of its controller, each workload that is down.
    down: Mapping[str, str] = field(default_factory=dict)
    # By image, a group whose first node is trying it out.
    canaries: Mapping[str, str] = field(default_factory=dict)
    # The builds that are open for the pod of a second trial.
    retrying: Sequence[Build | None] = ()


class GroupDecision:
    def __init__(
        self,
        view: GroupView,
        followed: Refresh | Unknown | None,
        watched: Sequence[Watched],
        cases: Mapping[str, Case],
        suspicion: Suspicion,
    ) -> None:
        self.view = view
        self._line = line = view.line
        self._draft = view.draft
        self._followed = followed
        self._refresh = followed if isinstance(followed, Refresh) else None
        self._watched = watched
        self._cases = cases
        self._suspicion = suspicion
        self._is_queued = line.request is not None and not line.request.refresh_id
        self._new = refresh.launched_by(view, self._refresh) if self._refresh else []
        self._down = _workloads([each for each in watched if each.is_down and each.title not in line.excused])
        self._holding = suspicion.holding()
        self._has_failure = bool(self._down or self._holding)
        self._alarms = alarms.firing(self._draft)
        self._is_paused = self._has_failure or bool(self._draft.paused_by or self._alarms)
        line.watches = [each.watch for each in watched]
        note_arrivals(view)
        # A restart whose second pod is not ready needs its drain, which can take the restart back.
        lacks_pods = any(not each.get("still_serves") for each in self._down.values())
        reopens = lacks_pods or any(each in line.trials for each in self._holding)
        self._queue = turns.queue_of(view, watched, suspicion, self._is_paused, reopens)
        self._is_proven = turns.is_proven(view, watched, self._queue, bool(self._down))
        self._finding = self._of_refresh()
        self._outgoing = self._to_be_replaced()
        self._capacity = Capacity(view, suspicion, self._outgoing)
        self._waiters = turns.waiters_of(view, self._queue.waiting, suspicion)
        is_timed = not self._has_failure and all(view.known_departure(each.id) for each in self._waiters)
        if self._has_failure:
            self._draft.first_seen(NO_REPLACEMENT, False)
        self._replacements = self._capacity.replacements(self._waiters, is_timed)
        self._waits_for = ""

    @property
    def image_on_trial(self) -> str:
        """The new image that a node of this group is the first to move pods to."""
        return self._new_image if self._queue.unsettled else ""

    @property
    def _new_image(self) -> str:
        newest, good = self.view.newest, self._line.good
        return newest.image if newest and good and newest.image != good.image and not self._is_proven else ""

    def _of_refresh(self) -> refresh.NewInstances:
        if not (self._refresh and self._new):
            return refresh.NewInstances()
        build = self._new[0].build
        for trial in self._suspicion.against(build):
            if trial.stage is Stage.BAD and not refresh.leads_back(self.view, self._refresh, build):
                return refresh.NewInstances(trouble=messages.diagnosis(trial), is_proof=True)
        return refresh.of_new_nodes(self.view, self._refresh, self._new)

    def _to_be_replaced(self) -> set[str]:
        view, found = self.view, outdated(self.view, self._suspicion)
        serving = [each for each in view.staying if each.state == "InService"]
        if isinstance(self._followed, Unknown) or isinstance(view.group.up_to_date, Unknown):
            roles = {key: node.annotations.get(marks.ROLE) for key, node in view.nodes.items() if key in view.members}
            return found | {each.id for each in serving if roles.get(each.id) == marks.OUTGOING}
        if self._is_queued or (self._refresh and self._refresh.status in ROLLING):
            return found | (
                {each.id for each in serving if each.build} - {each.id for each in self._new} - view.group.up_to_date
            )
        return found

    def due_turns(self, elsewhere: OtherGroups) -> dict[str, Turn]:
        view, line, queue = self.view, self._line, self._queue
        if not view.drains:
            line.most_nodes = 0
            return {}
        ready = self._replacements.ready
        shared = turns.sharing(queue.waiting, elsewhere.down)
        canary = elsewhere.canaries.get(self._new_image)
        outside = alarms.unreadable(self._draft) or self._capacity.awaited_successor()
        awaited = turns.failing(view, self._watched) or outside
        awaited = awaited or (f"group {canary}, whose first node is trying the same image" if canary else "")
        self._waits_for = awaited or (
            f"{min(shared.values())}, which is down after a turn in another group" if shared else ""
        )
        is_troubled = self._has_failure or bool(self._replacements.trouble or awaited or self._alarms)
        pace = Pace(turns.max_draining(view), self._is_proven, is_troubled, bool(self._draft.paused_by))
        last = turns.last_nodes(view, queue, self._capacity, self._is_paused or bool(outside))
        dead = turns.dead(view, queue.waiting)
        due = {key: self._turn(key, Phase.GRANTED)._replace(departure=Departure.LAST_NODE) for key in last}
        due |= {key: self._turn(key, Phase.EXEMPT) for key in dead}
        others = [each for each in self._waiters if each.id not in due]
        unsettled = {key: view.drains[key].queue.start_times if key in view.drains else () for key in queue.unsettled}
        for waiter in next_turns(others, ready.keys() - shared, pace, unsettled, view.now):
            due[waiter.id] = self._turn(waiter.id, Phase.GRANTED, ready.get(waiter.id, ""))
        queue.unsettled.update(due)
        if not self._waits_for and len(queue.unsettled) >= pace.limit and not self._replacements.lacking:
            self._waits_for = messages.of_limit(view, pace, queue.unsettled)
        return due

    def _turn(self, key: str, phase: Phase, replacement: str = "") -> Turn:
        drain, earlier = self.view.drains[key], self._queue.turns.get(key)
        replacement = earlier.replacement if earlier else replacement
        return Turn(phase, drain.queue.round, int(drain.started), self.view.known_departure(key), replacement)

    def missing_marks(self, due: Mapping[str, Turn], elsewhere: OtherGroups) -> list[SetMarks]:
        """The marks that the nodes lack, given the turns that are `due`."""
        view, queue = self.view, self._queue
        roles = dict.fromkeys(self._outgoing, marks.OUTGOING)
        if view.drains:
            # An instance can be leaving well before its hook's event gets here.
            roles |= dict.fromkeys(self._about_to_ask(), marks.OUTGOING)
        if any(view.departure(key) is Departure.REPLACED for key in view.drains):
            spares = [each.id for each in self._replacements.spares if each.id not in self._outgoing]
            roles |= dict.fromkeys(turns.reserved(queue.turns | dict(due), spares), marks.RESERVED)
        roles |= dict.fromkeys(view.drains, marks.IN_LINE)
        closure = self._suspicion.closure(elsewhere.retrying)
        missing = []
        for member in view.members.values():
            node = view.nodes.get(member.id)
            # A node that has its turn keeps the marks that it has, since its drain is writing to it.
            has_turn = member.id in due or member.id in queue.turns
            if node is None or has_turn or (member.state.endswith((":Wait", ":Proceed")) and node.has_any_mark):
                continue
            suspicion = closure.get(member.id, "")
            role = roles.get(member.id, marks.OUTGOING if suspicion else "")
            wanted = marks.Marks("" if member.stays and member.build in elsewhere.retrying else role, suspicion)
            if not marks.are_on(node, wanted):
                missing.append(SetMarks(member.id, wanted, node))
        return missing

    def _about_to_ask(self) -> set[str]:
        leaving = (each for each in self.view.members.values() if each.state in ("Terminating", "Terminating:Wait"))
        return {each.id for each in leaving} - {each.id for each in self.view.all_drains}

    def conclude(self, due: Mapping[str, Turn], missing: Sequence[SetMarks], are_nodes_closed: bool) -> Progress:
        """Give the turns and make the evictions whose marks are in place, and say how the group stands."""
        line, draft = self._line, self._draft
        effects: list[Effect] = [*missing]
        # Turns wait until the marks are written. A write that has failed is passed over, unless it leaves the
        # suspect taint on a node, which keeps the moved pods off it.
        is_marked = all(draft.snapshot.tried.get(each) and not each.node.has_taint(SUSPECT["key"]) for each in missing)
        granted = due if is_marked else {}
        line.turns = self._queue.turns | dict(granted)
        for turn in granted.values():
            line.arrivals.pop(turn.replacement, None)
        self._waiters = [each for each in self._waiters if each.id not in granted]
        if are_nodes_closed and line.trials:
            line.trials, evictions = self._suspicion.evictions()
            effects += evictions
        line.status = self._status()
        effects += self._steering()
        if not isinstance(self._followed, Unknown):
            effects += refresh.unblocked(self.view, self._refresh, bool(self._waiters) and not line.turns)
        progress = self._progress()
        # People are told once there is nothing more to find out, or to do, that would change the message.
        if (draft.snapshot.is_thorough or not self._down) and all(each in draft.snapshot.tried for each in missing):
            effects += self._events(progress, effects)
        effects += self._wakes(granted)
        self._wind_down(progress, has_effects=any(isinstance(each, SetMarks | Publish) for each in effects))
        line.watches = worth_keeping(line, self._watched)
        draft.decision.effects += effects
        return progress

    def _status(self) -> Status:
        view, line, replacements = self.view, self._line, self._replacements
        # The trials have moved on since they were found to hold the group.
        holding = {(each.workload, each.suspect) for each in self._holding}
        own = [each for each in line.trials if (each.workload, each.suspect) in holding or each.workload in self._down]
        foreign = [each for each in self._holding if each.workload not in {one.workload for one in own}]
        trial = messages.most_important([*own, *foreign])
        words = [not_back(list(self._down.values())).rstrip(".") + "."] if self._down else []
        words += [messages.of_trial(view, trial, self._cases)] if trial else []
        trouble = " ".join(words) or replacements.trouble
        causes = [*self._down, *(each.workload for each in own), *([str(view.newest)] if foreign else [])]
        # The group that launches the image in question may be another.
        home = self._suspicion.home_of(trial) if trial else view if trouble and view.newest != line.good else None
        paused, first = "", self._next_to_go()
        if (trouble or self._draft.paused_by or self._alarms) and not view.is_out_of_time:
            paused = messages.of_pause(self._draft, trouble, self._alarms, home, len(self._waiters), first)
        pages = bool(trouble) or (bool(paused) and notifications.nears_max_hold(view, self._waiters, self._alarms))
        self._draft.first_seen("paused", bool(trouble))
        if trouble or self._finding.is_proof:
            self._draft.first_seen("trouble", True)
        moments = (max(each.started, each.queue.since) for each in view.drains.values())
        moved_at = max([line.status.moved_at, *moments, *(each.stage_began for each in line.trials)])
        is_moving = not paused or self._is_diagnosing()
        has_poller = self._waiters and is_moving and not self._draft.has_come(moved_at + timing.STALL)
        return Status(
            is_active=True,
            paused=paused,
            trouble=trouble,
            causes=tuple(dict.fromkeys(causes or [NO_REPLACEMENT]))[:MOST_CAUSES] if trouble else (),
            lacking=replacements.lacking,
            waits_for=self._waits_for,
            poller=self._waiters[0].id if has_poller else "",
            moved_at=moved_at,
            is_torn_down=self._capacity.is_torn_down(),
            paused_by=self._draft.paused_by,
            alarms=self._alarms,
            pages=pages,
        )

    def _next_to_go(self) -> Waiter | None:
        """The node in line that a pause holds for the shortest time. One that maintenance lets go may still be here."""
        held = (each for each in self._waiters if each.pause_ends > self.view.now or each.event_at < float("inf"))
        return min(held, key=lambda each: each.pause_ends, default=None)

    def _is_diagnosing(self) -> bool:
        """Whether a pod is on its way to the node that will tell us more, or is about to be."""
        trials = self._line.trials
        if any(each.stage in (Stage.RETREATING, Stage.RETRYING) and not each.note for each in trials):
            return True
        untried = self._down.keys() - {each.workload for each in trials}
        return any(self._cases[title].movable for title in untried)

    def _steering(self) -> list[Steer]:
        view, line, current = self.view, self._line, self._refresh
        is_paused = line.status.trouble or self._draft.paused_by or self._alarms or alarms.unreadable(self._draft)
        has_reason = bool(is_paused or (self._has_pods_to_move() and not self._is_proven))
        if isinstance(self._followed, Unknown):
            return [] if has_reason else refresh.suspension(self._draft, view.group, "")
        if current is None or current.status not in ROLLING:
            refresh.has_stalled(self._draft, False)
            return refresh.cancel_without_waiting(view, current) + refresh.suspension(self._draft, view.group, "")
        wanted_for = current.id if not self._must_go_on(current) and has_reason else ""
        cancel = [Steer(view.name, "cancel", current.id)] if self._finding.is_proof else []
        return cancel + refresh.suspension(self._draft, view.group, wanted_for)

    def _has_pods_to_move(self) -> bool:
        return bool(self._waiters or self._queue.unsettled)

    def _must_go_on(self, current: Refresh) -> bool:
        """A suspension must keep away neither the cure, nor a replacement that a node in line is waiting for."""
        view, line, build = self.view, self._line, self._new[0].build if self._new else None
        owed = [each for each in self._waiters if each.needs_replacement and (each.is_suspect or not self._has_failure)]
        on_its_way = {each.id for each in self._new}.intersection(each.id for each in self._replacements.spares)
        if refresh.has_stalled(self._draft, bool(owed and self._replacements.lacking and not on_its_way)):
            return True
        if not line.suspended_for and owed and self._capacity.has_yet_to_launch():
            return True
        if self._draft.paused_by or self._suspicion.against(build):
            return False
        failing = {case.build_under(pod) for case in self._cases.values() for pod in case.failed}
        is_answer = current.started > line.seen.get("paused", float("inf")) - 1
        return (is_answer or refresh.leads_back(view, current, build)) and (build is None or build not in failing)

    def _progress(self) -> Progress:
        view, line, timeout = self.view, self._line, self.view.settings.recovery_timeout
        unconfirmed = set()
        for each in self._watched:
            has_no_ready_pod = each.judged.status is WorkloadStatus.DOWN and each.watch.departure is Departure.SPOT
            # An application can crash well after it was ready.
            if (
                not self._draft.has_come(each.watch.moved_at + timeout)
                or each.judged.status is WorkloadStatus.STARTING
                or has_no_ready_pod
            ):
                unconfirmed.add(each.title)
        trial = messages.most_important([each for each in line.trials if messages.diagnosis(each)])
        verdicts = {Stage.BAD: True, Stage.CLEARED: False}
        return Progress(
            line,
            is_known=True,
            began=min([line.seen.get("rollout", view.now), *(each.started for each in view.all_drains)]),
            members=list(view.members.values()),
            up_to_date=view.group.up_to_date,
            refreshes=view.group.refreshes,
            refresh_id=line.refresh_id,
            request=line.request,
            next_groups=line.next_groups,
            undo=line.undo,
            interventions=line.interventions,
            waiting=[each.id for each in self._waiters],
            to_replace=len(self._outgoing | {key for key, drain in view.drains.items() if not drain.is_empty}),
            unsettled=[key for key in self._queue.unsettled if key in line.turns or key not in view.drains],
            paused_until=first.pause_ends if (first := self._next_to_go()) else 0,
            judged=[(each.watch, each.judged) for each in self._watched],
            down=list(_workloads([each for each in self._watched if each.is_down]).values()),
            unconfirmed=sorted(unconfirmed),
            awaits_nodes=self._finding.is_waiting,
            failure=self._finding.trouble,
            diagnosis=messages.diagnosis(trial) if trial else "",
            diagnosed_since=trial.began if trial else 0,
            image_at_fault=True if self._finding.is_proof else verdicts.get(trial.stage) if trial else None,
            is_diagnosing=self._is_diagnosing(),
        )

    def _events(self, progress: Progress, effects: Collection[Effect]) -> list[Publish]:
        view, line, draft = self.view, self._line, self._draft
        about = Publish(
            view.name, "", "Rollout Stopped", "", "", progress.down, line.refresh_id, progress.image_at_fault
        )
        events = notifications.of_no_room(draft, about, self._without_room())
        if view.is_out_of_time and (line.status.trouble or self._is_paused or notifications.of_this_pause(line)):
            message = messages.of_time_running_out(view.name, line.status.trouble, self._waiters)
            return events + notifications.of_time_running_out(draft, about, message)
        pause = notifications.pause_of(line, self._next_to_go())
        if self._refresh and self._finding.trouble:
            cancel = Steer(view.name, "cancel", self._refresh.id)
            if cancel in effects and cancel not in draft.snapshot.tried:
                return events  # The event says how the cancellation went.
            failure = notifications.of_failure(draft, about, self._finding, self._refresh.status, pause)
            if failure:
                return events + failure
        return events + notifications.of_pause(draft, pause, about)

    def _without_room(self) -> list[Workload]:
        homeless = (each for each in self._watched if each.judged.status is WorkloadStatus.DOWN)
        return list(_workloads([each for each in homeless if each.has_no_room_by_request]).values())

    def _wakes(self, granted: Collection[str]) -> list[Wake]:
        view, line = self.view, self._line
        called = (
            key for key, turn in line.turns.items() if turn.phase in (Phase.GRANTED, Phase.EXEMPT, Phase.REOPENED)
        )
        asleep = [key for key in (*called, line.status.poller) if key and not view.drains[key].is_awake]
        if not asleep:
            return []
        if not granted and not self._draft.has_come(line.seen.get("woke", 0) + WAKE_AGAIN_SECONDS):
            return []
        line.seen["woke"] = view.now
        return [Wake(view.name, key) for key in asleep]

    def _wind_down(self, progress: Progress, has_effects: bool) -> None:
        """Forget what the rollout no longer needs. Once nothing is left to wait for, it has ended."""
        view, line = self.view, self._line
        builds = {each.build for each in view.members.values()}
        if line.excused:
            known = {*self._cases, NO_REPLACEMENT, *map(str, builds)}
            line.excused = [each for each in line.excused if each in known or each.startswith(ALARM)]
        if line.undo and self._draft.has_come(line.undo.until) and not view.drains:
            line.undo = None
        is_refreshing = bool(line.refresh_id) and not (self._refresh and self._refresh.status in ENDED)
        is_refreshing |= bool(line.refresh_id) and bool(progress.awaits_nodes or self._about_to_ask())
        if not (view.drains or line.refresh_id):
            line.seen.pop("rollout", None)
        is_busy = view.drains or is_refreshing or self._is_queued or line.undo or progress.unconfirmed or has_effects
        if (
            is_busy
            or line.status.trouble
            or line.paused_by
            or any(map(self._suspicion.against, builds if line.trials else ()))
        ):
            return
        refresh.follow(self._draft, "")
        line.status = replace(line.status, is_active=False)
        line.request, line.next_groups, line.interventions = None, (), []
        line.arrivals, line.root_replaced_at = {}, {}
        if not self._without_room():
            line.announced.pop(NO_ROOM, None)
        for condition in ("rollout", "trouble", "woke", NO_LAUNCH):
            line.seen.pop(condition, None)


def _workloads(watched: Sequence[Watched]) -> dict[str, Workload]:
    return {each.title: each.judged.workload for each in watched if each.judged.workload}
