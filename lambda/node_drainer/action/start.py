"""The ways in which work starts. Each first proves that it may touch the node.

The functions for events return None if there is no such action.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ..aws import groups
from ..aws.clients import AWS_ERRORS, is_denial
from ..aws.partition import TableError
from ..aws.telemetry import log
from ..model import timing
from ..model.clock import persist
from ..model.record import Cause, Record, key_of
from ..model.result import Outcome, Result, of_record, result
from ..outside.clients import Clients
from . import rules
from .finish import close
from .kinds import KINDS, new_record
from .lease import ATTEMPTS, Lease, Lost, hook_of
from .rules import Claim
from .run import Wiring, run

T = TypeVar("T")

# Auto Scaling's quota is shared by the whole account, so a burst of terminations is throttled for a while.
PATIENCE_SECONDS = 45


def on_hook(wiring: Wiring, cause: Cause, hook: groups.Hook, time: float | None, stop_at: float) -> Result | None:
    def ask(call: Callable[[], T]) -> T:
        return persist(wiring.clock, PATIENCE_SECONDS, AWS_ERRORS, call)

    try:
        try:
            if not ask(hook.heartbeat):
                return None
        except AWS_ERRORS as error:
            # An instance that a hook holds is going either way, so it is better drained than left to the timer.
            # A group that loses its tag takes our rights with it. The sweep raises the alarm for that.
            if (is_denial(error) and not _has_begun(wiring, cause, hook)) or not hook.holds_in(KINDS[cause].waits[0]):
                raise
            hook = replace(hook, token=None)
        # Only a token that Auto Scaling accepts shows that the event, and so its time, is the real one.
        started = time if time and hook.token else ask(lambda: _start_of(wiring, cause, hook))
    except AWS_ERRORS as error:
        if is_denial(error):  # It should show as an error, and so as an alarm.
            raise
        return result(Outcome.IN_PROGRESS, f"The next sweep will try again: {error}", hook.instance_id)
    now = wiring.clock.now()
    news = new_record(wiring.installation, cause, hook.group, hook.instance_id, started or now, now)
    return work(wiring, replace(news, hooked=True), stop_at, hook.token)


def _has_begun(clients: Clients, cause: Cause, hook: groups.Hook) -> bool:
    with suppress(TableError):
        return clients.table.get(key_of(hook.instance_id, cause)) is not None and not clients.groups.covers(hook.group)
    return False


def _start_of(clients: Clients, cause: Cause, hook: groups.Hook) -> float | None:
    record, known = None, False
    with suppress(TableError):
        record, known = clients.table.get(key_of(hook.instance_id, cause)), True
    # A group's activities are as many as its line is long, so the nodes in line must not each read them.
    if record and record.in_line and clients.clock.now() < record.lease_until + timing.REST + timing.RECENT:
        return record.started
    try:
        return groups.action_start(clients.aws, hook.group, hook.instance_id)
    except AWS_ERRORS:
        if known and record is None:
            return None  # The drain then counts from now, and its record keeps that.
        if record and record.hooked and record.is_recent(clients.clock.now()):
            return record.started
        raise


def on_spot_notice(wiring: Wiring, instance_id: str, time: float, stop_at: float) -> Result | None:
    # No sweep can find a notice again, so this is worth asking for as long as the notice is.
    instance = persist(wiring.clock, timing.SPOT, AWS_ERRORS, partial(wiring.groups.member, instance_id))
    if instance is None:
        return result(Outcome.IGNORED, "The instance is not in one of our groups.", instance_id)
    now = wiring.clock.now()
    news = new_record(wiring.installation, "spot", instance.group, instance_id, time, now)
    if now >= news.deadline:
        return None
    if instance.state in KINDS["spot"].waits:  # The hook's own event may be lost, or still on its way.
        with suppress(*AWS_ERRORS):
            news.hooked = hook_of(wiring, "spot", instance.group, instance_id).heartbeat()
    return work(wiring, news, stop_at)


def resume(wiring: Wiring, cause: Cause, group: str, instance_id: str, stop_at: float) -> Result | None:
    """What the sweep asks for. The request carries no authority: the hook or the record must."""
    answer = on_hook(wiring, cause, hook_of(wiring, cause, group, instance_id), None, stop_at)
    if answer:
        return answer
    try:
        record = wiring.table.get(key_of(instance_id, cause))
        if record is None:
            return None
        if record.is_leased(wiring.clock.now()):
            return of_record(record, Outcome.IN_PROGRESS, "Another invocation is working on it.")
        if record.hooked:
            return close(wiring, record)
        lease = Lease(wiring, record)
        if not lease.take(record, record):
            return of_record(record, Outcome.IN_PROGRESS, "It was taken over or ended elsewhere.")
        return run(wiring, lease, stop_at)
    except TableError as error:
        return result(Outcome.IN_PROGRESS, f"The next sweep will try again: {error}", instance_id)
    except Lost as lost:
        return lost.answer


def work(wiring: Wiring, news: Record, stop_at: float, token: str | None = None) -> Result:
    try:
        return run(wiring, claim(wiring, news, token), stop_at)
    except Lost as lost:
        return lost.answer


def claim(clients: Clients, news: Record, token: str | None = None, insist: bool = False) -> Lease:
    """Raises Lost if another invocation is at work, unless we insist. Without the table, nothing is `stored`."""
    lease = Lease(clients, replace(news), token)
    try:
        for _ in range(ATTEMPTS):
            stored = clients.table.get(news.key)
            choice = rules.claim(stored, _verified(clients, news, stored, token), clients.clock.now())
            # A write whose answer was lost can leave us holding it already.
            if stored and choice is Claim.BUSY and stored.holder != lease.holder and not insist:
                raise Lost(stored, "Another invocation is working on it.")
            if stored and choice is Claim.SUPERSEDE:
                with suppress(Lost):
                    close(clients, stored, "A later action took its place.")
            elif lease.take(stored, rules.merge(stored, news) if stored else news):
                return lease
        raise TableError(f"the record of {news.key} cannot be claimed")
    except TableError as error:
        log.warning("Going on without the table", error=str(error))
        return lease


def _verified(clients: Clients, news: Record, stored: Record | None, token: str | None) -> Record:
    """A later start ends the stored action. An event's time may have been typed, so the group has the last word."""
    if not (stored and stored.hooked and news.hooked and rules.is_later(stored, news.started)):
        return news
    started = None
    with suppress(*AWS_ERRORS):
        started = groups.action_start(clients.aws, news.group, news.instance_id)
    # Without that, only an event with a token knows a start. Any other has merely guessed one.
    return replace(news, started=started or (news.started if token else stored.started))
