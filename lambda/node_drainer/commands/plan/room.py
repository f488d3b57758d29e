"""Where the pods of one node can go if it leaves. Pure.

That they fit is shown by placing them all. That they do not is shown by a proof, which grants them every preemption.
What is shown neither way is not judged.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from ...model.demand import LOWEST, Term
from ...model.host import EvictablePod, Host
from ...model.pod import Pod
from .hosts import Found, Hosts
from .neighbours import Neighbours
from .shortage import Claimant, shortage


class Fit(Enum):
    FITS = auto()
    NO_ROOM = auto()
    # It fits alone, and is one of several that cannot all fit.
    NOT_ALL = auto()
    NOT_JUDGED = auto()


class Judgement(NamedTuple):
    fit: Fit
    why: str = ""
    # It was given a place, by the rules that we model.
    placed: bool = False


FITS = Judgement(Fit.FITS, placed=True)


class Room:
    """The cluster without some nodes. The demand of each evictable pod includes its volumes."""

    def __init__(
        self, hosts: Hosts, neighbours: Neighbours, leaving: Container[str], evictable_pods: Sequence[EvictablePod]
    ) -> None:
        self._hosts = hosts
        self._neighbours = neighbours
        self._leaving = leaving
        self._evictable_pods = evictable_pods

    def judge(self) -> dict[str, Judgement]:
        """By the pod's UID."""
        judged = {each.pod.uid: Judgement(Fit.NOT_JUDGED, each.demand.unscheduled) for each in self._evictable_pods}
        evictable_pods = [each for each in self._evictable_pods if not each.demand.unscheduled]
        packing = _Packing()
        left_over = False
        # The largest go first, while there is most to choose from.
        for evictable in sorted(evictable_pods, key=lambda each: each.cpu, reverse=True):
            if packing.place(evictable, self._places(evictable, LOWEST)):
                judged[evictable.pod.uid] = self._placed(evictable)
            else:
                judged[evictable.pod.uid] = Judgement(Fit.NOT_JUDGED, "it may not fit beside the node's other pods")
                left_over = True
        if left_over:
            judged |= self._prove(evictable_pods)
        return judged

    def has_no_place_beside_itself(self, evictable: EvictablePod) -> bool:
        """Whether a second copy has nowhere to go while this one still runs."""
        reach = self._hosts.reach(evictable.demand)
        own = [term for term in evictable.demand.avoids if repels_its_successor(evictable.pod, term)]
        if not own or evictable.demand.unscheduled or not self._search(evictable, reach).complete:
            return False
        areas = [self._neighbours.selected_by(term) for term in own]
        return all(any(area.covers(host, reach, ()) for area in areas) for host in self._places(evictable, reach))

    def _placed(self, evictable: EvictablePod) -> Judgement:
        if evictable.demand.unmodelled:
            return Judgement(Fit.NOT_JUDGED, evictable.demand.unmodelled, placed=True)
        if any(map(self._follows_an_evictable_pod, evictable.demand.seeks)):
            return Judgement(Fit.NOT_JUDGED, "it has an affinity to pods that move too", placed=True)
        return FITS

    def _follows_an_evictable_pod(self, term: Term) -> bool:
        return any(term.selects(each.pod.namespace, each.pod.labels) for each in self._evictable_pods)

    def _search(self, evictable: EvictablePod, priority: int) -> Found:
        return self._hosts.search(evictable.demand.rules, evictable.demand.requests, priority)

    def _places(self, evictable: EvictablePod, priority: int) -> Iterator[Host]:
        """The nodes that could take this pod, were it the only one."""
        return (host for host, objection in self._objections(evictable, priority) if not objection)

    def _objections(self, evictable: EvictablePod, priority: int) -> Iterator[tuple[Host, str]]:
        """Each other node that has the room, with what the pods there have against this one."""
        demand = evictable.demand
        closed = self._neighbours.closed_to(evictable.pod, demand)
        sought = [
            self._neighbours.selected_by(term) for term in demand.seeks if not self._follows_an_evictable_pod(term)
        ]
        for host in self._search(evictable, priority).hosts:
            if host.name in self._leaving:
                continue
            taken = [port for port in demand.ports if host.has_taken(port, priority)]
            if taken:
                yield host, f"host port {taken[0].number}"
            elif any(area.covers(host, priority, self._leaving) for area in closed):
                yield host, "anti-affinity"
            elif not all(area.covers(host, LOWEST, self._leaving) for area in sought):
                yield host, "pod affinity"
            else:
                yield host, ""

    def _prove(self, evictable_pods: Sequence[EvictablePod]) -> Iterator[tuple[str, Judgement]]:
        # A pod that preempts can free more than it takes. Critical pods go last, too late to help the others.
        preempting = [each for each in evictable_pods if not each.pod.critical and self._may_preempt(each)]
        shared_reach = max((self._hosts.reach(each.demand) for each in preempting), default=LOWEST)
        claimants = []
        for evictable in evictable_pods:
            reach = max(self._hosts.reach(evictable.demand), shared_reach)
            if not self._search(evictable, reach).complete:
                continue
            places = frozenset(self._places(evictable, reach))
            if not places:
                yield evictable.pod.uid, Judgement(Fit.NO_ROOM, self._why_not(evictable, reach))
                continue
            if not any(self._places(evictable, LOWEST)):
                yield (
                    evictable.pod.uid,
                    Judgement(Fit.NOT_JUDGED, "it fits only if pods of a lower priority are preempted"),
                )
            # Pods with the reach of a critical one would make every node look empty.
            if reach == shared_reach:
                claimants.append(Claimant(evictable.pod.uid, dict(evictable.demand.requests), places))
        short = shortage(claimants, shared_reach)
        if short:
            yield from ((uid, Judgement(Fit.NOT_ALL, short.why)) for uid in short.uids)

    def _may_preempt(self, evictable: EvictablePod) -> bool:
        """It will not if it has a place whatever the others do."""
        demand = evictable.demand
        if self._hosts.reach(demand) == LOWEST:
            return False
        if demand.ports or demand.seeks or demand.unmodelled or self._neighbours.closed_to(evictable.pod, demand):
            return True
        places = list(self._places(evictable, LOWEST))
        if len(places) >= len(self._evictable_pods):
            return False
        everyone = Counter[str]()
        for each in self._evictable_pods:
            everyone.update(dict(each.demand.requests))
        at_worst = tuple((resource, everyone[resource]) for resource, _ in demand.requests)
        return all(host.lacks(at_worst, LOWEST) for host in places)

    def _why_not(self, evictable: EvictablePod, priority: int) -> str:
        objections = sorted({objection for _, objection in self._objections(evictable, priority)})
        if objections:
            return f"{' or '.join(objections)} rules out each node with room"
        return self._hosts.what_is_short(evictable.demand.rules, evictable.demand.requests, priority, self._leaving)


