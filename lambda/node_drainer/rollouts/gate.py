"""A drain's side of the line before its node is marked: it waits until the line says that its turn has come."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..action import rules
from ..action.lease import Lease
from ..action.run import Hold
from ..aws import groups
from ..aws.clients import AWS_ERRORS
from ..aws.coverage import managed_node_group
from ..aws.partition import TableError
from ..aws.telemetry import log
from ..kube import nodes
from ..kube.reader import Reader
from ..model import timing
from ..model.node import Node
from ..model.pod import Pod
from ..model.record import Record
from ..model.verdict import Reason, Why
from ..outside.clients import Clients
from .decide.node import (
    MAX_POLL_SECONDS,
    UNREADABLE,
    may_begin,
    pass_is_due_after,
    turn_of,
    waits_for_the_table,
    why_it_waits,
)
from .decide.view import line_ends
from .marks import IN_LINE, ROLE
from .needs import contents_of, described
from .queue_state import DrainActivity, QueueState
from .reconcile import Busy, Reconciler, reconciler_of
from .stored import NO_LAUNCH, NO_ROOM, Departure, Line, Status

# A node that no pass has seen keeps asking for one for this long, and then leaves that to the sweep.
UNSEEN_SECONDS = 60
MANAGED_LABEL = "eks.amazonaws.com/nodegroup"


class Asker:
    """Asks the line on behalf of one drain, and asks for a pass when that is due."""

    def __init__(self, reconciler: Reconciler, record: Record) -> None:
        self._clock = reconciler.clock
        self._reconciler = reconciler
        self._record = record
        # When the drain last stored something that no pass has seen yet.
        self.changed_at: float | None = None

    def has_changed(self) -> None:
        self.changed_at = self._clock.now()

    def line(self) -> Line | None:
        """Raises TableError."""
        return self._reconciler.store.line(self._record.group)

    def ask_for_a_pass(self, after: float = 0, patience: float = 0) -> bool:
        """Whether a pass has been completed that began after that, and after the drain's last change."""
        try:
            self._reconciler.reconcile(max(after, self.changed_at or 0), patience, by_a_drain=True)
        except Busy:
            return False
        except TableError:
            raise
        except Exception:  # The line stands, and the sweep raises the alarm.
            log.exception("A pass over the lines crashed")
            return False
        self.changed_at = None
        return True

    def ask_for_turn(self) -> Status:
        """If the turn has come, the record then says so. Raises TableError."""
        record, queue = self._record, self._record.notes(QueueState)
        line = self.line()
        if not may_begin(turn_of(line, record.instance_id, record.started, queue)):
            status = line.status if line else Status(poller=record.instance_id)
            self.ask_for_a_pass(pass_is_due_after(status, record.instance_id, self._clock.now()))
            line = self.line()
        if line and may_begin(turn_of(line, record.instance_id, record.started, queue)):
            self.learn_from(line)
            begin_turn(record, self._clock.now())
        return line.status if line else Status()

    def learn_from(self, line: Line) -> None:
        """Whether more room, or another node, is going to come for the pods."""
        record = self._record
        if turn := turn_of(line, record.instance_id, record.started, record.notes(QueueState)):
            record.nowhere = turn.departure is Departure.LAST_NODE
            record.teardown = record.nowhere and line.status.is_torn_down
            # Room comes only once this instance has gone, so waiting for it would never end.
            makes_room = NO_LAUNCH in line.seen
            record.scale_in = record.nowhere or makes_room or turn.departure is Departure.SCALE_IN
            record.hasty = record.nowhere or makes_room or (record.scale_in and NO_ROOM in line.announced)


def begin_turn(record: Record, now: float) -> None:
    record.note(replace(record.notes(QueueState), state=DrainActivity.EVICTING, since=now, reopened=False))


