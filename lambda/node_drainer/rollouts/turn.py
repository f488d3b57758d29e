"""A node's side of the line: it asks for its turn before it is marked, and gives the turn up while it is blocked."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..action import rules
from ..action.lease import Lease
from ..action.run import Hold
from ..aws.partition import TableError
from ..aws.telemetry import log
from ..drain.decide import obstacle, stays
from ..drain.safeguard import Safeguard, Site
from ..kube import nodes
from ..kube.reader import Reader
from ..model import timing
from ..model.clock import persist
from ..model.host import Mover
from ..model.node import UNREACHABLE_SECONDS, Node
from ..model.record import Record
from ..model.verdict import PENDING, Reason, State, Verdict, Why
from ..model.view import Advice, Answer, View
from ..outside.clients import FAILURES, Clients
from .guard import PATIENCE_SECONDS, RolloutGuard
from .look import Busy, is_on_watch
from .marks import IN_LINE, ROLE
from .movers import has_a_way_out, movers_on, place_of
from .place import Place
from .rollout import Line
from .rule import Waiter

# Auto Scaling's quota is shared by the whole account, so the longer a line stands still, the less often we look.
MAX_POLL_SECONDS = 15
# A node gives its turn up once no pod has moved for this long, and all that are left wait for one of these.
PARK_SECONDS = 30
_OPEN_ENDED = (Reason.LET_FINISH, Reason.EVICT_LAST, Reason.RESTARTING, Reason.NAMESPACE_TERMINATING)
# Small pods leave the room to the large ones for this long at most.
FIRST_SECONDS = 60


def _ask(clients: Clients, record: Record) -> Line:
    """The line, after a look if one is due. If the node's turn has come, its place says so."""
    place = record.notes(Place)
    guard, key, now = RolloutGuard(clients), record.instance_id, clients.clock.now()

    def read() -> tuple[Line, bool]:
        rollout = guard.rollouts.open.get(record.group)
        line = rollout.line if rollout else Line()
        return line, key in line.turns and line.turns[key].round == place.round

    line, granted = read()
    poll = min(max((now - line.moved_at) / 10, 1), MAX_POLL_SECONDS)
    if not granted and (key not in line.waiting or (is_on_watch(line, key, now) and now >= line.looked_at + poll)):
        try:
            guard.look(record.group, since=record.started)
        except TableError:
            raise
        except (Busy, *FAILURES) as error:
            log.debug("The look at the line did not get through", error=repr(error))
        line, granted = read()
    if granted:
        record.scale_in = line.turns[key].scale_in
        record.hasty = record.scale_in and line.told_of_no_room
        _begin_turn(record, now)
    return line


def _begin_turn(record: Record, now: float) -> None:
    record.note(replace(record.notes(Place), state="evicting", since=now, reopened=False))


def _why(line: Line, instance_id: str) -> Why:
    if line.paused:
        return Why(Reason.ROLLOUT, "Its group is paused. `node-drainer status` says why.")
    if line.lacking and line.waiting.get(instance_id) == "replaced":
        return Why(Reason.REPLACEMENT, f"It is in line, and waits for a replacement. {line.lacking}")
    return Why(Reason.ROLLOUT, "It is in line, and waits for its turn.")


class Turnstile:
    def __init__(self, clients: Clients, lease: Lease) -> None:
        self._clients = clients
        self._lease = lease
        self._record = lease.record
        self._reader = Reader(clients.cluster, clients.clock, lease.wake)
        self._arrived = clients.clock.now()

    def __call__(self, node: Node) -> Hold | None:
        record, now = self._record, self._clients.clock.now()
        if record.cause != "termination" or not record.hooked or record.notes(Place).is_cordoned:
            return None
        reopened = record.notes(Place).reopened
        if reopened and node.has_any_mark:
            nodes.unmark(self._clients.cluster, node)
            self._lease.wake.set()
            self._reader = Reader(self._clients.cluster, self._clients.clock, self._lease.wake)
            return Hold(Why(Reason.ROLLOUT, "It is open again, so that pods can move back."), stays=True)
        # An earlier release cordoned a node before it made it wait.
        waits = any(pod["reason"] in (Reason.ROLLOUT, Reason.REPLACEMENT) for pod in record.pods)
        was_in_line = waits or reopened or node.annotations.get(ROLE) == IN_LINE
        # The pods of a node that is not Ready get no traffic, but a blip must not get a node past a pause.
        dead = node.ready != "True" and (not was_in_line or now >= node.ready_since + UNREACHABLE_SECONDS)
        hold = None
        if not (
            dead
            or (node.draining and not waits)
            or now >= Waiter("", record.started, event_at=record.event_at).line_ends
        ) and (was_in_line or self._is_guarded()):
            movers = self._reader.once("movers", partial(movers_on, self._clients, record, node), MAX_POLL_SECONDS)
            hold = self._hold(node, movers, was_in_line) if movers or reopened else None
        if hold is None and record.notes(Place):
            _begin_turn(record, now)
        return hold

    def _is_guarded(self) -> bool:
        with suppress(TableError):
            return self._clients.installation.guard_rollouts or self._stored_line() is not None
        return False

    def _stored_line(self) -> Line | None:
        rollout = RolloutGuard(self._clients).rollouts.open.get(self._record.group)
        return rollout.line if rollout else None

    def _hold(self, node: Node, movers: Sequence[Mover], was_in_line: bool) -> Hold | None:
        clients, record, pods = self._clients, self._record, [each.pod for each in movers]
        unreadable = Hold(Why(Reason.ROLLOUT, "It is in line, and the state of its group cannot be read."), pods)
        try:
            if not self._lease.stored:  # The next sweep's invocation may be able to store it, and so join the line.
                line = self._stored_line()
                return unreadable if was_in_line or (line and (line.waiting or line.turns or line.paused)) else None
            if not record.notes(Place):
                record.node = node.name
                record.note(place_of(node, movers))
                # It joins late, as after an outage. Even if its turn comes at once, that time was spent in line.
                if clients.clock.now() >= record.started + timing.LEASE:
                    rules.stay_in_line(record)
                self._lease.save()
            line = persist(
                clients.clock, 0 if was_in_line else PATIENCE_SECONDS, (TableError,), partial(_ask, clients, record)
            )
        except TableError:
            return unreadable if was_in_line else None
        key, now = record.instance_id, clients.clock.now()
        if not (movers or line.retreating):
            return None
        if not line.retreating and (
            record.scale_in
            or (line.waiting.get(key) == "scale-in" and not line.paused_by and "replaced" not in line.waiting.values())
        ):
            ask = partial(has_a_way_out, clients, node, movers, {*line.waiting, *line.turns})
            if not self._reader.once("way out", ask, MAX_POLL_SECONDS):
                record.scale_in = record.hasty = record.nowhere = True
                return None
        if record.notes(Place).state == "evicting":
            return None
        seen = key in line.waiting
        awake = is_on_watch(line, key, now) if seen else now < self._arrived + 4 * MAX_POLL_SECONDS
        return Hold(_why(line, key), pods, stays=awake, rests=seen and not awake)


