"""The rule: which nodes in a group's line get their turn. It is pure, and does not ask who began the rollout."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import ceil

from ..model import maintenance, timing

# After this long in line a pause no longer holds a node, and after that long nothing does.
PAUSE_ENDS = timing.HOLD - 2 * 3600
LINE_ENDS = timing.HOLD - 3600


@dataclass(frozen=True)
class Waiter:
    id: str
    held_since: float
    # Higher for pods with fewer places to go.
    rank: int = 0
    # It has had a turn, and has given it up.
    cordoned: bool = False
    # It needs a replacement first.
    owed: bool = False
    # Workloads fail on its kind of node, so emptying it is the cure.
    suspect: bool = False
    zone: str = ""
    weight: int = 1
    # When AWS will stop it.
    event_at: float = float("inf")

    @property
    def pause_ends(self) -> float:
        return min(self.held_since + PAUSE_ENDS, self.event_at - maintenance.PAUSE_ENDS)

    @property
    def line_ends(self) -> float:
        return min(self.held_since + LINE_ENDS, self.event_at - maintenance.LINE_ENDS)


@dataclass(frozen=True)
class Spare:
    """A new instance that is no node's replacement yet."""

    id: str
    fit: bool
    zone: str = ""
    weight: int = 1


@dataclass(frozen=True)
class Pace:
    cap: int
    # A moved pod is ready on a new node, and none is failing.
    proven: bool = False
    # A moved workload is down, or a replacement is late.
    troubled: bool = False
    paused_by_person: bool = False


def cap_of(max_draining: str, nodes: int) -> int:
    return max(ceil(int(max_draining[:-1]) * nodes / 100), 1) if max_draining.endswith("%") else int(max_draining)


def in_order(waiters: Collection[Waiter], now: float) -> list[Waiter]:
    def key(each: Waiter) -> tuple[bool, float, bool, bool, int, float, str]:
        has_time = now < each.pause_ends
        return has_time, each.event_at, not each.suspect, not each.cordoned, -each.rank, each.held_since, each.id

    return sorted(waiters, key=key)


def replacements(line: Sequence[Waiter], spares: Sequence[Spare], short: float) -> dict[str, str]:
    """The nodes that need wait for no replacement, each with its own if that is known.

    `short` is how much fit capacity the group lacks. A volume ties a pod to its zone, so zones are matched first.
    """
    owed = [each for each in line if each.owed]
    free = sorted(spares, key=lambda each: not each.fit)
    pairs: dict[str, Spare] = {}
    for any_zone in (False, True):
        for waiter in (each for each in owed if each.id not in pairs):
            near = (each for each in free if any_zone or each.zone == waiter.zone)
            if spare := next((each for each in near if each.weight >= waiter.weight), None):
                pairs[waiter.id] = spare
                free.remove(spare)
    ready = {each.id: "" for each in line if not each.owed}
    ready |= {name: spare.id for name, spare in pairs.items() if spare.fit}
    # Capacity can also come in other sizes, or before the line began. What the others do not account for is here.
    surplus = sum(each.weight for each in owed if each.id not in ready) - short
    for waiter in (each for each in owed if each.id not in ready):
        if short <= 0 or (waiter.id not in pairs and surplus >= waiter.weight):
            ready[waiter.id] = ""
            surplus -= waiter.weight
    return ready


def turns(
    line: Sequence[Waiter], ready: Collection[str], pace: Pace, unsettled: Collection[str], cordoned: int, now: float
) -> list[Waiter]:
    """The nodes whose turn comes now. `cordoned` counts those that have had a turn and still have pods to evict."""
    limit = pace.cap if pace.proven else 1
    busy = set(unsettled)
    granted = []
    for waiter in line:
        paused = pace.paused_by_person or (pace.troubled and not waiter.suspect)
        may_go = (waiter.id in ready and not paused) or now >= waiter.pause_ends
        # A suspect node's pods may be just what the cordoned nodes are waiting for.
        may_cordon = waiter.cordoned or waiter.suspect or cordoned < 2 * pace.cap
        if (may_go and may_cordon and len(busy - {waiter.id}) < limit) or now >= waiter.line_ends:
            granted.append(waiter)
            busy.add(waiter.id)
            cordoned += not waiter.cordoned
    return granted
