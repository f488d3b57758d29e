"""Holding an action: the claim on its record, and the heartbeats on its hook.

The lease only saves duplicate work. Every step is safe to repeat, so work goes on without the table.
"""

import uuid
from dataclasses import replace

from . import ending, groups
from .aws import AWS_ERRORS
from .cluster import Json
from .record import Record, TableError
from .report import log
from .results import Outcome, of_record
from .runtime import Runtime

# With a sweep each minute, work resumes within 90 s of a kill. That leaves room for a sweep that is late.
LEASE_SECONDS = 30
RENEW_SECONDS = 10
# Changes are saved sooner, so that people can follow them.
SAVE_SECONDS = 2
HEARTBEAT_SECONDS = 30


class Lost(Exception):
    """The work is no longer this invocation's. `answer` is what the handler should say."""

    def __init__(self, answer: Json) -> None:
        self.answer = answer


def merge(stored: Record, wanted: Record) -> Record:
    """What one action's record becomes when more news of it arrives. Its deadline can only come closer."""
    if wanted.cause == "manual":
        return stored
    spot = wanted.cause == "spot"
    return replace(
        stored,
        cause="spot" if spot else stored.cause,
        hooked=stored.hooked or wanted.hooked,
        deadline=min(stored.deadline, wanted.deadline) if spot else stored.deadline,
    )


class Lease:
    def __init__(self, runtime: Runtime, record: Record, token: str | None = None, resume_only: bool = False) -> None:
        """Claims the record, or raises Lost. With `resume_only`, a record that is gone stays gone."""
        self.record, self.stored = record, False
        # Set by whoever changes the record in a way that people should see soon.
        self.changed = False
        self._runtime, self._token, self._resume_only = runtime, token, resume_only
        self._holder = uuid.uuid4().hex
        self._beaten = self._saved = runtime.clock.now()
        self._table_works = True
        self._save()

    def _claim(self) -> None:
        table, now = self._runtime.table, self._runtime.clock.now()
        while True:
            stored, record = table.get(self.record.key), self.record
            if stored is None and self._resume_only:
                raise Lost(of_record(record, Outcome.NO_ACTION, "The drain has ended."))
            if stored and self._outlived(stored):
                ending.close(self._runtime, stored, Outcome.NO_ACTION, "A later action took its place.", strict=True)
                continue
            if stored:
                record = merge(stored, record)
                # News takes the lease from its holder, so that a Spot notice is acted on at once.
                if record == stored and stored.held(now) and stored.holder != self._holder:
                    raise Lost(of_record(stored, Outcome.IN_PROGRESS, "Another invocation is working on it."))
            record = replace(record, holder=self._holder, lease_until=now + LEASE_SECONDS)
            if table.replace(stored, record):
                self.record, self.stored = record, True
                return

    def _outlived(self, stored: Record) -> bool:
        """Whether the stored record is of an earlier action than ours."""
        wanted = self.record
        if stored.cause == "manual":
            return wanted.cause != "manual"
        if not (stored.hooked and wanted.hooked and stored.precedes(wanted.started)):
            return False
        try:  # An event's time may have been typed by a person, so the group has the last word.
            started = groups.action_start(self._runtime.aws, wanted.group, wanted.instance_id)
        except AWS_ERRORS:
            started = None
        # Without it, only an event with a token knows a start. Any other has merely guessed one.
        return stored.precedes(started) if started else self._token is not None

    def _save(self, seconds: float = LEASE_SECONDS) -> None:
        self._saved = self._runtime.clock.now()
        try:
            if not self.stored:
                self._claim()
            if self.record.lease_until < self._saved + seconds or not seconds:
                self.record.lease_until = self._saved + seconds
                if not self._runtime.table.save(self.record):
                    raise Lost(of_record(self.record, Outcome.IN_PROGRESS, "It was taken over or ended elsewhere."))
            self._table_works = True
        except TableError as error:
            self._table_works = False
            log.warning("Going on without the table", error=str(error))

    def keep(self, at_once: bool = False) -> None:
        """Heartbeat and save when it is time. Raises Lost."""
        now = self._runtime.clock.now()
        if self.record.hooked and (at_once or now - self._beaten >= HEARTBEAT_SECONDS):
            self._beaten = now
            self._heartbeat()
        if at_once or now - self._saved >= (SAVE_SECONDS if self.changed and self._table_works else RENEW_SECONDS):
            self.changed = False
            self._save()

    def say(self, message: str) -> None:
        """Put what the work waits for into the record, and into the log if it is news."""
        if message != self.record.message:
            self.record.message, self.changed = message, True
            if message:
                log.info(message)

    def _heartbeat(self) -> None:
        try:
            if self._runtime.hook(self.record, self._token).heartbeat(sure=True):
                return
        except AWS_ERRORS as error:  # The hook's timeout leaves room for many more tries.
            log.warning("A heartbeat failed", error=str(error))
            return
        message = "Someone else ended the lifecycle action."
        raise Lost(ending.close(self._runtime, self.record, Outcome.NO_ACTION, message))

    def hand_over(self) -> Json:
        """Leave the rest to the next sweep."""
        self._save(0)
        return of_record(self.record, Outcome.IN_PROGRESS, self.record.message or "The next sweep carries on.")

    def finish(self, outcome: Outcome, message: str, patience: float = 60) -> Json:
        try:
            return ending.finish(self._runtime, self.record, outcome, message, self._token, patience)
        except AWS_ERRORS as error:
            self.record.message = f"Auto Scaling has not yet taken the result: {error}"
            return self.hand_over()
