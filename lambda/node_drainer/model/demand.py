"""What a pod asks of the scheduler. These are tuples, so that the replicas of a workload can share one."""

from collections.abc import Mapping
from typing import NamedTuple

from .selector import Selector

# Node affinity can select by name. No label has this key, so the name can stand among a node's labels.
NODE_NAME = "#name"
HOSTNAME = "kubernetes.io/hostname"
# Below every priority, so a pod with this one preempts nobody.
LOWEST = -(2**32)

# A node must match one of these.
Choice = tuple[Selector, ...]
# CPU is in thousandths of a core, as the scheduler counts it.
Requests = tuple[tuple[str, int], ...]
Toleration = tuple[tuple[str, str], ...]


class Port(NamedTuple):
    number: int
    protocol: str = "TCP"
    # Empty for all of the node's addresses.
    address: str = ""

    def clashes_with(self, other: "Port") -> bool:
        same_address = not self.address or not other.address or self.address == other.address
        return self.number == other.number and self.protocol == other.protocol and same_address


class Term(NamedTuple):
    """A required affinity or anti-affinity to other pods."""

    namespaces: tuple[str, ...]
    selector: Selector
    # Nodes with the same value of this label count as one place.
    topology: str

    def selects(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return namespace in self.namespaces and self.selector.matches(labels)


class Rules(NamedTuple):
    """Which nodes a pod may use, however full they are."""

    selectors: tuple[Choice, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[Choice, ...] = ()


class Demand(NamedTuple):
    requests: Requests = ()
    rules: Rules = Rules()
    ports: tuple[Port, ...] = ()
    seeks: tuple[Term, ...] = ()
    avoids: tuple[Term, ...] = ()
    priority: int = 0
    preempts: bool = True
    # Volumes that are made anew for each pod, and so tie it to no zone.
    ephemeral: tuple[str, ...] = ()
    # A rule that we do not model. It can only take places away, so a lack of room is still certain.
    unmodelled: str = ""
    # Why the default scheduler has no say, so that nothing is certain.
    unscheduled: str = ""


def allows(choice: Choice, labels: Mapping[str, str]) -> bool:
    return any(selector.matches(labels) for selector in choice)


def named_values(choice: Choice) -> list[str]:
    """Such as the zones of a volume."""
    demanded = (each for selector in choice for each in selector.requirements if each.operator == "In")
    return sorted({value for each in demanded for value in each.values})


def is_tied_to(choice: Choice, names: set[str]) -> bool:
    """Whether only the node with these names will do. Each driver of local disks has a label of its own for that."""
    return bool(choice) and all(
        any(each.operator == "In" and names.issuperset(each.values) for each in selector.requirements)
        for selector in choice
    )


def amount(resource: str, value: int) -> str:
    if resource == "cpu":
        return f"{value / 1000:g}"
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        return f"{value / 2**30:.4g}Gi" if value >= 2**30 else f"{value / 2**20:.4g}Mi"
    return str(value)
