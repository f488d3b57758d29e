"""A node as the scheduler sees it: whom it suits, and how much room it has."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .demand import NODE_NAME, Choice, Demand, Port, Requests, Rules, allows
from .node import Node, Taint, tolerates
from .pod import CORDON, Pod


class EvictablePod(NamedTuple):
    """A pod whose replacement needs a place."""

    pod: Pod
    demand: Demand

    @property
    def cpu(self) -> int:
        return dict(self.demand.requests).get("cpu", 0)


@dataclass(eq=False, slots=True)
class Host:
    name: str
    labels: Mapping[str, str]
    # Only those that keep pods off.
    taints: Sequence[Taint]
    allocatable: Mapping[str, int]
    # The resources and host ports in use, with the priority of their pods, since a pod can preempt lower ones.
    used: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    ports: list[tuple[Port, int]] = field(default_factory=list)
    _free: dict[int, Counter[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, node: Node, allocatable: Mapping[str, int], despite: Container[str] = ()) -> "Host":
        """`despite` has the keys of taints that are about to come off."""
        taints = [*node.taints, CORDON] if node.cordoned else node.taints
        taints = [each for each in taints if each["effect"] != "PreferNoSchedule" and each["key"] not in despite]
        return cls(node.name, {**node.labels, NODE_NAME: node.name}, taints, allocatable)

    def take(self, demand: Demand) -> None:
        used = self.used[demand.priority]
        for resource, value in demand.requests:
            used[resource] += value
        self.ports += [(port, demand.priority) for port in demand.ports]

    def free(self, priority: int) -> Counter[str]:
        """What a pod of that priority could have, if it preempted all that it may. Ask once all pods are taken."""
        if priority not in self._free:
            free = Counter(self.allocatable)
            for level, used in self.used.items():
                if level >= priority:
                    free.subtract(used)
            self._free[priority] = free
        return self._free[priority]

    def lacks(self, requests: Requests, priority: int) -> list[str]:
        free = self.free(priority)
        return [resource for resource, value in requests if free[resource] < value]

    def has_taken(self, port: Port, priority: int) -> bool:
        return any(level >= priority and port.clashes_with(taken) for taken, level in self.ports)

    def matches(self, choices: Iterable[Choice]) -> bool:
        return all(allows(choice, self.labels) for choice in choices)

    def is_tolerated(self, rules: Rules) -> bool:
        return all(tolerates(map(dict, rules.tolerations), taint) for taint in self.taints)

    def suits(self, rules: Rules) -> bool:
        return self.matches(rules.volumes) and self.matches(rules.selectors) and self.is_tolerated(rules)