def repels_its_successor(pod: Pod, term: Term) -> bool:
    """A restart changes the template's hash, so a term that asks for the hash spares the new pod."""
    by_hash = any(each.key == "pod-template-hash" for each in term.selector.requirements)
    return not by_hash and term.selects(pod.namespace, pod.labels)


class _Packing:
    """The pods that have been given a place so far."""

    def __init__(self) -> None:
        self._used: dict[Host, Counter[str]] = defaultdict(Counter)
        self._placed: list[tuple[EvictablePod, Host]] = []
        # Those of them that can be in another pod's way other than by their size.
        self._particular: list[tuple[EvictablePod, Host]] = []

    def place(self, evictable: EvictablePod, places: Iterator[Host]) -> bool:
        host = next((each for each in places if self._takes(each, evictable)), None)
        if host is None:
            return False
        self._used[host].update(dict(evictable.demand.requests))
        self._placed.append((evictable, host))
        if evictable.demand.ports or evictable.demand.avoids:
            self._particular.append((evictable, host))
        return True

    def _takes(self, host: Host, evictable: EvictablePod) -> bool:
        free = host.free(LOWEST)
        used = self._used[host]
        if any(used[resource] + value > free[resource] for resource, value in evictable.demand.requests):
            return False
        others = self._placed if evictable.demand.avoids else self._particular
        return not any(_clash(evictable, host, other, home) for other, home in others)


def _clash(one: EvictablePod, host: Host, other: EvictablePod, home: Host) -> bool:
    if host is home and any(port.clashes_with(taken) for port in one.demand.ports for taken in other.demand.ports):
        return True
    terms = [term for term in one.demand.avoids if term.selects(other.pod.namespace, other.pod.labels)]
    terms += [term for term in other.demand.avoids if term.selects(one.pod.namespace, one.pod.labels)]
    return any(
        term.topology in host.labels and host.labels[term.topology] == home.labels.get(term.topology) for term in terms
    )
