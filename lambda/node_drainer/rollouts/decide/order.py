"""The order of a line: which replacement is whose, and which nodes get their turn."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from math import ceil
from typing import NamedTuple


class Waiter(NamedTuple):
    id: str
    # When a pause no longer holds it, and when nothing does.
    pause_ends: float
    line_ends: float
    # It is higher for pods with fewer places to go.
    rank: int = 0
    # It has had a turn, and has given it up.
    is_cordoned: bool = False
    needs_replacement: bool = False
    # Workloads fail on its kind of node, so emptying it is the cure.
    is_suspect: bool = False
    zone: str = ""
    weight: int = 1
    # When AWS will stop it for maintenance.
    event_at: float = float("inf")


class Spare(NamedTuple):
    """A new instance that is no node's replacement yet."""

    id: str
    is_fit: bool
    zone: str = ""
    weight: int = 1


class Pace(NamedTuple):
    max_draining: int
    # A moved pod is ready on the build that the group launches.
    is_proven: bool = False
    # A moved workload is down or failing, or a replacement is late.
    is_troubled: bool = False
    # A person has paused the group, so even the cure must wait.
    is_frozen: bool = False


def cap_of(max_draining: str, nodes: int) -> int:
    return max(ceil(int(max_draining[:-1]) * nodes / 100), 1) if max_draining.endswith("%") else int(max_draining)


def in_order(waiters: Collection[Waiter], now: float) -> list[Waiter]:
    def key(each: Waiter) -> tuple[bool, float, bool, bool, int, float, str]:
        has_time = now < each.pause_ends
        return has_time, each.event_at, not each.is_suspect, not each.is_cordoned, -each.rank, each.pause_ends, each.id

    return sorted(waiters, key=key)


def replacements(line: Sequence[Waiter], spares: Sequence[Spare], short: float) -> dict[str, str]:
    """The nodes that need wait for no replacement, each with its own if that is known.

    `short` is how much fit capacity the group lacks. A volume ties a pod to its zone, so zones are matched first.
    """
    owed = [each for each in line if each.needs_replacement]
    pairs: dict[str, Spare] = {}
    for any_zone in (False, True):
        paired = {each.id for each in pairs.values()}
        free: dict[str, list[Spare]] = defaultdict(list)
        for spare in sorted(spares, key=lambda each: not each.is_fit):
            if spare.id not in paired:
                free["" if any_zone else spare.zone].append(spare)
        for waiter in owed:
            near = free["" if any_zone else waiter.zone]
            if waiter.id not in pairs and (
                found := next((each for each in near if each.weight >= waiter.weight), None)
            ):
                pairs[waiter.id] = found
                near.remove(found)
    ready = {each.id: "" for each in line if not each.needs_replacement}
    ready |= {name: spare.id for name, spare in pairs.items() if spare.is_fit}
    # Capacity can also come in other sizes, or before the line began. What the others do not account for is here.
    surplus = sum(each.weight for each in owed if each.id not in ready) - short
    # A spare that is part of that capacity is used up too, or the next node would count on it again.
    taken = set(ready.values())
    unpaired = (each.id for each in spares if each.is_fit and each.id not in taken)
    for waiter in owed:
        if waiter.id not in ready and (short <= 0 or (waiter.id not in pairs and surplus >= waiter.weight)):
            ready[waiter.id] = next(unpaired, "")
            surplus -= waiter.weight
    return ready


def next_turns(
    line: Sequence[Waiter], ready: Collection[str], pace: Pace, unsettled: Collection[str], cordoned: int, now: float
) -> list[Waiter]:
    """The nodes whose turn comes now. `cordoned` counts those that have had a turn and still have pods to evict."""
    limit = pace.max_draining if pace.is_proven else 1
    busy = set(unsettled)
    granted = []
    for waiter in line:
        is_paused = pace.is_frozen or (pace.is_troubled and not waiter.is_suspect)
        may_go = (waiter.id in ready and not is_paused) or now >= waiter.pause_ends
        # A suspect node's pods may be just what the cordoned nodes are waiting for.
        may_cordon = waiter.is_cordoned or waiter.is_suspect or cordoned < 2 * pace.max_draining
        others = len(busy) - (waiter.id in busy)
        if (may_go and may_cordon and others < limit) or now >= waiter.line_ends:
            granted.append(waiter)
            busy.add(waiter.id)
            cordoned += not waiter.is_cordoned
    return granted
