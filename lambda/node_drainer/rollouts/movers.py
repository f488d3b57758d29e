"""What a node's pods say about its place in line: what they need, which go first, and whether any has a way out."""

from collections.abc import Collection, Sequence

from ..action.kinds import terms_of
from ..drain.decide import stays
from ..health.fit import Needs
from ..kube import scheduling
from ..kube.cluster import path
from ..model.host import Host, Mover
from ..model.mark import MARKED
from ..model.node import Node, is_passing
from ..model.pod import Pod
from ..model.record import Record
from ..model.view import View
from ..outside.clients import Clients
from .marks import IN_LINE, ROLE
from .place import Place

MOST_FIRST = 100


def movers_on(clients: Clients, record: Record, node: Node) -> list[Mover]:
    view = View(clients.clock.now(), terms_of(clients.installation, record), node, ())
    listed = clients.cluster.each(path("pods"), fieldSelector=f"spec.nodeName={node.name}")
    parsed = ((Pod.parse(raw), raw) for raw in listed)
    leaving = ((pod, raw) for pod, raw in parsed if not (pod.deleted_at or pod.agent or stays(pod, view)))
    return [Mover(pod, scheduling.demand(raw)) for pod, raw in leaving]


def place_of(node: Node, movers: Sequence[Mover]) -> Place:
    average = sum(each.cpu for each in movers) / max(len(movers), 1)
    large = [each for each in movers if each.pod.claims and each.cpu > average]
    tolerations = [set(each.demand.rules.tolerations) for each in movers]
    requested = {name for each in movers for name, _ in each.demand.requests}
    needs = Needs(
        taints=[each["key"] for each in node.taints if not is_passing(each)],
        tolerations=[dict(each) for each in set.intersection(*tolerations or [set()])],
        devices=[each for each in node.devices if each in requested],
    )
    rank = max((each.cpu + 1 for each in movers if each.pod.claims), default=0)
    return Place("waiting", needs=needs, first=[each.pod.short_uid for each in large[:MOST_FIRST]], rank=rank)


def has_a_way_out(clients: Clients, node: Node, movers: Sequence[Mover], leaving: Collection[str]) -> bool:
    """Whether a node outside the line suits any of the pods, room aside. One that is still starting counts."""
    wanted = {each.demand.rules for each in movers}
    for raw in clients.cluster.each(path("nodes"), labelSelector=f"!{MARKED}", limit=50):
        other = Node.parse(raw)
        if other.name != node.name and other.instance_id not in leaving and other.annotations.get(ROLE) != IN_LINE:
            host = Host.of(other, {})
            host.taints = [each for each in host.taints if other.cordoned or not is_passing(each)]
            if any(map(host.suits, wanted)):
                return True
    return False
