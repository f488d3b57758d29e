"""What to do with an action's record. These rules are pure, and nothing else makes such a choice."""

from dataclasses import replace
from enum import Enum, auto

from ..model import timing
from ..model.clock import from_text
from ..model.mark import Mark
from ..model.record import Record
from ..model.result import Ending, Outcome
from ..model.verdict import Reason, State
from ..model.view import MARGIN_SECONDS, Terms
from ..model.wire import some_of
from .kinds import KINDS

TAIL_SECONDS = 600


class Claim(Enum):
    CREATE = auto()
    # It is the same action. Take its record over.
    MERGE = auto()
    # The stored action is an earlier one. Close it first.
    SUPERSEDE = auto()
    # Another invocation is working on it, and knows all that we do.
    BUSY = auto()


def claim(stored: Record | None, news: Record, now: float) -> Claim:
    """`news` is the record that the event would make if none were stored."""
    if stored is None:
        return Claim.CREATE
    if _is_over(stored, news):
        return Claim.SUPERSEDE
    # If a Spot notice or an opened hook changes the record, take over even a live lease.
    return Claim.BUSY if stored.is_leased(now) and merge(stored, news) == stored else Claim.MERGE


def _is_over(stored: Record, news: Record) -> bool:
    if stored.decided and not stored.hooked:
        return True
    if not KINDS[stored.cause].fatal:
        return KINDS[news.cause].fatal
    # A notice is about the instance, whichever action is open for it.
    return news.hooked and not KINDS[news.cause].is_spot and is_later(stored, news.started)


def is_later(stored: Record, started: float) -> bool:
    """Whether a hook that opened then is for a later action. An instance has only one open at a time."""
    if KINDS[stored.cause].is_spot and started <= stored.deadline:
        return False  # A hook may open at any time during a Spot notice.
    return started > stored.opened + timing.SKEW


def merge(stored: Record, news: Record) -> Record:
    """More news of an action can only bring its deadline closer."""
    merged = replace(stored, hooked=stored.hooked or news.hooked)
    if KINDS[news.cause].is_spot:
        return replace(merged, cause=news.cause, deadline=min(stored.deadline, news.deadline), rests_until=0)
    return merged


def stay_in_line(record: Record) -> None:
    record.in_line = True
    record.deadline = record.held_until


def leave_line(record: Record, timeout: int, now: float) -> None:
    """Its time starts now, but never runs past AWS's limit or a Spot notice."""
    record.in_line = False
    record.rests_until = 0
    record.turn_at = now
    record.deadline = min(record.deadline, now + timeout)
    record.pods = []


def keep(record: Record, terms: Terms, needed_until: float, now: float) -> None:
    """Move the deadline to when nothing needs the node any more, and back when that changes."""
    if not terms.longest or (needed_until <= record.deadline and not record.overdue):
        return
    record.overdue = terms.deadline
    # For load balancers, volumes and workloads, once the last pod has gone.
    tail = min(TAIL_SECONDS, terms.deadline - terms.started)
    needed = needed_until + tail if needed_until > terms.deadline else 0
    record.deadline = min(terms.longest, max(terms.deadline, needed, min(record.deadline, now + tail)))
    record.retains &= record.is_kept


def reprieve(record: Record, terms: Terms, now: float) -> bool:
    """Move the deadline if the pods' last call passed with no invocation there, and AWS lets us. Whether it did."""
    if not (terms.longest and record.grace_owed) or record.reprieved_until or record.retains or record.in_line:
        return False
    # Before the deadline of drain_timeout, `keep` makes room for any grace period that has begun.
    is_too_late = now >= record.deadline - (record.grace_owed if record.is_kept else 0)
    until = min(now + record.grace_owed + MARGIN_SECONDS, record.started + timing.LONGEST, record.latest)
    if is_too_late and until > max(record.deadline, now):
        record.deadline = record.reprieved_until = until
    return bool(record.reprieved_until)


def learn_from(mark: Mark | None, record: Record) -> None:
    """The node's mark is the second source, for what the table has not told us."""
    if mark is None:
        return
    if KINDS[record.cause].fatal and record.started <= mark.get("spot_deadline", 0):
        record.cause = "spot"
        record.deadline = min(record.deadline, mark["spot_deadline"])
    if from_text(mark["time"]) >= int(record.started):
        record.announced |= mark.get("announced", False)
        if not KINDS[record.cause].is_spot:
            record.deadline = max(record.deadline, min(mark.get("extended_until", 0), record.latest))


class SweepStep(Enum):
    LEAVE = auto()
    DISPATCH = auto()
    # Its time is up. End it now, since its holder may be dead and the next sweep would be too late.
    ENFORCE = auto()
    # No hook holds the instance, and there is no more work to do.
    CLOSE = auto()


def sweep_step(record: Record | None, waiting: bool | None, now: float) -> SweepStep:
    """What a sweep does. `waiting` says whether a hook holds the instance, and is None if that is unknown."""
    if record is None:
        return SweepStep.DISPATCH
    if waiting and not record.hooked:
        return SweepStep.DISPATCH  # The hook is news to this record.
    over = waiting is False if record.hooked else record.decided
    if now >= record.deadline and not over:
        return SweepStep.ENFORCE
    if record.is_leased(now) or (now < record.rests_until and not (over or record.decided)):
        return SweepStep.LEAVE
    return SweepStep.CLOSE if over else SweepStep.DISPATCH


def conclusion(record: Record) -> Ending:
    """How a drain went that ends now, because it is done or its time is up."""
    if record.empty and not record.is_needed and not any(pod["reason"] == Reason.FORCED for pod in record.pods):
        return Ending(Outcome.DRAINED, f"No pod is left to wait for.{record.caveats}")
    held_by = f" Not drained in time: {names}." if (names := _pods_left(record)) else ""
    return Ending(Outcome.TIMED_OUT, f"Time ran out.{held_by} {record.message}".strip() + record.caveats)


def _pods_left(record: Record) -> str:
    settled = (State.EVICTED, State.RESTARTED, State.GONE, State.STAYS)
    names = [f"{pod['namespace']}/{pod['name']}" for pod in record.pods if pod["state"] not in settled]
    return some_of(names, 5, record.remaining) if names else ""


def with_its_group(record: Record) -> Ending:
    """No hook holds the instances of a group that is deleted by force."""
    message = f"Group {record.group} was deleted, and the instance went with its pods: {_pods_left(record)}."
    return Ending(Outcome.INSTANCE_GONE, message)


def in_hindsight(record: Record, ended: float | None, otherwise: str) -> Ending:
    """How an action went that ended with no outcome stored. `ended` is when, if that is known."""
    # Failing that, the lease shows whether an invocation was still at work when time ran out.
    open_until = record.lease_until if ended is None else ended + timing.SKEW
    if open_until >= record.deadline and KINDS[record.cause].drains:
        return conclusion(record)
    return Ending(Outcome.NO_ACTION, otherwise)
