"""A node's side of the line: it asks for its turn before it is marked."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..action import rules
from ..action.lease import Lease
from ..action.run import Hold
from ..aws.partition import TableError
from ..aws.telemetry import log
from ..kube import nodes
from ..kube.reader import Reader
from ..model import timing
from ..model.clock import persist
from ..model.host import Mover
from ..model.node import UNREACHABLE_SECONDS, Node
from ..model.record import Record
from ..model.verdict import Reason, Why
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
UNREADABLE = Why(Reason.ROLLOUT, "It is in line, and the state of its group cannot be read.")


def ask_for_turn(clients: Clients, record: Record) -> Line:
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


def why_it_waits(line: Line, instance_id: str) -> Why:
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
        record, place = self._record, self._record.notes(Place)
        if record.cause != "termination" or not record.hooked or place.is_cordoned:
            return None
        if place.reopened and node.has_any_mark:
            return self._open_again(node)
        hold = self._hold(node)
        if hold is None and record.notes(Place):
            _begin_turn(record, self._clients.clock.now())
        return hold

    def may_hold_unseen(self) -> bool:
        is_unknown = not self._lease.stored and not self._record.node
        return is_unknown and self._record.cause == "termination" and self._clients.installation.guard_rollouts

    def _open_again(self, node: Node) -> Hold:
        nodes.unmark(self._clients.cluster, node)
        self._lease.wake.set()
        self._reader = Reader(self._clients.cluster, self._clients.clock, self._lease.wake)
        return Hold(Why(Reason.ROLLOUT, "It is open again, so that pods can move back."), stays=True)

    def _hold(self, node: Node) -> Hold | None:
        clients, record, now = self._clients, self._record, self._clients.clock.now()
        reopened = record.notes(Place).reopened
        # An earlier release cordoned a node before it made it wait.
        waits = any(pod["reason"] in (Reason.ROLLOUT, Reason.REPLACEMENT) for pod in record.pods)
        was_in_line = waits or reopened or node.annotations.get(ROLE) == IN_LINE
        # The pods of a node that is not Ready get no traffic, but a blip must not get a node past a pause.
        is_dead = node.ready != "True" and (not was_in_line or now >= node.ready_since + UNREACHABLE_SECONDS)
        has_begun = node.draining and not waits
        is_out_of_time = now >= Waiter("", record.started, event_at=record.event_at).line_ends
        if is_dead or has_begun or is_out_of_time:
            return None
        if not (was_in_line or clients.installation.guard_rollouts or self._stored_line()):
            return None
        movers = self._reader.once("movers", partial(movers_on, clients, record, node), MAX_POLL_SECONDS)
        if not (movers or reopened):
            return None
        try:
            return self._in_line(node, movers, patience=0 if was_in_line else PATIENCE_SECONDS)
        except TableError:
            return Hold(UNREADABLE, [each.pod for each in movers]) if was_in_line or self._line_stands() else None

    def _line_stands(self) -> bool:
        line = self._stored_line()
        return line is not None and bool(line.waiting or line.turns or line.paused)

    def _stored_line(self) -> Line | None:
        with suppress(TableError):
            rollout = RolloutGuard(self._clients).rollouts.open.get(self._record.group)
            return rollout.line if rollout else None
        return None

    def _in_line(self, node: Node, movers: Sequence[Mover], patience: float) -> Hold | None:
        """Raises TableError."""
        clients, record, pods = self._clients, self._record, [each.pod for each in movers]
        # The table may have failed only for a moment. If it has a record already, the next sweep goes by that.
        if not (self._lease.stored or self._lease.take(None, record)):
            return Hold(UNREADABLE, pods)
        if not record.notes(Place):
            self._join(node, movers)
        line = persist(clients.clock, patience, (TableError,), partial(ask_for_turn, clients, record))
        if not line.retreating and not movers:
            return None
        if not line.retreating and self._has_nowhere_to_go(node, movers, line):
            record.scale_in = record.hasty = record.nowhere = True
            return None
        if record.notes(Place).state == "evicting":
            return None
        key, now = record.instance_id, clients.clock.now()
        seen = key in line.waiting
        awake = is_on_watch(line, key, now) if seen else now < self._arrived + 4 * MAX_POLL_SECONDS
        return Hold(why_it_waits(line, key), pods, stays=awake, rests=seen and not awake)

    def _join(self, node: Node, movers: Sequence[Mover]) -> None:
        record = self._record
        record.node = node.name
        record.note(place_of(node, movers))
        # It joins late, as after an outage. Even if its turn comes at once, that time was spent in line.
        # Without its event, all we know is when its scaling activity began, which is before the hook opens.
        if self._clients.clock.now() >= record.started + timing.LEASE or self._lease.hook.token is None:
            rules.stay_in_line(record)
        self._lease.save()

    def _has_nowhere_to_go(self, node: Node, movers: Sequence[Mover], line: Line) -> bool:
        """In a scale-in, a line is no use to pods that no node outside it could take."""
        is_plain_scale_in = "replaced" not in line.waiting.values() and not line.paused_by
        waits_for_one = is_plain_scale_in and line.waiting.get(self._record.instance_id) == "scale-in"
        ask = partial(has_a_way_out, self._clients, node, movers, {*line.waiting, *line.turns})
        return (self._record.scale_in or waits_for_one) and not self._reader.once("way out", ask, MAX_POLL_SECONDS)
