"""What `plan` reads of the cluster, cut down as it arrives."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from ...kube import scheduling
from ...kube.cluster import Cluster, path, tolerating
from ...model.demand import Choice, Demand
from ...model.host import Host
from ...model.job import fails_on_eviction
from ...model.node import Node
from ...model.pod import Pod
from ...model.wire import Json, batches
from ...model.workload import should_serve, subject
from .neighbours import Neighbours
from .replicas import Replicas

K = TypeVar("K")
V = TypeVar("V")

# Labels that all replicas of one controller share, with few others.
FAMILY_LABELS = ("pod-template-hash", "controller-revision-hash")
# How many other nodes a small plan looks at for room, before it reads them all.
SAMPLE = 20


class Listed(NamedTuple):
    node: Node
    allocatable: dict[str, int]


def list_nodes(cluster: Cluster) -> list[Listed]:
    return [Listed(Node.parse(raw), scheduling.allocatable(raw)) for raw in cluster.each(path("nodes"))]


class Census:
    def __init__(self, cluster: Cluster, nodes: Sequence[Listed], planned: Collection[str]) -> None:
        self._cluster = cluster
        self.hosts = {each.node.name: Host.of(each.node, each.allocatable) for each in nodes}
        self.neighbours = Neighbours()
        self.replicas_of: dict[str, Replicas] = defaultdict(Replicas)
        # For the nodes to plan only. A pod and its demand have the same index.
        self.pods: dict[str, list[Pod]] = {name: [] for name in planned}
        self.demands: dict[str, list[Demand]] = {name: [] for name in planned}
        self.volumes: dict[tuple[str, str], Choice | None] = {}
        # By UID, whether an eviction makes the Job fail.
        self.jobs: dict[str, bool] = {}
        # The kinds that the function may not list, and what was not judged for lack of them.
        self.forbidden: dict[str, str] = {}
        self._shared_demands: dict[Demand, Demand] = {}

    def read_all(self) -> None:
        """One paged list, rather than one for each node."""
        for raw in self._cluster.each(path("pods")):
            self._add(raw)
        self._read_volumes_and_jobs()

    def read_sample(self) -> None:
        """The planned nodes, their pods' fellow replicas, and a few other nodes. It forgets the remaining nodes."""
        others = [name for name in self.hosts if name not in self.pods]
        sample = others[:: max(len(others) // SAMPLE, 1)][:SAMPLE]
        self.hosts = {name: self.hosts[name] for name in (*self.pods, *sample) if name in self.hosts}
        seen: set[str] = set()

        def add(listed: Iterable[Json]) -> None:
            for raw in listed:
                if raw["metadata"]["uid"] not in seen:
                    seen.add(raw["metadata"]["uid"])
                    self._add(raw)

        # The empty name selects the pods that have no node yet.
        for name in (*self.pods, *sample, ""):
            add(self._cluster.each(path("pods"), fieldSelector=f"spec.nodeName={name}"))
        add(self._siblings([pod for pods in self.pods.values() for pod in pods if should_serve(pod)]))
        self._read_volumes_and_jobs()

    def _siblings(self, replicas: Sequence[Pod]) -> Iterator[Json]:
        """The other replicas of these pods, without a list of all pods."""
        for label in FAMILY_LABELS:
            values = sorted({pod.labels[label] for pod in replicas if label in pod.labels})
            for batch in batches(values, 50):
                yield from self._cluster.each(path("pods"), labelSelector=f"{label} in ({','.join(batch)})")
        # The pods of a ReplicaSet that no Deployment made have neither label.
        unlabelled = (pod for pod in replicas if not any(label in pod.labels for label in FAMILY_LABELS))
        for namespace in sorted({pod.namespace for pod in unlabelled}):
            yield from self._cluster.each(path("pods", namespace))

    def _read_volumes_and_jobs(self) -> None:
        kept = [pod for pods in self.pods.values() for pod in pods if not pod.finished]
        if any(pod.claims for pod in kept):
            missed = "Volumes' zones and local disks were not judged."
            self.volumes = self._if_allowed("persistentvolumes", missed, scheduling.volume_places)
        if any(pod.owner and pod.owner.kind == "Job" for pod in kept):
            self.jobs = self._if_allowed("jobs", "Whether a Job will fail was not judged.", _jobs)

    def _add(self, raw: Json) -> None:
        pod = Pod.parse(raw)
        demand = scheduling.demand(raw)
        if pod.pinned:
            demand = demand._replace(unscheduled="its controller names its node")
        demand = self._shared_demands.setdefault(demand, demand)
        if should_serve(pod):
            self.replicas_of[subject(pod)].add(pod)
        # A pod that is being deleted is about to give its room back.
        if pod.node in self.hosts and not pod.finished and pod.deleted_at is None:
            self.hosts[pod.node].take(demand)
            self.neighbours.add(pod, demand, self.hosts[pod.node])
        if pod.node in self.pods:
            self.pods[pod.node].append(pod)
            self.demands[pod.node].append(demand)

    def _if_allowed(self, kind: str, missed: str, read: Callable[[Cluster], dict[K, V]]) -> dict[K, V]:
        """Where people apply the RBAC themselves, an upgraded function runs with the old rules for a while."""
        with tolerating(403):
            return read(self._cluster)
        self.forbidden[kind] = missed
        return {}


def _jobs(cluster: Cluster) -> dict[str, bool]:
    return {job["metadata"]["uid"]: fails_on_eviction(job) for job in cluster.each(path("batch/jobs"))}
