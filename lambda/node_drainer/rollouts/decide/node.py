"""What one drain makes of its group's line, and what it does while there is no table to ask."""

from ...model import timing
from ...model.verdict import Reason, Why
from ..queue_state import QueueState
from ..stored import Line, Phase, Status, Turn

# Auto Scaling's quota is shared by the whole account, so the longer a line stands still, the less often we reconcile.
MAX_POLL_SECONDS = 15
UNREADABLE = Why(Reason.ROLLOUT, "It is in line, and the state of its group cannot be read.")


def turn_of(line: Line | None, instance_id: str, started: float, queue: QueueState) -> Turn | None:
    """What the line has for this round of this drain."""
    turn = line.turns.get(instance_id) if line else None
    return turn if turn and (turn.started, turn.round) == (int(started), queue.round) else None


def may_begin(turn: Turn | None) -> bool:
    return turn is not None and turn.phase in (Phase.GRANTED, Phase.EXEMPT)


def is_asked_to_stay(turn: Turn | None) -> bool:
    """For an empty node with a workload that is down: the reconciler has yet to say whether it is to open again."""
    return turn is not None and turn.phase is not Phase.DONE


def pass_is_due_after(status: Status, instance_id: str, now: float) -> float:
    """A node in line asks for a pass unless one has begun since then. One polls, and the others trust the sweep."""
    if status.poller != instance_id:
        return now - timing.SWEEP
    return now - min(max((now - status.moved_at) / 10, 1), MAX_POLL_SECONDS)


def waits_for_the_table(was_in_line: bool, started: float, drain_timeout: int, now: float) -> bool:
    """A node that the line has never heard of cannot be what a pause is keeping, so its wait has an earlier end."""
    return was_in_line or now < started + drain_timeout


def why_it_waits(status: Status) -> Why:
    if status.paused:
        return Why(Reason.ROLLOUT, "Its group is paused.")
    if status.waits_for:
        return Why(Reason.ROLLOUT, f"It is in line, and waits for {status.waits_for}.")
    if status.lacking:
        return Why(Reason.REPLACEMENT, f"It is in line, and waits for a replacement. {status.lacking}")
    return Why(Reason.ROLLOUT, "It is in line, and waits for its turn.")
