"""The order of a line: which replacement is whose, and which nodes get their turn."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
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
    # By the short UID of each controller of its pods, the seconds that such a pod takes to start.
    workloads: Mapping[str, int] = {}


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

    @property
    def limit(self) -> int:
        return self.max_draining if self.is_proven else 1


def cap_of(max_draining: str, nodes: int) -> int:
    return max(ceil(int(max_draining[:-1]) * nodes / 100), 1) if max_draining.endswith("%") else int(max_draining)


def _urgency(waiter: Waiter, now: float) -> tuple[bool, float, bool, bool, int]:
    return now < waiter.pause_ends, waiter.event_at, not waiter.is_suspect, not waiter.is_cordoned, -waiter.rank


def in_order(waiters: Collection[Waiter], now: float) -> list[Waiter]:
    return sorted(waiters, key=lambda each: (_urgency(each, now), each.pause_ends, each.id))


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


def _seconds_to_settle(waiter: Waiter) -> int:
    return max(waiter.workloads.values(), default=0)


class _Spread:
    """Spreads each workload's nodes evenly over the rounds that are left, so that its budget holds up no round."""

    # A node that has to wait for a budget keeps another node from moving too.
    _COST_OF_WAITING = 2

    def __init__(self, line: Sequence[Waiter], unsettled: Collection[Collection[str]], limit: int) -> None:
        rounds = ceil((len(line) + len(unsettled)) / limit)
        self._moving = Counter(uid for workloads in unsettled for uid in workloads)
        nodes = self._moving + Counter(uid for each in line for uid in each.workloads)
        self._per_round = {uid: count / rounds for uid, count in nodes.items()}
        self._costs = {uid: self._cost_of_one_more(uid) for uid in nodes}

    def _cost_of_one_more(self, uid: str) -> float:
        """It is negative while the workload lags behind its share of this round."""
        share, moving = self._per_round[uid], self._moving[uid]
        return self._COST_OF_WAITING if moving >= share else (moving - share) / ceil(share)

    def cost(self, waiter: Waiter) -> float:
        """The slower a workload starts, the more it counts."""
        return sum(self._costs[uid] * max(seconds, 1) for uid, seconds in waiter.workloads.items())

    def add(self, waiter: Waiter) -> None:
        for uid in waiter.workloads:
            self._moving[uid] += 1
            self._costs[uid] = self._cost_of_one_more(uid)


def next_turns(
    line: Sequence[Waiter], ready: Collection[str], pace: Pace, unsettled: Mapping[str, Collection[str]], now: float
) -> list[Waiter]:
    """The nodes whose turn comes now. `unsettled` has the nodes that count toward the limit, with their workloads."""

    def may_go(waiter: Waiter) -> bool:
        is_paused = pace.is_frozen or (pace.is_troubled and not waiter.is_suspect)
        return (waiter.id in ready and not is_paused) or now >= waiter.pause_ends

    spread = _Spread(line, unsettled.values(), pace.limit)
    granted = [each for each in line if now >= each.line_ends]
    busy = {*unsettled, *(each.id for each in granted)}
    candidates = [each for each in line if may_go(each) and now < each.line_ends]
    while allowed := [each for each in candidates if len(busy) - (each.id in busy) < pace.limit]:
        equals = takewhile(lambda each: _urgency(each, now) == _urgency(allowed[0], now), allowed)
        if not pace.is_proven:  # Every node waits for the one that tries the image, so that is the quickest.
            waiter = min(equals, key=_seconds_to_settle)
        else:
            waiter = min(equals, key=spread.cost) if pace.limit > 1 else allowed[0]
        candidates.remove(waiter)
        granted.append(waiter)
        busy.add(waiter.id)
        spread.add(waiter)
    return granted