class TurnGate:
    def __init__(self, clients: Clients, lease: Lease) -> None:
        self._clients = clients
        self._lease = lease
        self._record = lease.record
        self._asker = Asker(reconciler_of(clients), lease.record)
        self._reader = Reader(clients.cluster, clients.clock, lease.wake)

    def __call__(self, node: Node) -> Hold | None:
        record, queue = self._record, self._record.notes(QueueState)
        if record.cause != "termination" or not record.hooked or queue.is_cordoned:
            return None
        if queue.reopened and node.has_any_mark:
            return self._open_again(node)
        hold = self._hold(node)
        if hold is None and record.notes(QueueState):
            begin_turn(record, self._clients.clock.now())
        return hold

    def may_hold_unseen(self) -> bool:
        return not self._lease.stored and not self._record.node and self._record.cause == "termination"

    def _open_again(self, node: Node) -> Hold:
        nodes.unmark(self._clients.cluster, node)
        self._asker.has_changed()
        self._lease.wake.set()
        self._reader = Reader(self._clients.cluster, self._clients.clock, self._lease.wake)
        return Hold(Why(Reason.ROLLOUT, "It is open again, so that pods can move back."), stays=True)

    def _hold(self, node: Node) -> Hold | None:
        clients, record, now = self._clients, self._record, self._clients.clock.now()
        queue = record.notes(QueueState)
        # Version 0.2.0 cordoned a node before it made it wait.
        waits = any(pod["reason"] in (Reason.ROLLOUT, Reason.REPLACEMENT) for pod in record.pods)
        was_in_line = bool(queue) or node.annotations.get(ROLE) == IN_LINE
        # The pods of a node that is not Ready get no traffic. Once it is in line, the reconciler judges that.
        is_dead = node.ready != "True" and not was_in_line
        if is_dead or (node.draining and not waits) or (not was_in_line and self._is_managed(node)):
            return None
        if now >= line_ends(record.started, record.event_at, record.max_hold):
            rules.stay_in_line(record)  # Without its record, nothing else would say that its time starts only now.
            return None
        contents = self._reader.once("pods", partial(contents_of, clients, record, node), MAX_POLL_SECONDS)
        if not (contents.evictable_pods or queue.reopened):
            return None
        pods = [each.pod for each in contents.evictable_pods]
        settings = clients.installation.overridden(record.overrides)
        try:
            # If the group's tags could not be read, one of them may ask for turns.
            is_guarded = settings.guard_rollouts or record.overrides is None
            if not (was_in_line or is_guarded or self._has_a_line()):
                return None
            self._join(node, described(queue, node, contents))
            return self._wait(pods)
        except TableError as error:
            log.warning("Cannot ask for the node's turn", error=str(error))
            rules.stay_in_line(record)
            was_in_line |= self._is_paused()
            if waits_for_the_table(was_in_line, record.started, settings.drain_timeout, now):
                return Hold(UNREADABLE, pods, stays=now < record.started + UNSEEN_SECONDS)
            return None

    def _is_managed(self, node: Node) -> bool:
        """The label alone may have been copied to a self-managed group, so the group's tag confirms it."""
        if MANAGED_LABEL not in node.labels:
            return False
        with suppress(*AWS_ERRORS):
            return any(map(managed_node_group, groups.describe(self._clients.aws, [self._record.group])))
        return False

    def _has_a_line(self) -> bool:
        line = self._asker.line()
        return (line is not None and line.status.is_active) or self._is_frozen()

    def _is_frozen(self) -> bool:
        return reconciler_of(self._clients).store.is_frozen(self._record.group, self._clients.clock.now())

    def _is_paused(self) -> bool:
        """A table that takes no writes may still be read."""
        with suppress(TableError):
            line = self._asker.line()
            return (line is not None and bool(line.paused_by or line.status.paused)) or self._is_frozen()
        return False

    def _join(self, node: Node, queue: QueueState) -> None:
        """Store the node's place in line, if that is news. Raises TableError."""
        record, lease, before = self._record, self._lease, self._record.notes(QueueState)
        # The table may have failed only for a moment. If it has a record already, the next sweep goes by that.
        if not (lease.stored or lease.take(None, record)):
            raise TableError(f"the record of {record.key} cannot be claimed")
        if before and queue == before:
            return
        record.node = node.name
        record.note(replace(queue, state=DrainActivity.WAITING))
        # It joins late, as after an outage. Even if its turn comes at once, that time was spent in line.
        # Without its event, all we know is when its scaling activity began, which is before the hook opens.
        if self._clients.clock.now() >= record.started + timing.LEASE or lease.hook.token is None:
            rules.stay_in_line(record)
        try:
            lease.write()
        except TableError:
            record.note(before)
            raise
        if not before or before.pod_needs is None:
            self._asker.has_changed()

    def _wait(self, pods: Sequence[Pod]) -> Hold | None:
        status = self._asker.ask_for_turn()
        if self._record.notes(QueueState).state is DrainActivity.EVICTING:
            return None
        changed_at, is_poller = self._asker.changed_at, status.poller == self._record.instance_id
        if changed_at is not None:
            return Hold(why_it_waits(status), pods, stays=self._clients.clock.now() < changed_at + UNSEEN_SECONDS)
        return Hold(why_it_waits(status), pods, stays=is_poller, rests=not is_poller)
