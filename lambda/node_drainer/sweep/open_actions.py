"""What a sweep does for each open action: leave it, close it, end it, or hand it to a new invocation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from ..action import rules, start
from ..action.finish import close
from ..action.kinds import KINDS
from ..action.lease import Lease, Lost
from ..action.rules import SweepStep
from ..action.run import Wiring, enforce
from ..aws import groups
from ..aws.clients import AWS_ERRORS
from ..aws.groups import Members
from ..model.clock import persist
from ..model.record import Cause, Record, key_of
from ..model.result import Outcome, Result, of_record, result
from ..outside.clients import Clients

STAND_IN_SECONDS = 10
# Short, so that one throttled call does not hold up the rest of the sweep.
PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class OpenAction:
    """One that is open, by its record or by its instance's state."""

    instance_id: str
    group: str
    cause: Cause
    record: Record | None = None
    # Whether a hook holds the instance. None if the groups could not be read.
    waiting: bool | None = True


def open_actions(clients: Clients, records: Mapping[str, Record], members: Members | None) -> list[OpenAction]:
    waiting = None if members is None else False
    actions = {
        key: OpenAction(each.instance_id, each.group, each.cause, each, waiting) for key, each in records.items()
    }
    hooks: list[Cause] = ["termination", "launch"] if clients.installation.launch_gate else ["termination"]
    for instances in (members or {}).values():
        for instance in instances:
            for cause in hooks:
                if instance.state in KINDS[cause].waits:
                    key = key_of(instance.id, cause)
                    actions[key] = OpenAction(instance.id, instance.group, cause, records.get(key))
    return list(actions.values())


def urgency(action: OpenAction) -> float:
    """Deadlines come first, so that none waits behind a dispatch."""
    return action.record.deadline if action.record else float("inf")


def attend_to(wiring: Wiring, action: OpenAction) -> Result:
    record = action.record
    step = rules.sweep_step(record, action.waiting, wiring.clock.now())
    try:
        if record and step is SweepStep.LEAVE:
            message = "It is in line." if record.in_line else "An invocation is working on it."
            return of_record(record, Outcome.IN_PROGRESS, message)
        if record and step is SweepStep.CLOSE:
            return close(wiring, record)
        if record and step is SweepStep.ENFORCE and not _has_later_action(wiring, record):
            return enforce(wiring, Lease(wiring, record), PATIENCE_SECONDS)
    except Lost as lost:
        return lost.answer
    try:
        wiring.dispatch(action.instance_id, action.group, action.cause)
    except AWS_ERRORS:
        # Nothing else would get the work done, so the sweep does a little of it each time.
        start.resume(wiring, action.cause, action.group, action.instance_id, wiring.clock.now() + STAND_IN_SECONDS)
        raise
    return result(Outcome.IN_PROGRESS, "Handed to a new invocation.", action.instance_id)


def _has_later_action(clients: Clients, record: Record) -> bool:
    """An old record's deadline must never release the instance from a new action."""
    if not record.hooked:
        return False
    read: Callable[[], float | None] = partial(groups.action_start, clients.aws, record.group, record.instance_id)
    recent = record.is_recent(clients.clock.now())
    try:
        return rules.is_later(record, persist(clients.clock, 0 if recent else PATIENCE_SECONDS, AWS_ERRORS, read) or 0)
    except AWS_ERRORS:
        return not recent
