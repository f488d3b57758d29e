"""Which target groups concern a node, by the cluster's TargetGroupBindings and Services. Reads only."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ...kube.cluster import Cluster, path, tolerating
from ...kube.reader import Reader
from ...model.node import Node
from ...model.pod import Pod
from ...model.selector import Selector
from ...model.wire import Json

_KIND = "elbv2.k8s.aws/v1beta1/targetgroupbindings"
ANNOTATIONS = "service.beta.kubernetes.io/aws-load-balancer-"


class Binding(NamedTuple):
    group: str
    namespace: str
    service: str
    to_pods: bool
    nodes: Selector

    @classmethod
    def parse(cls, raw: Json) -> "Binding":
        spec = raw["spec"]
        namespace, service = raw["metadata"]["namespace"], spec["serviceRef"]["name"]
        nodes = Selector.from_api(spec.get("nodeSelector") or {})
        return cls(spec.get("targetGroupARN", ""), namespace, service, spec.get("targetType") == "ip", nodes)


def _bindings(cluster: Cluster, reader: Reader) -> list[Binding]:
    def read() -> list[Binding]:
        with tolerating(404):  # The load balancer controller is not installed.
            return [each for each in map(Binding.parse, cluster.each(path(_KIND))) if each.group]
        return []

    return reader.once(_KIND, read)


def of_pods(cluster: Cluster, reader: Reader, pods: Sequence[Pod]) -> Iterator[tuple[str, Pod]]:
    """Each target group that sends straight to one of these pods."""
    namespaces = {pod.namespace for pod in pods}
    for binding in _bindings(cluster, reader) if pods else ():
        if binding.to_pods and binding.namespace in namespaces:
            selector = reader.once(binding, partial(_selector, cluster, binding))
            near = (pod for pod in pods if pod.namespace == binding.namespace and pod.address)
            yield from ((binding.group, pod) for pod in near if selector and selector.matches(pod.labels))


def _selector(cluster: Cluster, binding: Binding) -> Selector | None:
    for service in cluster.each(path("services", binding.namespace), fieldSelector=f"metadata.name={binding.service}"):
        if labels := service["spec"].get("selector"):
            return Selector.from_api({"matchLabels": labels})
    return None


def of_node(cluster: Cluster, reader: Reader, node: Node) -> tuple[list[str], list[str]]:
    """The target groups and Classic Load Balancers that send to it, and the names of the in-tree controller's NLBs."""
    bindings = _bindings(cluster, reader)
    groups = [each.group for each in bindings if not each.to_pods and each.nodes.matches(node.labels)]
    bound = {(each.namespace, each.service) for each in bindings}
    networks: list[str] = []
    for service in cluster.each(path("services"), fieldSelector="spec.type=LoadBalancer"):
        metadata = service["metadata"]
        annotations = metadata.get("annotations", {})
        kind = annotations.get(f"{ANNOTATIONS}type", "")
        only = annotations.get(f"{ANNOTATIONS}target-node-labels", "")
        is_claimed = "loadBalancerClass" in service["spec"] or (metadata["namespace"], metadata["name"]) in bound
        is_in_tree = kind in ("", "nlb") and not is_claimed
        if is_in_tree and service.get("status", {}).get("loadBalancer") and _has_labels(node, only):
            (networks if kind else groups).append(f"a{metadata['uid'].replace('-', '')}"[:32])
    return groups, networks


def _has_labels(node: Node, written: str) -> bool:
    pairs = (each.partition("=") for each in written.split(",") if each.strip())
    return all(
        key.strip() in node.labels and value.strip() in ("", node.labels[key.strip()]) for key, _, value in pairs
    )
