"""The end of an action: store its outcome, let the instance go, tell people, and close the record.

In that order, whoever finds the record after a kill at any step can do the rest, and says the same.
"""

from contextlib import suppress
from dataclasses import replace

from ..aws import groups
from ..aws.clients import AWS_ERRORS
from ..aws.partition import TableError
from ..aws.telemetry import log
from ..model import timing
from ..model.clock import persist
from ..model.record import Record
from ..model.result import Ending, Outcome, Result, of_record
from ..outside import announce
from ..outside.clients import Clients
from . import rules
from .kinds import KINDS
from .lease import Lease


def finish(lease: Lease, ending: Ending | None, patience: float = 0, tell: bool = True) -> Result:
    """An outcome that is stored already wins over `ending`. Raises Lost."""
    clock, record = lease.clients.clock, lease.record
    if not lease.stored:
        _catch_up(lease)
    kept = lease.stored
    if ending and not record.decided:
        record.outcome = ending.outcome
        record.message = ending.message
        try:  # The table is worth a short wait, but never one past the deadline.
            persist(clock, min(patience, record.deadline - clock.now()), (TableError,), lease.write)
        except TableError as error:
            log.warning("Ending without the table", error=str(error))
            kept = False
    if record.hooked and not lease.hook_closed:
        result = "ABANDON" if _abandons(lease.clients, record) else "CONTINUE"
        try:
            if persist(clock, patience, AWS_ERRORS, lambda: lease.hook.complete(result)):
                record.lifecycle_result = result
        except AWS_ERRORS as error:
            lease.save(seconds=0)
            message = f"Auto Scaling has not yet taken the result, so the next sweep tries again: {error}"
            return of_record(record, Outcome.IN_PROGRESS, message)
    if kept:
        announce.decided(lease.clients, record)
    # Without the table, only whoever completed the hook knows how it ended. Another invocation may have.
    if kept or record.lifecycle_result or not record.hooked:
        _close(lease, tell, kept)
    return of_record(record, record.outcome, record.message)


def _catch_up(lease: Lease) -> None:
    """The table was down when the work began. If it is back, its record of this action must get the outcome."""
    record = lease.record
    with suppress(TableError):
        stored = lease.clients.table.get(record.key)
        if stored and rules.claim(stored, record, float("inf")) is rules.Claim.MERGE:
            lease.take(stored, stored if stored.decided else replace(record, started=stored.started))


def _abandons(clients: Clients, record: Record) -> bool:
    if record.outcome == Outcome.TIMED_OUT:
        return clients.installation.overridden(record.overrides).on_timeout == "abandon" or record.retains
    return record.outcome == Outcome.REJECTED


def _close(lease: Lease, tell: bool, kept: bool) -> None:
    clients, record = lease.clients, lease.record
    record.finished = clients.clock.now()
    told = False
    with suppress(TableError):
        told = clients.table.is_archived(record)
    if tell and not told:
        announce.ended(clients, record)
    try:
        if not kept:  # A record without the outcome would only lead the sweep to another one.
            clients.table.remove(record)
        clients.table.archive(record)
        if kept:
            clients.table.remove(record)
    except TableError as error:
        log.warning("Could not close the record; the sweep will", error=str(error))


def close(clients: Clients, record: Record, message: str = "The lifecycle action has ended.") -> Result:
    """Close the record of an action that is over, and leave the hook alone. Raises Lost or TableError."""
    ending = in_hindsight(clients, record, message)
    # An invocation that could not reach the table may have ended it, and told the truth. Do not contradict that.
    unsure = record.hooked and not record.decided and not (record.handed_over and record.is_recent(clients.clock.now()))
    lease = Lease(clients, record)
    lease.seize()
    lease.hook_closed = True
    return finish(lease, ending, tell=not unsure or ending.outcome is not Outcome.NO_ACTION)


def in_hindsight(clients: Clients, record: Record, otherwise: str) -> Ending:
    ended: float | None = clients.clock.now()
    if record.hooked and not record.decided and record.remaining and KINDS[record.cause].drains:
        with suppress(*AWS_ERRORS):
            found = groups.describe(clients.aws, [record.group])
            if all(each.get("Status") == "Delete in progress" for each in found):
                return rules.with_its_group(record)
    if record.hooked and not record.decided and clients.clock.now() >= record.deadline - timing.SKEW:
        ended = None
        with suppress(*AWS_ERRORS):
            ended = groups.action_end(clients.aws, record.group, record.instance_id, record.deadline)
    return rules.in_hindsight(record, ended, otherwise)
