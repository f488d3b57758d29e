"""Holding an action: the claim on its record, and the heartbeats on its hook.

A lease saves duplicate work, and lets only one invocation settle the outcome. Every other step is safe to
repeat, so work goes on without the table.
"""

import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from threading import Event, RLock

from ..aws import groups
from ..aws.clients import AWS_ERRORS
from ..aws.partition import TableError
from ..aws.telemetry import log
from ..model import timing
from ..model.record import Cause, Record
from ..model.result import Outcome, Result, of_record
from ..outside.clients import Clients
from .kinds import KINDS

# In real time, between two looks at the clock.
TICK_SECONDS = 0.1
# Each failed attempt means that another invocation wrote in between.
ATTEMPTS = 5


class Lost(Exception):
    """The work is not this invocation's. `answer` is what the handler should say."""

    def __init__(self, record: Record, message: str) -> None:
        self.answer = of_record(record, Outcome.IN_PROGRESS, message)


def hook_of(clients: Clients, cause: Cause, group: str, instance_id: str, token: str | None = None) -> groups.Hook:
    name, former = (each + KINDS[cause].hook_suffix for each in clients.installation.hooks)
    return groups.Hook(clients.aws, name, group, instance_id, token, former)


class Lease:
    def __init__(self, clients: Clients, record: Record, token: str | None = None) -> None:
        self.clients = clients
        self.record = record
        self.hook = hook_of(clients, record.cause, record.group, record.instance_id, token)
        # The table has the record, with us as its holder.
        self.stored = False
        # Set when nothing more may be written or sent for this action, and so that the runner hears of it.
        self.ended = Event()
        self.wake = Event()
        # Why it ended, if that was not our choice.
        self.lost: Lost | None = None
        self.hook_closed = False
        self.holder = uuid.uuid4().hex
        self._lock = RLock()
        self._beaten = self._saved = clients.clock.now()
        self._last_saved = record

    def take(self, stored: Record | None, record: Record) -> bool:
        """Store `record` as ours, unless `stored` has changed since it was read."""
        until = self.clients.clock.now() + timing.LEASE
        record = replace(record, holder=self.holder, lease_until=until, handed_over=False)
        if self.clients.table.replace(stored, record):
            vars(self.record).update(vars(record))
            self._last_saved = record
            self.stored = True
        return self.stored

    def seize(self) -> None:
        """Take the record from whoever holds it. Raises Lost if it has ended, or been given more time."""
        seen = replace(self.record)
        current: Record | None = seen
        for _ in range(ATTEMPTS):
            if current is None or current.started != seen.started or current.deadline > seen.deadline:
                break
            if self.take(current, current):
                return
            current = self.clients.table.get(seen.key)
        raise Lost(seen, "It was taken over or ended elsewhere.")

    def write(self, seconds: float = timing.LEASE) -> None:
        """Store the record, and hold it for that long. Raises Lost or TableError."""
        with self._lock:
            self._saved = self.clients.clock.now()
            self.record.lease_until = self._saved + seconds
            self.record.handed_over = not seconds
            self._last_saved = replace(self.record)
            if self.stored and not self.clients.table.save(self._last_saved):
                raise Lost(self.record, "It was taken over or ended elsewhere.")

    def save(self, seconds: float = timing.LEASE) -> bool:
        """The same, but it only says whether the work is still ours."""
        try:
            self.write(seconds)
        except TableError as error:
            log.warning("Going on without the table", error=str(error))
        except Lost as lost:
            self.lost = lost
            self._end()
        return not self.ended.is_set()

    def heartbeat(self) -> None:
        self._beaten = self.clients.clock.now()
        try:
            if self.record.hooked and not self.hook.heartbeat(sure=True):
                self.hook_closed = True
                self._end()
        except AWS_ERRORS as error:  # The hook's timeout leaves room for many more tries.
            log.warning("A heartbeat failed", error=str(error))

    def _end(self) -> None:
        self.ended.set()
        self.wake.set()

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Renew and heartbeat from a thread, so that neither depends on how long a pass takes."""
        with ThreadPoolExecutor(1) as pool:
            keeper = pool.submit(self._keep)
            try:
                yield
            finally:
                self.ended.set()
        keeper.result()

    def _keep(self) -> None:
        while not self.ended.wait(TICK_SECONDS):
            now = self.clients.clock.now()
            if now - self._saved >= (timing.RENEW if self.record == self._last_saved else timing.SAVE):
                self.save()
            if now - self._beaten >= timing.HEARTBEAT:
                self.heartbeat()

    def say(self, message: str) -> None:
        """Put what the work waits for into the record, and into the log if it is news."""
        if message and message != self.record.message:
            log.info(message)
        self.record.message = message

    def hand_over(self) -> Result:
        """Leave the rest to the next sweep."""
        self.save(seconds=0)
        message = self.record.message or "The next sweep carries on."
        return self.lost.answer if self.lost else of_record(self.record, Outcome.IN_PROGRESS, message)
