"""Where pods run, for the rules that are about other pods: required affinity and anti-affinity."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from ...model.catalog import Catalog, demanded
from ...model.demand import Demand, Term
from ...model.host import Host
from ...model.pod import Pod
from ...model.selector import Selector


class Resident(NamedTuple):
    namespace: str
    labels: Mapping[str, str]
    host: Host
    priority: int


class Area(NamedTuple):
    """The places that have pods of some kind. A place is a value of the topology label."""

    topology: str
    residents: Mapping[str, list[Resident]]

    def covers(self, host: Host, priority: int, without: Container[str]) -> bool:
        """Pods of a lower priority do not count, and neither do those on the nodes `without`."""
        if self.topology not in host.labels:
            return False
        near = self.residents.get(host.labels[self.topology], ())
        return any(each.priority >= priority and each.host.name not in without for each in near)


class _Repellent(NamedTuple):
    """Pods whose anti-affinity keeps others away, in the form that a catalog takes."""

    namespace: str
    name: str
    selector: Selector
    area: Area


def _area(topology: str, residents: Iterable[Resident]) -> Area:
    by_place = defaultdict(list)
    for resident in residents:
        if topology in resident.host.labels:
            by_place[resident.host.labels[topology]].append(resident)
    return Area(topology, by_place)


class Neighbours:
    """Add every pod before the first question."""

    def __init__(self) -> None:
        self._by_namespace: dict[str, list[Resident]] = defaultdict(list)
        self._avoiding: dict[Term, list[Resident]] = defaultdict(list)
        self._by_label = lru_cache(None)(self._index)
        self.selected_by = lru_cache(None)(self._selected_by)

    def add(self, pod: Pod, demand: Demand, host: Host) -> None:
        resident = Resident(pod.namespace, pod.labels, host, demand.priority)
        self._by_namespace[pod.namespace].append(resident)
        for term in demand.avoids:
            self._avoiding[term].append(resident)

    def closed_to(self, pod: Pod, demand: Demand) -> list[Area]:
        """By the pod's own anti-affinity, and by that of others."""
        own = [self.selected_by(term) for term in demand.avoids]
        return own + [each.area for each in self._repellents.selecting(pod)]

    @cached_property
    def _repellents(self) -> Catalog[_Repellent]:
        return Catalog(
            _Repellent(namespace, str(number), term.selector, _area(term.topology, residents))
            for number, (term, residents) in enumerate(self._avoiding.items())
            for namespace in term.namespaces
        )

    def _selected_by(self, term: Term) -> Area:
        candidates = (each for namespace in term.namespaces for each in self._narrowed(namespace, term.selector))
        return _area(term.topology, (each for each in candidates if term.selector.matches(each.labels)))

    def _narrowed(self, namespace: str, selector: Selector) -> list[Resident]:
        lists = [self._by_namespace[namespace]]
        lists += [self._by_label(namespace, key).get(value, []) for key, value in demanded(selector)]
        return min(lists, key=len)

    def _index(self, namespace: str, key: str) -> dict[str, list[Resident]]:
        index = defaultdict(list)
        for resident in self._by_namespace[namespace]:
            if key in resident.labels:
                index[resident.labels[key]].append(resident)
        return index
