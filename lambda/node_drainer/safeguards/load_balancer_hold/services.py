"""Which Services route through nodes, and where else a Service has targets. Reads only."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import islice

from ...drain.safeguard import DrainContext
from ...kube import nodes, pods
from ...kube.cluster import Cluster, path
from ...model.catalog import Catalog
from ...model.clock import from_text
from ...model.mark import EXCLUDE, MARKED
from ...model.node import Node
from ...model.pod import Pod
from ...model.selector import Selector
from ...model.wire import Json
from .bindings import ANNOTATIONS

# Nodes that a load balancer could still send traffic to. Those that are draining do not count, and as each
# drain marks its node before it asks, two cannot each rely on the other.
OTHER_NODES = f"!{EXCLUDE},!{MARKED},eks.amazonaws.com/compute-type!=fargate"
WITH_NODE_PORTS = {"fieldSelector": "spec.type!=ClusterIP"}
NODES_SECONDS = 15
# A pod that is not ready by now, or a drain that has not begun its hold by now, is not about to.
STARTING_SECONDS = 600


@dataclass(frozen=True)
class Service:
    """One whose targets are its pods, or with externalTrafficPolicy: Local the nodes of its pods."""

    namespace: str
    name: str
    selector: Selector

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @classmethod
    def if_local(cls, raw: Json) -> "Service | None":
        spec, metadata = raw["spec"], raw["metadata"]
        if not (routes_through_nodes(raw) and spec.get("externalTrafficPolicy") == "Local" and spec.get("selector")):
            return None
        return cls(metadata["namespace"], metadata["name"], Selector.from_api({"matchLabels": spec["selector"]}))


def routes_through_nodes(service: Json) -> bool:
    spec, annotations = service["spec"], service["metadata"].get("annotations", {})
    kind, targets = annotations.get(f"{ANNOTATIONS}type"), annotations.get(f"{ANNOTATIONS}nlb-target-type")
    to_pods = targets == "ip" or kind == "nlb-ip"
    has_node_port = any(port.get("nodePort") for port in spec.get("ports", ()))
    return has_node_port and (spec["type"] == "NodePort" or not to_pods)


def _routes_through_any_node(context: DrainContext) -> bool:
    def ask() -> bool:
        listed = context.clients.cluster.each(path("services"), limit=20, **WITH_NODE_PORTS)
        return any(routes_through_nodes(each) and not Service.if_local(each) for each in listed)

    return _any_service_routes_through_nodes(context) and context.reader.once("routing through any node", ask)


def can_leave(context: DrainContext, has_local_pods: bool) -> bool:
    """Whether load balancers can route through the node, and have another. The last one should stay in them."""
    cluster = context.clients.cluster
    if not (has_local_pods or _routes_through_any_node(context)):
        return False

    def two_others() -> list[str]:
        """Two, since in a plan one of them may be this node."""
        candidates = nodes.scan(cluster, labelSelector=OTHER_NODES, limit=5)
        return list(islice((node.name for node in candidates if node.ready == "True"), 2))

    return any(name != context.node.name for name in context.reader.once("other nodes", two_others, NODES_SECONDS))


def local_services(context: DrainContext, namespaces: set[str]) -> Catalog[Service]:
    if not _any_service_routes_through_nodes(context):
        return Catalog()
    return context.reader.catalog("services", Service.if_local, namespaces, False, **WITH_NODE_PORTS)


def _any_service_routes_through_nodes(context: DrainContext) -> bool:
    def ask() -> bool:
        listed = context.clients.cluster.each(path("services"), limit=20, **WITH_NODE_PORTS)
        return any(map(routes_through_nodes, listed))

    return context.reader.once("routing", ask)


class Elsewhere(Enum):
    """What a Service has besides its pods on this node."""

    TARGET = auto()
    # No target now, but one is on its way: a pod is starting, or an earlier drain is about to move one.
    SOON = auto()
    # Another pod is ready, and the load balancer has yet to call it healthy.
    UNHEALTHY = auto()
    NOTHING = auto()


def elsewhere(
    context: DrainContext, service: Service, stands_in: Callable[[Pod, Node], bool], now: float, max_age: float
) -> Elsewhere:
    """`stands_in` says whether the load balancer sends to another pod."""
    read = partial(_peers, context.clients.cluster, service, stands_in)
    peers = context.reader.once((service, context.node.drain_order), read, max_age)
    others = [(pod, its_node) for pod, its_node in peers if pod.node != context.node.name]
    # A drain that is behind ours waits for us, so its pod is one to count on.
    staying = [
        (pod, its_node)
        for pod, its_node in others
        if its_node and _takes_traffic(its_node) and not its_node.is_ahead_of(context.node)
    ]
    if staying:
        return Elsewhere.TARGET if any(stands_in(*each) for each in staying) else Elsewhere.UNHEALTHY
    return Elsewhere.SOON if any(_is_on_its_way(pod, its_node, now) for pod, its_node in others) else Elsewhere.NOTHING


def _peers(cluster: Cluster, service: Service, stands_in: Callable[[Pod, Node], bool]) -> list[tuple[Pod, Node | None]]:
    """The Service's pods, each serving one with its node. It stops at two nodes that are sure to stay targets."""
    found = []
    peer_nodes: dict[str, Node | None] = {}
    sure = set()
    for pod in pods.scan(cluster, service.namespace, labelSelector=service.selector.to_text(), limit=5):
        if pod.serving and pod.node not in peer_nodes:
            peer_nodes[pod.node] = nodes.get(cluster, pod.node)
        its_node = peer_nodes[pod.node] if pod.serving else None
        found.append((pod, its_node))
        if its_node and _takes_traffic(its_node) and not its_node.has_any_mark and stands_in(pod, its_node):
            sure.add(its_node.name)
        if len(sure) == 2:
            break
    return found


def is_half_out(context: DrainContext, service: Service) -> bool:
    """Whether drains have taken half of a Local Service's nodes out of load balancers, with its pods still on them."""
    cluster = context.clients.cluster

    def excluded() -> set[str]:
        """A drain that is behind ours may be waiting for our pod to move, so we must not wait for it."""
        listed = nodes.scan(cluster, labelSelector=f"{MARKED},{EXCLUDE}")
        return {node.name for node in listed if node.is_ahead_of(context.node)}

    def ask() -> bool:
        out = context.reader.once("excluded nodes", excluded, NODES_SECONDS)
        selected = pods.scan(cluster, service.namespace, labelSelector=service.selector.to_text()) if out else ()
        peer_nodes = {pod.node for pod in selected if pod.serving}
        return bool(peer_nodes & out) and 2 * len(peer_nodes & out) >= len(peer_nodes)

    return context.reader.watches and context.reader.once(("half out", service), ask, NODES_SECONDS)


def _takes_traffic(node: Node) -> bool:
    return node.ready == "True" and EXCLUDE not in node.labels


def _is_on_its_way(pod: Pod, its_node: Node | None, now: float) -> bool:
    if pod.serving:
        mark = its_node.mark if its_node else None
        return mark is not None and ("excluded_at" in mark or now - from_text(mark["time"]) < STARTING_SECONDS)
    if pod.deleted_at is not None:  # A StatefulSet makes its replacement only once it has gone.
        return now - pod.deleted_at < STARTING_SECONDS
    return not (pod.finished or pod.failing or pod.unschedulable) and now - pod.created < STARTING_SECONDS
