"""The `extend` command: more time for a drain that has begun."""

from contextlib import suppress

from ..action.kinds import KINDS
from ..action.lease import Lease, Lost, hook_of
from ..aws import groups
from ..aws.clients import AWS_ERRORS
from ..aws.telemetry import log
from ..model.clock import span, to_text
from ..model.record import Record
from ..model.result import Outcome, Result, of_record
from ..outside.clients import Clients
from ..settings import MAX_DRAIN_TIMEOUT
from . import targets
from .events import Extend
from .targets import Refused

# The hook outlasts the deadline by this much, so that the function lets the instance go, and not a timer.
SLACK_SECONDS = 300
MOST_NOTED = 20


def extend(clients: Clients, command: Extend) -> Result:
    instance = targets.instance(clients, command)
    record = clients.table.get(instance.id)
    if record is None or (record.hooked and not hook_of(clients, record.cause, record.group, instance.id).heartbeat()):
        raise Refused(Outcome.NO_ACTION, f"No drain of {instance.id} is under way. `node-drainer status` shows them.")
    latest = record.started + _longest(clients, record)
    _check(record, command.by, latest)
    lease = Lease(clients, record)
    try:
        lease.seize()
        try:
            _check(record, command.by, latest)  # A Spot notice may have come in between.
            due = record.due + command.by
            record.overdue, record.deadline = record.overdue and due, max(record.deadline, due)
            record.extensions = [
                *record.extensions[-MOST_NOTED:],
                {"at": to_text(clients.clock.now()), "seconds": command.by, "by": command.caller or "someone"},
            ]
        finally:
            lease.write(seconds=0)
    except Lost:
        raise Refused(Outcome.FAILED, f"The drain of {instance.id} has just changed. Try again.") from None
    log.info("Extended", node=record.node, deadline=to_text(record.deadline))
    with suppress(*AWS_ERRORS):  # The next sweep would do the same.
        clients.dispatch(instance.id, instance.group, record.cause)
    left = span(record.due - clients.clock.now())
    return of_record(record, Outcome.EXTENDED, f"Its time now ends at {to_text(record.due)}, in {left}.")


def _check(record: Record, seconds: int, latest: float) -> None:
    if record.decided:
        raise Refused(Outcome.NO_ACTION, f"The drain has already ended, as {record.outcome}.")
    if KINDS[record.cause].is_spot:
        raise Refused(Outcome.NO_ACTION, "EC2 takes a Spot instance at the end of its notice, whatever we do.")
    if record.in_line:
        raise Refused(Outcome.NO_ACTION, "It is in line, and its time starts with its turn. `pause` keeps it there.")
    latest = min(latest, record.latest)
    if record.due + seconds > latest:
        most = span(latest - record.due)
        is_capped = latest == record.started + record.max_hold < record.started + MAX_DRAIN_TIMEOUT
        remedy = f"Extend by {most} at most{', or raise max_hold with a tag on its group' if is_capped else ''}."
        raise Refused(Outcome.NO_ACTION, f"The instance can be held until {to_text(latest)}. {remedy}")


def _longest(clients: Clients, record: Record) -> float:
    """Auto Scaling ends an action after 100 times the hook's timeout, however many heartbeats it gets."""
    if not record.hooked:
        return MAX_DRAIN_TIMEOUT
    hook = groups.hooks_on(clients.aws, record.group).get(clients.installation.hook)
    return float(min(record.max_hold, hook["GlobalTimeout"] - SLACK_SECONDS)) if hook else record.max_hold
