"""Whether pods would find a place on some nodes, room included. It asks for the lookups that this takes."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice

from ...model.demand import Demand
from ...model.host import Host
from ...model.node import Node
from ...model.pod import Pod
from ..snapshot import NOT_READ, Unknown, look_up
from .view import Draft

# Each costs a list of its pods.
MOST_TRIED = 10
_ZONE = "topology.kubernetes.io/zone"


class CandidateNodes:
    def __init__(self, draft: Draft, nodes: Iterable[Node], despite: Collection[str] = ()) -> None:
        """`despite` has the keys of taints that are about to come off."""
        self._lookups = draft.snapshot.lookups
        self._wanted = draft.decision.wanted
        self._hosts = [Host.of(node, {}, despite) for node in nodes if node.ready == "True"]
        self._taken: dict[str, Counter[str]] = {}

    def takes(self, pod: Pod, zone: str = "") -> bool | Unknown:
        """Whether a node suits the pod and has the room, which is then taken. The pod's volume is in `zone`."""
        if not self._hosts:
            return False
        if pod.uid not in self._lookups.demands:
            self._wanted.demands[pod.uid] = pod
        demand = self._lookups.demands.get(pod.uid, NOT_READ)
        return demand if isinstance(demand, Unknown) else self.meets(demand, zone)

    def meets(self, demand: Demand, zone: str = "") -> bool | Unknown:
        suitable = (each for each in self._hosts if each.suits(demand.rules) and zone in ("", each.labels.get(_ZONE)))
        for host in islice(suitable, MOST_TRIED):
            room = look_up(self._lookups.room, self._wanted.room, host.name)
            if isinstance(room, Unknown):
                return room
            taken = self._taken.setdefault(host.name, Counter())
            if all(room[resource] - taken[resource] >= amount for resource, amount in demand.requests):
                taken.update(dict(demand.requests))
                return True
        return False
