"""Whether a pod would find a place on some of a group's nodes."""

from collections.abc import Collection, Iterable
from itertools import islice

from ..kube import scheduling
from ..kube.cluster import path
from ..model.demand import LOWEST
from ..model.host import Host
from ..model.node import Node
from ..model.wire import Json
from ..outside.clients import Clients

# Each costs a list of its pods.
MOST_TRIED = 10
_ZONE = "topology.kubernetes.io/zone"


class Homes:
    def __init__(self, clients: Clients, nodes: Iterable[Node | None], despite: Collection[str]) -> None:
        """`despite` are the keys of taints that are about to come off."""
        self._cluster = clients.cluster
        self._hosts = [Host.of(node, {}) for node in nodes if node and node.ready == "True"]
        for host in self._hosts:
            host.taints = [each for each in host.taints if each["key"] not in despite]

    def place(self, pod: Json, zone: str = "") -> str:
        """The name of a node that suits it and has the room, which is then taken. Its volume is in `zone`."""
        demand = scheduling.demand(pod)
        suitable = (each for each in self._hosts if each.suits(demand.rules) and zone in ("", each.labels.get(_ZONE)))
        for host in map(self._filled, islice(suitable, MOST_TRIED)):
            if not host.lacks(demand.requests, LOWEST):
                host.free(LOWEST).subtract(dict(demand.requests))
                return host.name
        return ""

    def _filled(self, host: Host) -> Host:
        if not host.allocatable:
            host.allocatable = scheduling.allocatable(self._cluster.get(path("nodes", name=host.name)) or {})
            running = f"spec.nodeName={host.name},status.phase!=Succeeded,status.phase!=Failed"
            for pod in self._cluster.each(path("pods"), fieldSelector=running):
                host.take(scheduling.demand(pod))
        return host
