"""Keeping a drain in step with the settings that its group's tags give."""

from .. import group_settings
from ..action.kinds import KINDS
from ..action.rules import stay_in_line
from ..model.record import Record
from ..outside.clients import Clients


def follow_tags(clients: Clients, record: Record) -> None:
    """Go by what the group's tags say now. Once its node is marked, a drain takes no shorter time from them.

    Raises one of AWS_ERRORS.
    """
    stack, tagged, now = clients.installation, clients.groups.overrides(record.group), clients.clock.now()
    before = stack.overridden(record.overrides)
    kept = group_settings.no_less_time(before, stack.overridden(tagged)) if record.mark else {}
    record.overrides = tagged | kept
    after = stack.overridden(record.overrides)
    # A node that has already waited for longer than a new limit still gets the time to drain.
    drained_by = float("inf") if record.mark else now + after.drain_timeout
    record.max_hold = max(after.max_hold, int(min(record.max_hold, drained_by - record.started)))
    more = after.drain_timeout - before.drain_timeout
    if record.in_line:
        stay_in_line(record)
    elif more and not KINDS[record.cause].is_spot:
        due = max(record.due + more, min(record.due, drained_by))
        due = min(due, record.held_until if record.hooked else record.latest)
        record.overdue = record.overdue and due
        record.deadline = max(record.deadline, due) if more > 0 else due
