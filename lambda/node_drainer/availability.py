"""The requests behind keep_available: is there a ready replica elsewhere, and the restart that makes one."""

from dataclasses import replace

from . import node as nodes
from .cluster import Cluster, ClusterError, path
from .deployments import Deployment, Kept, name_of
from .node import MARKED, Node
from .pods import RESTARTED, Pod
from .policy import short
from .report import log

RETRY_SECONDS = 15


def take_turn(cluster: Cluster, node: Node) -> Node:
    """Give the node its place in a queue of all draining nodes.

    Two nodes that each hold a replica must not each count on the other's. So a drain counts only on nodes that
    are unmarked or behind it. The place is a version of the node from after it was marked, so a node that was
    seen unmarked is sure to get a later one.
    """
    return nodes.amend(cluster, node, turn=lambda node: node.mark.get("turn", int(node.version)))


def is_ready_elsewhere(cluster: Cluster, node: Node, deployment: Deployment) -> bool:
    """Asked just before the eviction, and of the API server itself: a watch may be behind."""
    draining = nodes.scan(cluster, labelSelector=MARKED)
    ahead = {node.name, *(each.name for each in draining if each.mark.get("turn", 0) <= node.mark["turn"])}
    listed = cluster.each(path("pods", deployment.namespace), labelSelector=deployment.selector.to_text(), limit=50)
    return any(
        pod.ready
        and pod.deleted_at is None
        and pod.node not in ahead
        and name_of(pod) == (deployment.namespace, deployment.name)
        for pod in map(Pod.parse, listed)
    )


class Restarts:
    """Starts the restarts that a pass asks for, once each."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._next_try: dict[str, float] = {}
        self._refused: dict[str, str] = {}

    def with_refusals(self, kept: dict[str, Kept]) -> dict[str, Kept]:
        return {uid: replace(each, obstacle=self._refused.get(uid, each.obstacle)) for uid, each in kept.items()}

    def start(self, node: Node, pod: Pod, deployment: Deployment, now: float) -> Node:
        # If the template differs from the pod, a restart is under way: this drain's, or another node's.
        if pod.restarted != deployment.restarted:
            return node
        if made := node.mark.get("restarts", {}).get(short(pod.uid)):
            if int(deployment.version) > made:  # Otherwise the watch is only behind our own write.
                self._refused[pod.uid] = "its restart was undone, perhaps by a GitOps tool"
            return node
        if now < self._next_try.get(pod.uid, 0):
            return node
        self._next_try[pod.uid] = now + RETRY_SECONDS
        # The value is the same for the whole drain, so a repeat changes nothing.
        annotations = {RESTARTED: f"{node.instance_id} at {node.mark['time']}"}
        patch = {"spec": {"template": {"metadata": {"annotations": annotations}}}}
        try:
            url = path("apps/deployments", deployment.namespace, deployment.name)
            version = {short(pod.uid): int(self._cluster.request("PATCH", url, patch)["metadata"]["resourceVersion"])}
        except ClusterError as error:
            if error.status in (400, 403, 422) or "webhook" in str(error):
                self._refused[pod.uid] = f"the restart was refused: {error}"
            return node
        log.info("Restarted", deployment=f"{deployment.namespace}/{deployment.name}")
        return nodes.amend(self._cluster, node, restarts=lambda node: node.mark.get("restarts", {}) | version)
