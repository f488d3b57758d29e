"""What `plan` reads of the whole cluster: one paged list of each kind, cut down as it arrives."""

from collections import defaultdict
from collections.abc import Callable, Collection
from sys import intern
from typing import TypeVar

from ..kube import scheduling
from ..kube.cluster import Cluster, ClusterError, path
from ..model.demand import Choice, Demand
from ..model.hosts import Host
from ..model.job import fails_on_eviction
from ..model.neighbours import Neighbours
from ..model.node import Node
from ..model.pod import Pod
from ..model.readiness import Standing, should_serve, subject
from ..model.wire import Json

K = TypeVar("K")
V = TypeVar("V")


class Census:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.hosts: dict[str, Host] = {}
        self.neighbours = Neighbours()
        self.standings: dict[str, Standing] = defaultdict(Standing)
        # For the nodes to plan only. A pod and its demand have the same index.
        self.pods: dict[str, list[Pod]] = {}
        self.demands: dict[str, list[Demand]] = {}
        self.volumes: dict[tuple[str, str], Choice | None] = {}
        # By UID, whether an eviction makes the Job fail.
        self.jobs: dict[str, bool] = {}
        # The kinds that the function may not list, and what was not judged for lack of them.
        self.forbidden: dict[str, str] = {}
        self._shared_demands: dict[Demand, Demand] = {}
        self._shared_labels: dict[int, dict[str, str]] = {}

    def read_nodes(self, instance_ids: Collection[str]) -> dict[str, Node]:
        """Returns the nodes of these instances."""
        joined = {}
        for raw in self._cluster.each(path("nodes")):
            self._share_labels(raw)
            node = Node.parse(raw)
            self.hosts[node.name] = Host.of(node, scheduling.allocatable(raw))
            if node.instance_id in instance_ids:
                joined[node.instance_id] = node
        return joined

    def read_pods(self, planned: Collection[str]) -> None:
        """Reads every pod, since any may take up room. It keeps those of these nodes."""
        self.pods = {name: [] for name in planned}
        self.demands = {name: [] for name in planned}
        for raw in self._cluster.each(path("pods")):
            self._add(raw)
        kept = [pod for pods in self.pods.values() for pod in pods if not pod.finished]
        if any(pod.claims for pod in kept):
            missed = "Volumes' zones and local disks were not judged."
            self.volumes = self._if_allowed("persistentvolumes", missed, scheduling.volume_places)
        if any(pod.owner and pod.owner.kind == "Job" for pod in kept):
            self.jobs = self._if_allowed("jobs", "Whether a Job will fail was not judged.", _jobs)

    def _add(self, raw: Json) -> None:
        self._share_labels(raw)
        pod = Pod.parse(raw)
        demand = scheduling.demand(raw)
        if pod.sticky and scheduling.is_pinned(raw):
            demand = demand._replace(unscheduled="its controller names its node")
        demand = self._shared_demands.setdefault(demand, demand)
        if should_serve(pod):
            self.standings[subject(pod)].add(pod)
        # A pod that is being deleted is about to give its room back.
        if pod.node in self.hosts and not pod.finished and pod.deleted_at is None:
            self.hosts[pod.node].take(demand)
            self.neighbours.add(pod, demand, self.hosts[pod.node])
        if pod.node in self.pods:
            self.pods[pod.node].append(pod)
            self.demands[pod.node].append(demand)

    def _share_labels(self, raw: Json) -> None:
        """Labels would be most of a plan's memory, and replicas have the same ones."""
        labels = raw["metadata"].get("labels", {})
        key = hash(tuple(labels.items()))
        if self._shared_labels.get(key) != labels:
            self._shared_labels[key] = {intern(name): intern(value) for name, value in labels.items()}
        raw["metadata"]["labels"] = self._shared_labels[key]

    def _if_allowed(self, kind: str, missed: str, read: Callable[[Cluster], dict[K, V]]) -> dict[K, V]:
        """Where people apply the RBAC themselves, an upgraded function runs with the old rules for a while."""
        try:
            return read(self._cluster)
        except ClusterError as error:
            if error.status != 403:
                raise
            self.forbidden[kind] = missed
            return {}


def _jobs(cluster: Cluster) -> dict[str, bool]:
    return {job["metadata"]["uid"]: fails_on_eviction(job) for job in cluster.each(path("batch/jobs"))}
