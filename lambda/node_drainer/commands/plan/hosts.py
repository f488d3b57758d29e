"""The nodes as the scheduler sees them, indexed so that a search takes no longer in a larger cluster."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from ...model.catalog import demanded
from ...model.demand import LOWEST, Demand, Requests, Rules, amount, named_values
from ...model.host import Host

# A search ends once it has found or tried this many nodes. That keeps a plan linear.
ENOUGH = 64
MOST_TRIED = 500
# Searches to remember. Replicas share one, and each takes under 1 KB.
REMEMBERED = 20_000


class Found(NamedTuple):
    hosts: Sequence[Host]
    # No other node would do.
    complete: bool


class Hosts:
    def __init__(self, hosts: Iterable[Host]) -> None:
        self._all = list(hosts)
        self._priorities = sorted({level for host in self._all for level in host.used})
        self.search = lru_cache(REMEMBERED)(self._search)
        self._by_label = lru_cache(None)(self._index)
        self._by_room = lru_cache(None)(self._sort)
        self._examples = lru_cache(REMEMBERED)(self._find_examples)

    def reach(self, demand: Demand) -> int:
        """The priority to search with. Pods that have nobody to preempt all share one."""
        has_victims = bool(self._priorities) and self._priorities[0] < demand.priority
        return demand.priority if demand.preempts and has_victims else LOWEST

    def _search(self, rules: Rules, requests: Requests, priority: int) -> Found:
        """The nodes that suit the rules and have the room."""
        source = self._labelled(rules)
        count = len(source)
        for resource, value in requests:
            roomiest, keys = self._by_room(resource, priority)
            with_room = bisect_right(keys, -value)
            if with_room <= count:
                source = roomiest
                count = with_room
        tried = islice(source, min(count, MOST_TRIED))
        fitting = (host for host in tried if not host.lacks(requests, priority) and host.suits(rules))
        found = tuple(islice(fitting, ENOUGH))
        return Found(found, complete=count <= MOST_TRIED and len(found) < ENOUGH)

    def what_is_short(self, rules: Rules, requests: Requests, priority: int, leaving: Container[str]) -> str:
        """Why a search found no node but the one that leaves."""
        if all(host.name in leaving for host in self._all):
            return "there is no other node"
        zones = ", ".join(value for choice in rules.volumes for value in named_values(choice))
        where = f" in {zones}" if zones else ""
        by_volumes, by_selectors, suitable = (
            [host for host in hosts if host.name not in leaving] for hosts in self._examples(rules)
        )
        if not by_volumes:
            return f"its volume is{where or ' tied to a place'}, which has no other node"
        if not by_selectors:
            return f"no other node{where} matches its node selector and affinity"
        if not suitable:
            return f"the other nodes{where} that match are cordoned, or have taints that it does not tolerate"
        lacking = {resource for host in suitable for resource in host.lacks(requests, priority)}
        short = [f"{name} (it needs {amount(name, value)})" for name, value in requests if name in lacking]
        return f"other nodes{where} are short of {' and '.join(short)}"

    def _find_examples(self, rules: Rules) -> list[list[Host]]:
        """A few nodes that pass the first of the pod's rules, the first two, and all three."""

        def some(narrowed: Rules, passes: Callable[[Host], bool]) -> list[Host]:
            return list(islice(filter(passes, self._labelled(narrowed)), 8))

        return [
            some(Rules(volumes=rules.volumes), lambda host: host.matches(rules.volumes)),
            some(rules, lambda host: host.matches((*rules.volumes, *rules.selectors))),
            some(rules, lambda host: host.suits(rules)),
        ]

    def _labelled(self, rules: Rules) -> Sequence[Host]:
        """The shortest list at hand that has every node which the rules allow."""
        lists = [self._all]
        for choice in (*rules.volumes, *rules.selectors):
            labels = demanded(choice[0]) if len(choice) == 1 else ()
            lists += [self._by_label(key).get(value, []) for key, value in labels]
        return min(lists, key=len)

    def _index(self, key: str) -> dict[str, list[Host]]:
        index = defaultdict(list)
        for host in self._all:
            if key in host.labels:
                index[host.labels[key]].append(host)
        return index

    def _sort(self, resource: str, priority: int) -> tuple[list[Host], list[int]]:
        """The roomiest first, and the keys that they are sorted by."""
        hosts = sorted(self._all, key=lambda host: -host.free(priority)[resource])
        return hosts, [-host.free(priority)[resource] for host in hosts]
