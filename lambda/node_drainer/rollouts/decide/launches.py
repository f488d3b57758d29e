"""A group that launches no replacement. The reason may be the very instances that we hold."""

import re
from collections.abc import Sequence

from ..snapshot import NOT_READ, Unknown
from ..stored import NO_LAUNCH, NO_REPLACEMENT
from .order import Waiter
from .view import GroupView

# A group has tried to launch by then.
FIRST_ATTEMPT_SECONDS = 60
# A held instance goes on using its addresses, its share of a quota and its reservation.
_USED_BY_THE_HELD = re.compile(
    r"free addresses|vCPU limit|VcpuLimitExceeded|instance limit|spot instance count|capacity ?reservation"
    r"|ReservationCapacityExceeded",
    re.IGNORECASE,
)


def _failure(view: GroupView) -> str | Unknown:
    """Why the group's latest launch failed, or nothing."""
    draft = view.draft
    is_due = draft.has_come(view.line.seen.get(NO_REPLACEMENT, float("inf")) + FIRST_ATTEMPT_SECONDS)
    if is_due and draft.name not in draft.snapshot.lookups.launch_failures:
        draft.decision.wanted.launch_failures.add(draft.name)
    return draft.snapshot.lookups.launch_failures.get(draft.name, NOT_READ)


def why_none(view: GroupView) -> str:
    failure = _failure(view)
    if failure and isinstance(failure, str):
        return f"The group's last launch failed: {failure[:400].rstrip('.')}."
    return "The group has launched none."


def are_blocked(view: GroupView, short: float, is_stalled: bool) -> bool:
    """Whether held instances must go before their replacements can come. It stays so while the group is `short`."""
    is_blocked = short > 0 and (NO_LAUNCH in view.line.seen or (is_stalled and _has_no_room_to_launch(view)))
    view.draft.first_seen(NO_LAUNCH, is_blocked)
    return is_blocked


def _has_no_room_to_launch(view: GroupView) -> bool:
    failure = _failure(view)
    if isinstance(failure, Unknown):
        return False
    if failure:
        return _USED_BY_THE_HELD.search(failure) is not None
    # AWS does not say whether held instances count toward MaxSize. If they do, it does not even try.
    is_full = sum(each.weight for each in view.members.values()) >= view.group.max_size
    waiting_since = view.line.seen.get(NO_REPLACEMENT, float("inf"))
    return is_full and view.draft.has_come(waiting_since + view.settings.replacement_wait)


def making_room(view: GroupView, waiters: Sequence[Waiter], short: float) -> dict[str, str]:
    """The nodes that need not wait. Of those that are owed a replacement, one goes once all before it have theirs."""
    ready = {each.id: "" for each in waiters if not each.needs_replacement}
    # A replacement that never joined may be held too. The node before it then still has none.
    joined = (each for each in view.members.values() if each.id in view.nodes)
    held = sum(each.weight for each in joined if each.state == "Terminating:Wait")
    has_one_under_way = bool(view.line.turns) or any(each.is_over for each in view.all_drains)
    if short <= held and not has_one_under_way:
        ready[next(each.id for each in waiters if each.needs_replacement)] = ""
    return ready