class TurnKeeper(Safeguard):
    name = "the turn of the node"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._line = Line()
        self._has_passed_on = False

    def advise(self, view: View) -> Mapping[str, Advice]:
        place = self.site.record.notes(Place)
        if not place:
            return {}
        leaving = [pod for pod in view.pods if not stays(pod, view)]
        if place.state != "evicting":
            # A pod that seems blocked gets only dry runs, in case it is not.
            why = _why(self._line, self.site.record.instance_id)
            return {
                pod.uid: Advice(rehearse=why)
                if obstacle(pod, view)
                else Advice(wait=why, keeps=bool(view.guarding(pod)))
                for pod in leaving
            }
        first = [pod for pod in leaving if pod.short_uid in place.first and not view.advice_for(pod).wait]
        first = [pod for pod in first if (held := obstacle(pod, view)) is None or held.reason is Reason.BUDGET]
        if not first or view.now >= place.since + FIRST_SECONDS:
            return {}
        advice = Advice(wait=Why(Reason.ROLLOUT, f"It goes after {first[0]}, which has fewer places to go."))
        return {pod.uid: advice for pod in leaving if not pod.claims}

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        site, record, place = self.site, self.site.record, self.site.record.notes(Place)
        if not place or view.rushed:
            return
        pending = [each for each in verdicts if each.state in PENDING]
        still = record.still_for(view.now) >= PARK_SECONDS and view.now >= place.since + PARK_SECONDS
        if record.scale_in and pending and still:  # Other nodes come and go while a drain is blocked.
            record.nowhere = not site.reader.once("way out", self._has_a_way_out, 60)
        if place.state == "evicting" and pending and still and all(map(_may_wait_for_long, pending)):
            record.note(replace(place, state="parked"))
            self._has_passed_on = False
        elif place.state == "parked" and any(
            each.reason is Reason.ROLLOUT
            or (
                each.state is State.BLOCKED
                and view.answer_for(each.pod) is Answer.REHEARSED
                and each.reason is Reason.BUDGET
            )
            for each in pending
        ):
            record.note(replace(place, state="waiting", round=place.round + 1))
            record.moved = view.now
            self._has_passed_on = False
            site.save()
        with suppress(Busy, *FAILURES):  # The next pass tries again.
            self._use_the_line(view)

    def _has_a_way_out(self) -> bool:
        site = self.site
        movers = movers_on(site.clients, site.record, site.node)
        return not movers or has_a_way_out(site.clients, site.node, movers, ())

    def _use_the_line(self, view: View) -> None:
        site, record = self.site, self.site.record
        # A drain that ends at once leaves this to the end of its action.
        lingers = record.emptied and view.now >= record.emptied + 0.5 and not record.workloads
        if record.notes(Place).state == "waiting" and not record.empty:
            self._line = site.reader.once("line", partial(_ask, site.clients, record), 1)
            if record.notes(Place).state != "waiting":
                record.moved = view.now
                site.save()
        elif (lingers or record.notes(Place).state == "parked") and not self._has_passed_on:
            site.save()
            RolloutGuard(site.clients).look(record.group)
            self._has_passed_on = True


def _may_wait_for_long(verdict: Verdict) -> bool:
    """Those that a webhook refuses keep the turn: only a real eviction shows when they may go."""
    blocked = verdict.state is State.BLOCKED and verdict.reason not in (Reason.WEBHOOK, Reason.FORBIDDEN)
    return blocked or verdict.reason in _OPEN_ENDED
