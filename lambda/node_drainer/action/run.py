"""The one runner. It takes steps until the work ends, its time is up, or this invocation should hand over."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol

from ..aws.partition import TableError
from ..drain.safeguard import Safeguard
from ..model import timing
from ..model.node import Node
from ..model.pod import Pod
from ..model.record import Cause, Record
from ..model.result import Ending, Result
from ..model.verdict import Why
from ..outside.clients import Clients
from . import rules
from .finish import finish, in_hindsight
from .kinds import KINDS, terms_of
from .lease import Lease

# How long to go on asking the table and Auto Scaling to take an outcome.
PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Step:
    ending: Ending | None = None
    # Until the next step, which a change in the cluster brings forward unless `backing_off`.
    pause: float = 1
    backing_off: bool = False
    # Nothing has moved for long, so one pass a minute is enough.
    stalled: bool = False
    # The moments, besides the deadline, that an invocation should be there for.
    due: Sequence[float] = ()


class Work(Protocol):
    def step(self) -> Step: ...

    def conclude(self) -> Ending:
        """How it ends, now that its time is up. The sweep asks this too, without having taken a step."""

    def report(self, answer: Result) -> Result:
        """The answer, with what only this invocation knows."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Hold:
    """Why a node must stay in line, unmarked and with these pods."""

    why: Why
    pods: Sequence[Pod] = ()
    # Its turn may come at any moment, so the invocation stays. If it `rests`, it is woken when its turn comes.
    stays: bool = False
    rests: bool = False


class Admission(Protocol):
    """What a drain asks before it marks its node. Unlike a safeguard, it holds the node when it fails."""

    def __call__(self, node: Node) -> Hold | None: ...

    def may_hold_unseen(self) -> bool:
        """Whether the node may be in line, although neither the table nor the cluster can say so."""


class Wiring(Clients):
    """What runtime.py plugs into the core."""

    gate: Callable[["Wiring", Lease], Admission]
    works: Mapping[Cause, Callable[["Wiring", Lease], Work]]
    safeguards: Sequence[type[Safeguard]]
    # Called with each heartbeat, since a drain's settings can change while it runs.
    refresh_settings: Callable[[Clients, Record], None]


def run(wiring: Wiring, lease: Lease, stop_at: float) -> Result:
    """Raises Lost."""
    rules.reprieve(lease.record, terms_of(wiring.installation, lease.record), wiring.clock.now())
    with closing(wiring.works[lease.record.cause](wiring, lease)) as work:
        with lease.kept():
            ending = _take_steps(lease, work, stop_at)
        if lease.lost:
            return work.report(lease.lost.answer)
        if lease.hook_closed:
            ending = in_hindsight(wiring, lease.record, "Someone else ended the lifecycle action.")
        if ending is None and not lease.record.decided:
            return work.report(lease.hand_over())
        return work.report(finish(lease, ending, min(PATIENCE_SECONDS, stop_at - wiring.clock.now())))


def _take_steps(lease: Lease, work: Work, stop_at: float) -> Ending | None:
    clock, record = lease.clients.clock, lease.record
    if record.hooked and not lease.stored and not KINDS[record.cause].is_spot:
        stop_at = min(stop_at, clock.now() + timing.UNLEASED)
    while not record.decided:
        lease.wake.clear()
        if lease.ended.is_set():
            break
        step = work.step()
        now = clock.now()
        if step.ending:
            return step.ending
        if now >= record.deadline:
            return work.conclude()
        due = [moment for moment in (record.deadline, *step.due) if moment > now]
        if should_hand_over(now, stop_at, step.stalled, due):
            break
        clock.wait(min(step.pause, min(due) - now), lease.ended if step.backing_off else lease.wake)
    return None


def should_hand_over(now: float, stop_at: float, stalled: bool, due: Sequence[float]) -> bool:
    """After a hand-over nobody is there until the next sweep, so nothing should fall due in that gap."""
    if now >= stop_at:
        return True
    would_miss = any(stop_at < moment <= stop_at + timing.SWEEP for moment in due)
    early = would_miss and now >= stop_at - timing.RECENT
    return (stalled or early) and not any(moment <= now + timing.SWEEP for moment in due)


def enforce(wiring: Wiring, lease: Lease, patience: float) -> Result:
    """End an action whose time is up, by the same rule as `run`. Raises Lost."""
    with closing(wiring.works[lease.record.cause](wiring, lease)) as work:
        try:
            lease.seize()
        except TableError:
            if not lease.record.hooked:  # No instance is waiting, so this can wait for the table.
                raise
        record, next_sweep = lease.record, wiring.clock.now() + timing.SWEEP
        if (
            lease.stored
            and not record.decided
            and rules.reprieve(record, terms_of(wiring.installation, record), next_sweep)
        ):
            answer = lease.hand_over()
            wiring.dispatch(record.instance_id, record.group, record.cause)
            return answer
        return finish(lease, None if lease.record.decided else work.conclude(), patience)
