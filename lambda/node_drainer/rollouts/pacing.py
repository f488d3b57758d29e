"""Putting the rule to work: gather what it needs to know of one group, and write its answer into the line."""

from collections.abc import Callable, Sequence
from functools import cached_property

from ..health.back import Standing
from ..health.fit import Needs, why_unfit
from ..model import timing
from ..model.clock import span
from ..model.record import Record
from ..model.wire import fitting
from ..model.workload import not_back
from ..outside.clients import Clients
from . import outages, rule
from .moves import Moves
from .place import Place
from .retreat import Retreats
from .rollout import Rollout, Turn
from .survey import Survey

WORKLOAD_BYTES = 40_000
# Among what a person has excused, beside the titles of workloads.
LATENESS = "lateness"


class Pacing:
    def __init__(self, clients: Clients, rollout: Rollout, survey: Survey, records: Sequence[Record]) -> None:
        self._settings = clients.installation
        self._now = clients.clock.now()
        self._rollout = rollout
        self._line = line = rollout.line
        self._survey = survey
        self.drains = {each.instance_id: each for each in records if each.cause == "termination" and not each.decided}
        # A drain can end between two looks. The history then says what it moved.
        still_open = {each.instance_id for each in records}
        ended = {key: turn.started for key, turn in line.turns.items() if key not in still_open}
        history = clients.table.history(since=min(ended.values())) if ended else ()
        missed = [each for each in history if ended.get(each.instance_id) == each.started]
        movers = [each for each in (*records, *missed) if each.notes(Place) or each.cause == "spot"]
        self.moves = Moves(clients, line, survey, movers)
        rollout.outages = outages.noted(rollout.outages, self.moves.verdicts, self._now)
        line.moved = self.moves.worth_keeping()
        self.down = [each for each in self.moves.that_are(Standing.DOWN) if not each.lacks_room_by_request]
        self.retreats = Retreats(clients, rollout, survey, self.moves, self.drains)
        self.spares: list[rule.Spare] = []
        self._down = self._late = ""

    @property
    def trouble(self) -> str:
        return f"{self._down} {self.retreats.words(bool(self._down))}".strip() or self._late

    def advance(self, attempt: Callable[[Callable[[], None]], None]) -> None:
        """A retreat goes through `attempt`, since its failure must not keep the group from being paused."""
        line, before = self._line, (set(self._line.waiting), set(self._line.turns))
        idle = not (line.waiting or line.turns or line.trouble)
        self._settle()
        attempt(lambda: self.retreats.decide(self.down))
        self._down = self._weigh_trouble()
        if self.trouble or line.paused_by:  # A turn that has not begun is taken back.
            line.turns = {key: turn for key, turn in line.turns.items() if not self._is_granted(key)}
        asking = [key for key in self.drains if self._state(key) == "waiting" and not self._is_granted(key)]
        if idle:
            line.since = min([self._now, *(each.started for each in self.drains.values())])
        if self._rollout.refresh_id and not self._rollout.ended:
            line.since = min(line.since, self._rollout.started)
        waiters = self._waiters(asking)
        ready = self._replacements(waiters)
        self._late = self._lateness(waiters, ready)
        line.trouble = self.trouble
        self._grant(waiters, ready)
        line.until = min((self.drains[key].started + rule.PAUSE_ENDS for key in line.waiting), default=0)
        if before != (set(line.waiting), set(line.turns)):
            line.moved_at = self._now

    def _state(self, instance_id: str) -> str:
        """Empty once it has nothing more to evict."""
        drain = self.drains.get(instance_id)
        return drain.notes(Place).state if drain and not drain.empty else ""

    def _is_granted(self, instance_id: str) -> bool:
        """It has a turn, and has yet to begin it."""
        turn, drain = self._line.turns.get(instance_id), self.drains.get(instance_id)
        return bool(turn and drain and drain.notes(Place).round == turn.round) and self._state(instance_id) == "waiting"

    def _settle(self) -> None:
        line = self._line
        for key, drain in self.drains.items():
            if self._state(key) == "evicting":  # It may have begun without the table.
                line.turns.setdefault(key, Turn(drain.notes(Place).round, drain.started))
        starting = {
            each.move["by"]
            for each in self.moves.that_are(Standing.STARTING)
            if not (each.judged.followed.get("back") or each.title in line.excused)
            if not (each.lacks_room_by_request and line.told_of_no_room)
        }
        # With its turn, a node would go, and a retreat would have lost its way back.
        starting |= {each.move["by"] for each in self.down if self.retreats.is_put_off(each)}
        for key in [key for key in line.turns if key not in starting]:
            if self._state(key) != "evicting" and not self._is_granted(key):
                del line.turns[key]
                if line.proven != self._survey.newest and self.moves.prove_the_newest(key, self.drains):
                    line.proven = self._survey.newest
                    if not (self.down or line.retreating):
                        line.suspect = [each for each in line.suspect if each != line.proven]

    def _weigh_trouble(self) -> str:
        line, down = self._line, {each.title: each.judged.workload for each in self.down if each.judged.workload}
        self._rollout.workloads = fitting(list(down.values()), WORKLOAD_BYTES)
        newest, retreat = self._survey.newest, line.retreat
        if not (down or line.retreating or self._rollout.undone_by):
            line.suspect = [each for each in line.suspect if each != newest]
        # A workload that has moved back is bound to fail again, for as long as the group launches that build.
        known = {*down, LATENESS, *(retreat.ways if retreat and newest in retreat.builds else ())}
        line.excused = [each for each in line.excused if each in known]
        counted = [each for each in self.down if each.title not in line.excused]
        if not counted:
            return ""
        blamed = self.moves.failing_on_other_builds(each for each in counted if not self.retreats.acquits(each))
        builds = sorted({self._survey[key].build for _, key in blamed})
        line.suspect = sorted({*line.suspect, *builds})
        line.proven = None
        blame = f" It fails on {builds[0]}, and was ready before." if builds else ""
        unexcused = [workload for name, workload in down.items() if name not in line.excused]
        return f"{not_back(unexcused).rstrip('.')}.{blame}"

    def is_bad(self, instance_id: str) -> bool:
        """Workloads failed on its build, and the group has since turned to another."""
        build = self._survey[instance_id].build
        return build in self._line.suspect and build != self._survey.newest

    def _waiters(self, asking: Sequence[str]) -> list[rule.Waiter]:
        line, survey = self._line, self._survey
        departures = line.waiting | survey.departures([key for key in asking if key not in line.waiting])
        # cluster-autoscaler also lowers a capacity to zero, but only an owner sends old nodes away with it.
        if not survey.group["DesiredCapacity"] and "scale-in" in departures.values():
            departures = dict.fromkeys(departures, "scale-in")
        line.claimed = {key: each for key, each in line.claimed.items() if survey[each].stays and not self.is_bad(each)}
        waiters = []
        for key in asking:
            drain, member = self.drains[key], survey[key]
            place = drain.notes(Place)
            cordoned, scale_in = place.is_cordoned, departures[key] == "scale-in"
            owed = not (scale_in or cordoned or key in line.claimed)
            is_cured = self.is_bad(key) and survey.newest not in line.suspect
            suspect = is_cured or (scale_in and member.build in line.suspect)
            # A node that EC2 is about to take cannot wait, just as one that has been held for too long.
            since = drain.started - timing.HOLD if departures[key] == "notice" else drain.started
            waiters.append(
                rule.Waiter(key, since, place.rank, cordoned, owed, suspect, member.zone, member.weight, drain.event_at)
            )
        waiters = rule.in_order(waiters, self._now)
        line.waiting = {each.id: departures[each.id] for each in waiters}
        return waiters

    @cached_property
    def needs(self) -> Needs | None:
        """Of all the nodes that leave, since the scheduler may send any pod to any replacement."""
        each_has = [needs for each in self.drains.values() if (needs := each.notes(Place).needs)]
        if not each_has:
            return None
        shared = [one for one in each_has[0]["tolerations"] if all(one in each["tolerations"] for each in each_has)]
        return Needs(
            taints=sorted({key for each in each_has for key in each["taints"]}),
            tolerations=shared,
            devices=sorted({name for each in each_has for name in each["devices"]}),
        )

    def _replacements(self, waiters: Sequence[rule.Waiter]) -> dict[str, str]:
        line, survey = self._line, self._survey
        staying = {key: each for key, each in survey.members.items() if each.stays and not self.is_bad(key)}
        # An older instance with no fit node is broken, and not on its way.
        earliest = line.since - self._settings.replacement_wait
        recent = [key for key, each in staying.items() if each.machine.launched >= earliest]
        unfit = {key: "it is not in service yet" for key in staying if staying[key].state != "InService"}
        if any(each.owed for each in waiters):
            found = survey.nodes_of([key for key in recent if key not in unfit])
            unfit |= {key: why for key, node in found.items() if (why := why_unfit(node, self.needs))}
        new = [key for key in recent if int(line.since) <= staying[key].machine.launched < float("inf")]
        claimed = set(line.claimed.values())
        unclaimed = [key for key in new if key not in claimed]
        self.spares = [rule.Spare(key, key not in unfit, staying[key].zone, staying[key].weight) for key in unclaimed]
        short = survey.coming - sum(each.weight for key, each in staying.items() if key not in unfit)
        # cluster-autoscaler gives up on instances that never join, and lowers the desired capacity. That is no cure.
        hopeless = self._is_late and unfit.keys() >= set(recent)
        lacks = (f"New instance {key} is not fit: {why}." for key, why in unfit.items())
        line.lacking = next(lacks, "The group has launched none.")
        return rule.replacements(waiters, self.spares, float("inf") if hopeless else short)

    @property
    def _is_late(self) -> bool:
        return 0 < self._line.lacking_since <= self._now - self._settings.replacement_wait

    def _lateness(self, waiters: Sequence[rule.Waiter], ready: dict[str, str]) -> str:
        """Adds to `ready` the nodes that are to wait for no replacement."""
        line, owed = self._line, [each.id for each in waiters if each.owed]
        lacks = bool(owed) and not any(each in ready for each in owed)
        if not lacks:
            line.excused = [each for each in line.excused if each != LATENESS]
        if not lacks or LATENESS in line.excused or not self._settings.replacement_wait:
            line.lacking, line.lacking_since = "", 0
            ready |= {each: "" for each in owed if lacks}
            return ""
        line.lacking_since = line.lacking_since or self._now
        waited = span(self._settings.replacement_wait)
        return f"No replacement is fit after {waited}. {line.lacking}" if self._is_late else ""

    def _grant(self, waiters: Sequence[rule.Waiter], ready: dict[str, str]) -> None:
        line, survey = self._line, self._survey
        size = sum(each.state == "InService" or each.state.endswith(":Wait") for each in survey.members.values())
        failing = any(pod.failing for each in self.moves.that_are(Standing.STARTING) for pod in each.judged.unsteady)
        proven = not self._settings.recovery_timeout or (line.proven == survey.newest and not failing)
        cap = rule.cap_of(self._rollout.batch or self._settings.max_draining, size)
        pace = rule.Pace(cap, proven, troubled=bool(line.trouble), paused_by_person=bool(line.paused_by))
        first_timers = {each.id for each in waiters if not each.cordoned}
        cordoned = sum(bool(self._state(key)) for key in self.drains if key not in first_timers)
        for waiter in rule.turns(waiters, ready, pace, line.turns, cordoned, self._now):
            drain = self.drains[waiter.id]
            scale_in = line.waiting.pop(waiter.id) == "scale-in"
            build = survey[waiter.id].known_build
            line.turns[waiter.id] = Turn(drain.notes(Place).round, drain.started, scale_in, build)
            if ready.get(waiter.id):
                line.claimed[waiter.id] = ready[waiter.id]

    def reserved(self) -> set[str]:
        """The replacements whose room is for pods that have yet to move."""
        claimed = self._line.claimed
        in_use = {each for key, each in claimed.items() if key in self._line.turns or not self._state(key)}
        return {*(each.id for each in self.spares), *claimed.values()} - in_use
