"""One look at one group, by the invocation that holds its lock. No turn counts until the look has stored it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ..aws import refreshes
from ..aws.coverage import tags_of
from ..aws.table import KEEP_SECONDS
from ..health.back import Standing
from ..kube.cluster import ClusterError, ClusterGone
from ..model import timing
from ..model.record import Record
from ..model.wire import Json, fitting
from ..model.workload import not_back
from ..outside.clients import FAILURES, Clients
from . import marks, refresh, telling
from .pacing import WORKLOAD_BYTES, Pacing
from .place import Place
from .rollout import NO_REFRESH, QUEUED, Intervention, Line, Rollout, Rollouts
from .survey import Survey

# A node that was woken gets this long to start.
WAKE_AGAIN_SECONDS = 10
MOST_NOTED = 50
RECHECK_SECONDS = 300


class Busy(Exception):
    """Another invocation is looking at the group."""


def is_on_watch(line: Line, instance_id: str, now: float) -> bool:
    """While a line moves, its first node keeps looking. Otherwise the sweep's look is enough."""
    return instance_id == next(iter(line.waiting), None) and not line.paused and now < line.moved_at + timing.STALL


class Look:
    def __init__(self, clients: Clients, rollouts: Rollouts, rollout: Rollout) -> None:
        self.rollout = rollout
        self._clients = clients
        self._rollouts = rollouts
        self._now = clients.clock.now()
        # A Node that is deleted registers again without our marks.
        self._checks_marks = self._now // RECHECK_SECONDS > rollout.line.looked_at // RECHECK_SECONDS
        rollout.line.looked_at = self._now
        self._errors: list[Exception] = []
        self._refresh: Json | None = None
        self._records: list[Record] = []
        self._stack: str | None = None
        self._is_over = False
        self._turns_before = dict(rollout.line.turns)

    def run(self, change: Callable[["Look"], None]) -> Rollout:
        """`change` is what a person asks for. No step's failure stops the others. The first is raised at the end."""
        known = {*self.rollout.line.turns, *list(self.rollout.line.waiting)[:1]}
        try:
            self._try(self._follow_refresh)
            change(self)
            self._try(self._advance)
            self._try(self._cancel)
            telling.of_pause(self._clients, self.rollout, self._stack)
            woken = self._to_wake(known)
        finally:
            self.rollout.line.locked_until = 0
            self._store()
        for record in woken:
            self._clients.dispatch(record.instance_id, record.group, record.cause)
        if self._errors:
            raise self._errors[0]
        return self.rollout

    def _try(self, step: Callable[[], None]) -> None:
        try:
            step()
        except ClusterGone:  # Then there are no nodes to judge, and none with a mark.
            self.rollout.line, self.rollout.tainted = Line(), []
            self._is_over = self.rollout.ended
        except FAILURES as error:
            if isinstance(error, ClusterError):
                self.rollout.line.blind_at = self._now
            self._errors.append(error)

    def _follow_refresh(self) -> None:
        rollout, recent = self.rollout, refreshes.recent(self._clients.aws, self.rollout.group)
        self._refresh = {}
        if rollout.refresh_id:
            gone = {"InstanceRefreshId": rollout.refresh_id, "Status": "Failed", "StatusReason": "It no longer exists."}
            self._refresh = next((each for each in recent if each["InstanceRefreshId"] == rollout.refresh_id), gone)
            refresh.follow(rollout, self._refresh)
        latest = recent[0] if recent else None
        if latest is None or latest["InstanceRefreshId"] in (rollout.refresh_id, rollout.previous_id):
            return
        if rollout.status == QUEUED or latest["Status"] not in refreshes.ENDED:
            if rollout.status != QUEUED:
                self.succeed(Rollout(rollout.group, self._now))
            self._refresh = latest
            refresh.follow(self.rollout, latest)

    def succeed(self, successor: Rollout) -> None:
        """The next rollout takes this one's place in one write, and its line, so that no drain sees a gap."""
        old = self.rollout
        good = (old.good_images or old.old_images) if old.trouble or old.line.trouble or old.image_at_fault else []
        self._archive()
        kept: Json = {"tainted": [*old.tainted, *(old.old if old.tainting_until else ())], "workloads": old.workloads}
        if good:
            kept |= {"good_build": old.last_good, "failed_builds": old.to_undo}
        self.rollout = replace(successor, revision=old.revision, line=old.line, good_images=good, **kept)

    def _advance(self) -> None:
        clients, rollout, line = self._clients, self.rollout, self.rollout.line
        has_lapsed = rollout.stopped or self._now >= rollout.queued_until
        if rollout.status == QUEUED and self._refresh is not None and has_lapsed:
            rollout.status = NO_REFRESH
        ours = (each for each in clients.table.open() if each.group == rollout.group)
        self._records = [each for each in ours if each.hooked or each.cause == "spot"]
        survey = Survey(clients, rollout.group, self._records, rollout.reborn, bool(line.suspect or line.retreating))
        self._stack = tags_of(survey.group).get("aws:cloudformation:stack-name")
        self._try(lambda: refresh.sort_instances(clients, rollout, survey, self._refresh or {}))
        pacing = Pacing(clients, rollout, survey, self._records)
        pacing.advance(self._try)
        self._judge(survey, pacing)
        over = self._has_nothing_left(survey, pacing)
        if self._checks_marks:
            marks.forget_lost(line, survey)
        if self._mark(survey, {} if over else self._wanted_marks(survey, pacing)):
            pacing.retreats.move_back(self._save_ahead)
            line.trouble = pacing.trouble
        self._is_over = over and not rollout.tainted

    def _judge(self, survey: Survey, pacing: Pacing) -> None:
        """What the moved workloads and the new nodes say about the rollout as a whole."""
        clients, rollout = self._clients, self.rollout
        down = pacing.moves.that_are(Standing.DOWN)
        homeless = {each.title: each.judged.workload for each in down if each.lacks_room_by_request}
        telling.of_no_room(clients, rollout, fitting(list(filter(None, homeless.values())), WORKLOAD_BYTES))
        if rollout.refresh_id and not rollout.trouble:
            for key, trouble in list(refresh.evidence(clients, rollout, survey, pacing)):
                self.condemn(survey[key].machine.image, trouble)
        rollout.doubted = fitting(pacing.moves.doubted(), WORKLOAD_BYTES)
        awaits_nodes = rollout.status == "Successful" and not rollout.stopped and refresh.awaited(rollout, survey)
        rollout.unproven = bool(rollout.doubted or awaits_nodes)

    def _has_nothing_left(self, survey: Survey, pacing: Pacing) -> bool:
        rollout, line = self.rollout, self.rollout.line
        leaving = rollout.refresh_id and not self._about_to_ask(survey).isdisjoint(rollout.old)
        paused = line.paused_by or (line.trouble and self._now < (line.paused_at or self._now) + timing.HOLD)
        awaited = line.retreating or (rollout.undone_by and self._now < rollout.queued_until)
        return rollout.ended and not (pacing.drains or line.turns or leaving or paused or rollout.unproven or awaited)

    def _mark(self, survey: Survey, wanted: dict[str, str]) -> bool:
        """Whether every mark is in place."""
        line, marked = self.rollout.line, False
        try:
            marked = marks.bring_up_to_date(self._clients, self.rollout, survey, wanted, self._save_ahead)
        finally:
            if line.retreat and not marked:  # No node is emptied while its pods' new nodes may still be closed.
                line.turns = {key: turn for key, turn in line.turns.items() if self._turns_before.get(key) == turn}
        return marked

    def _about_to_ask(self, survey: Survey) -> set[str]:
        begun = {each.instance_id for each in self._records if each.moved or each.decided}
        leaving = {key for key, each in survey.members.items() if each.state in ("Terminating", "Terminating:Wait")}
        return leaving - begun

    def _wanted_marks(self, survey: Survey, pacing: Pacing) -> dict[str, str]:
        rollout, line = self.rollout, self.rollout.line
        serving = [key for key, each in survey.members.items() if each.state == "InService"]
        replaced = [*line.claimed, *(key for key, turn in line.turns.items() if not turn.scale_in)]
        stands = "replaced" in line.waiting.values() or any(key in pacing.drains for key in replaced)
        outdated = set(rollout.old if rollout.goes_on else ())
        if stands or (rollout.status == NO_REFRESH and line.claimed):
            current = {survey[key].build for key in serving if key in rollout.new and not pacing.is_bad(key)}
            outdated |= {key for key in serving if current and survey[key].build not in current}
        if line.turns or line.waiting:  # An instance can be leaving well before its hook's event gets here.
            outdated |= self._about_to_ask(survey) - line.turns.keys()
        wanted = {key: marks.OUTDATED for key in outdated if key in survey.members}
        wanted |= dict.fromkeys(pacing.reserved() if stands else (), marks.RESERVED)
        # A node keeps its marks during its turn, since its drain is writing to it.
        wanted |= {key: role.partition(" ")[0] for key, role in line.marks.items() if key in pacing.drains}
        wanted |= dict.fromkeys(line.waiting, marks.IN_LINE)
        closed = marks.AVOIDED if line.retreat and line.retreat.soft else marks.CLOSED
        return wanted | {key: f"{wanted.get(key, marks.OUTDATED)} {closed}" for key in pacing.retreats.suspects()}

    def note(self, by: str, what: str) -> None:
        noted = self.rollout.interventions
        noted[:] = [*noted[-MOST_NOTED:], Intervention(at=self._now, by=by or "someone", what=what)]

    def condemn(self, image: str, trouble: str) -> None:
        rollout = self.rollout
        if rollout.refresh_id and not (rollout.trouble or rollout.rolling_back or image in rollout.good_images):
            rollout.trouble = trouble

    def _cancel(self) -> None:
        # Without its status of this moment, the call could hit a rollback.
        if self.rollout.stopped and self._refresh and self.rollout.status in refreshes.ROLLING:
            with suppress(*FAILURES):  # The cancellation matters more than its note.
                self._save_ahead()
            refreshes.cancel(self._clients.aws, self.rollout.group)
            self.rollout.status = "Cancelling"

    def _to_wake(self, known: set[str]) -> list[Record]:
        line = self.rollout.line
        again = self._now >= line.woke_at + WAKE_AGAIN_SECONDS
        asleep = [each for each in self._records if each.notes(Place).state == "waiting" and not each.held(self._now)]
        awaited = {*line.turns, *(key for key in line.waiting if is_on_watch(line, key, self._now))}
        wanted = [each for each in asleep if each.instance_id in awaited]
        due = [each for each in wanted if again or each.instance_id not in known or line.moved_at >= self._now]
        line.woke_at = self._now if due else line.woke_at
        return due

    def _save_ahead(self) -> None:
        """Without the new turns, since no node may begin one before the marks are in place."""
        line, turns = self.rollout.line, self.rollout.line.turns
        line.turns = self._turns_before
        try:
            self._save()
        finally:
            line.turns = turns

    def _save(self) -> None:
        if not self._rollouts.open.put(self.rollout.group, self.rollout):
            raise Busy

    def _store(self) -> None:
        rollout = self.rollout
        untold = (rollout.trouble and not rollout.told) or (rollout.line.told_at and not rollout.line.paused)
        if not self._is_over or self._errors or untold:
            self._save()
            return
        self._archive()
        if not self._rollouts.open.delete(rollout.group, rollout):
            raise Busy

    def _archive(self) -> None:
        rollout = self.rollout
        blame = rollout.diagnosis if rollout.image_at_fault else ""
        down = not_back(rollout.workloads) if rollout.workloads else ""
        trouble = rollout.trouble or rollout.line.trouble or blame or down
        done = replace(rollout, revision="", finished=self._now, trouble=trouble, line=Line())
        if done.is_news or done.outages or done.interventions:
            self._rollouts.done.put(self._rollouts.history_key(done), done, done.started + KEEP_SECONDS)
