"""Proofs that pods which each fit somewhere cannot all fit, in whatever order the scheduler takes them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...model.demand import amount
from ...model.host import Host

# Pods that are confined to this many nodes or fewer get a proof of their own. More would cost much, and find little.
CONFINED = 8


class Claimant(NamedTuple):
    uid: str
    requests: Mapping[str, int]
    # Every node that could take it.
    places: frozenset[Host]


class Shortage(NamedTuple):
    uids: list[str]
    why: str


def shortage(claimants: Sequence[Claimant], priority: int) -> Shortage | None:
    corners = dict.fromkeys(each.places for each in claimants if len(each.places) <= CONFINED)
    groups = [claimants, *([each for each in claimants if each.places <= corner] for corner in corners)]
    for group in groups:
        for resource in sorted({resource for each in group for resource in each.requests}):
            found = _of_resource(group, resource, priority)
            if found:
                return found
    return None


def _of_resource(claimants: Sequence[Claimant], resource: str, priority: int) -> Shortage | None:
    """Takes the largest pod, then the two largest, and so on, until they need more than their places have."""
    asking = [each for each in claimants if resource in each.requests]
    asking.sort(key=lambda each: each.requests[resource], reverse=True)
    free: dict[Host, int] = {}
    needed = 0
    found = None
    for count, claimant in enumerate(asking, 1):
        smallest = claimant.requests[resource]
        needed += smallest
        for host in claimant.places.difference(free):
            free[host] = host.free(priority)[resource]
        total = sum(free.values())
        slots = sum(value // smallest for value in free.values())
        if needed > total:
            why = f"{count} pods need {amount(resource, needed)} {resource}, with {amount(resource, total)} free"
        elif count > slots:
            why = f"{count} pods need {amount(resource, smallest)} {resource} or more each, with room for {slots}"
        else:
            continue
        found = Shortage([each.uid for each in asking[:count]], why)
    return found
