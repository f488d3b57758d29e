"""Which target groups concern a node, by the cluster's TargetGroupBindings and Services. Reads only."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...aws import balancers
from ...kube.cluster import Cluster, path, tolerating
from ...kube.reader import Reader
from ...model.node import Node
from ...model.pod import Pod
from ...model.selector import Selector
from ...model.wire import Json

_OF_THE_CONTROLLER = "elbv2.k8s.aws/v1beta1/targetgroupbindings"
_OF_AUTO_MODE = "eks.amazonaws.com/v1/targetgroupbindings"
ANNOTATIONS = "service.beta.kubernetes.io/aws-load-balancer-"


class Binding(NamedTuple):
    """What sends a Service's traffic to nodes or to pods."""

    # A target group's ARN, or else the name of a load balancer that the in-tree controller has made.
    group: str
    namespace: str
    service: str
    to_pods: bool = False
    nodes: Selector = Selector(())
    # The load balancer is no Classic one, so it has target groups of its own.
    is_network: bool = False

    @classmethod
    def parse(cls, raw: Json) -> "Binding":
        spec = raw["spec"]
        namespace, service = raw["metadata"]["namespace"], spec["serviceRef"]["name"]
        nodes = Selector.from_api(spec.get("nodeSelector") or {})
        return cls(spec.get("targetGroupARN", ""), namespace, service, spec.get("targetType") == "ip", nodes)

    def __str__(self) -> str:
        return f"{balancers.short_name(self.group)} of Service {self.namespace}/{self.service}"


def _bindings(cluster: Cluster, reader: Reader) -> list[Binding]:
    def read() -> list[Binding]:
        found: list[Binding] = []
        with tolerating(404):  # The load balancer controller is not installed.
            found += map(Binding.parse, cluster.each(path(_OF_THE_CONTROLLER)))
        # Where people apply the RBAC, an upgraded function has the old rules for a while.
        with tolerating(403, 404):
            found += map(Binding.parse, cluster.each(path(_OF_AUTO_MODE)))
        return [each for each in found if each.group]

    return reader.once("bindings", read)


def of_pods(cluster: Cluster, reader: Reader, pods: Sequence[Pod]) -> Iterator[tuple[Binding, Pod]]:
    """Each target group that sends straight to one of these pods."""
    namespaces = {pod.namespace for pod in pods}
    for binding in _bindings(cluster, reader) if pods else ():
        if binding.to_pods and binding.namespace in namespaces:
            selector = selector_of(cluster, reader, binding)
            near = (pod for pod in pods if pod.namespace == binding.namespace and pod.address)
            yield from ((binding, pod) for pod in near if selector and selector.matches(pod.labels))


def selector_of(cluster: Cluster, reader: Reader, binding: Binding) -> Selector | None:
    def read() -> Selector | None:
        its_service = f"metadata.name={binding.service}"
        for service in cluster.each(path("services", binding.namespace), fieldSelector=its_service):
            if labels := service["spec"].get("selector"):
                return Selector.from_api({"matchLabels": labels})
        return None

    return reader.once(("selector", binding.namespace, binding.service), read)


def of_node(cluster: Cluster, reader: Reader, node: Node) -> list[Binding]:
    """Those that send to the node itself."""
    bindings = _bindings(cluster, reader)
    found = [each for each in bindings if not each.to_pods and each.nodes.matches(node.labels)]
    bound = {(each.namespace, each.service) for each in bindings}
    for service in cluster.each(path("services"), fieldSelector="spec.type=LoadBalancer"):
        metadata = service["metadata"]
        annotations = metadata.get("annotations", {})
        kind = annotations.get(f"{ANNOTATIONS}type", "")
        only = annotations.get(f"{ANNOTATIONS}target-node-labels", "")
        is_claimed = "loadBalancerClass" in service["spec"] or (metadata["namespace"], metadata["name"]) in bound
        is_in_tree = kind in ("", "nlb") and not is_claimed
        if is_in_tree and service.get("status", {}).get("loadBalancer") and _has_labels(node, only):
            name = f"a{metadata['uid'].replace('-', '')}"[:32]
            found.append(Binding(name, metadata["namespace"], metadata["name"], is_network=bool(kind)))
    return found


def _has_labels(node: Node, written: str) -> bool:
    pairs = (each.partition("=") for each in written.split(",") if each.strip())
    return all(
        key.strip() in node.labels and value.strip() in ("", node.labels[key.strip()]) for key, _, value in pairs
    )
