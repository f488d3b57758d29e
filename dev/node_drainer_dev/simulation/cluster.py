"""Nodes, workloads, a scheduler and kubelets. They know the truth about what works where."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from math import ceil
from random import Random

from node_drainer.model.node import Node
from node_drainer.model.pod import Owner, Pod
from node_drainer.model.workload import POD_NAME, REVISION, TEMPLATE_HASH

from .scenario import NEW_IMAGE, App, Flaw, Scenario
from .timeline import START, Timeline

NAMESPACE = "shop"
LABEL = "example.com/pool"
ZONE = "topology.kubernetes.io/zone"
AGENT = "kube-system/agent"
STOP_SECONDS = 5
CRASH_SECONDS = 2
# In a larger cluster, nodes that are next to each other in line do not run the same workloads.
SHUFFLED_ABOVE = 12
DAY = 24 * 3600


@dataclass(eq=False)
class SimNode:
    """A node that has joined, and what runs on it."""

    node: Node
    image: str
    zone: str
    room: int
    agent_at: float
    # An old node has every image in its cache.
    is_old: bool
    is_registered: bool = True
    # Its place among the draining nodes, while it is marked.
    drain_order: int = 0
    pods: dict[str, "Replica"] = field(default_factory=dict)
    # By workload, when its image is or will be there.
    pulled_at: dict[str, float] = field(default_factory=dict)


@dataclass(eq=False)
class SimWorkload:
    app: App
    wanted: int
    revision: int = 1
    broken_revision: int = 0
    pods: dict[str, "Replica"] = field(default_factory=dict)
    # By member, the zone of its volume.
    zones: dict[int, str] = field(default_factory=dict)
    listeners: dict[object, Callable[[], None]] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{'StatefulSet' if self.app.is_stateful else 'Deployment'} {NAMESPACE}/{self.app.name}"

    @property
    def max_unavailable(self) -> int:
        return max(ceil(self.app.budget_share * self.wanted), 1)

    @property
    def live(self) -> list["Replica"]:
        return [each for each in self.pods.values() if each.pod.deleted_at is None]

    @property
    def ready(self) -> int:
        return sum(each.pod.serving for each in self.pods.values())


@dataclass(eq=False)
class Replica:
    workload: SimWorkload
    pod: Pod
    revision: int
    member: int
    machine: SimNode | None = None
    is_jinxed: bool = False
    # Its present run will end in a crash within seconds.
    is_doomed: bool = False
    # The group whose drain evicted the pod that this one stands for.
    moved_by: str = ""


class SimCluster:
    def __init__(self, scenario: Scenario, timeline: Timeline) -> None:
        self._scenario = scenario
        self._time = timeline
        self._numbers = count(1)
        self.machines: dict[str, SimNode] = {}
        self.workloads = {app.name: SimWorkload(app, app.replicas) for app in scenario.apps}
        self.unscheduled: dict[str, Replica] = {}
        self.database_is_away = False
        self.on_change: Callable[[], None] = lambda: None
        self.on_pod: Callable[[Replica], None] = lambda _: None
        # The nodes that take pods, by how many soft taints they have. It is made again after any node has changed.
        self._open: list[list[SimNode]] | None = None
        self._next_node = 0
        self._evicted_by: dict[SimWorkload, list[str]] = {}

    def join(self, instance_id: str, image: str, zone: str, is_old: bool = False) -> SimNode:
        now, has_label = self._time.time, not (image == NEW_IMAGE and self._scenario.flaw is Flaw.LACKS_LABEL)
        since = START - DAY if is_old else now
        labels = {ZONE: zone} | ({LABEL: "a"} if has_label else {})
        name = f"node-{int(instance_id[2:], 16)}"
        node = Node(name, name, f"aws:///{zone}/{instance_id}", since, labels=labels, ready_since=since)
        machine = SimNode(node, image, zone, self._scenario.room, since + self._scenario.agent_seconds, is_old)
        self.machines[instance_id] = machine
        if not is_old:
            self._time.after(self._scenario.agent_seconds, self.on_change)
        self.set_node(machine, node)
        return machine

    def named(self, name: str) -> SimNode | None:
        return self.machines.get(f"i-{int(name.removeprefix('node-')):017x}")

    def set_node(self, machine: SimNode, node: Node, is_news: bool = True) -> None:
        machine.node, self._open = node, None
        if is_news:
            self.on_change()
        if self.unscheduled:
            self._time.after(0.5, self._schedule_all)

    def power_off(self, instance_id: str) -> list[Replica]:
        """Returns the pods that got no SIGTERM."""
        machine = self.machines.pop(instance_id, None)
        if machine is None:
            return []
        self._open = None
        killed = [each for each in machine.pods.values() if each.pod.deleted_at is None]
        for replica in list(machine.pods.values()):
            self._remove(replica)
        return killed

    def populate(self) -> None:
        """Each workload's pods, spread over the nodes and ready since yesterday."""
        machines, long_ago = list(self.machines.values()), START - DAY
        random = Random(self._scenario.seed)
        for workload in self.workloads.values():
            for member in range(workload.wanted):
                if self._next_node % len(machines) == 0 and len(machines) > SHUFFLED_ABOVE:
                    random.shuffle(machines)
                replica = self._new_replica(workload, member, long_ago)
                self._bind(replica, machines[self._next_node % len(machines)])
                self._next_node += 1
                since = long_ago + (workload.app.start_seconds if self._scenario.has_slow_history else 10)
                self._set(replica, ready=True, phase="Running", since=since, main_runs=True, idle_since=None)

    def may_evict(self, replica: Replica) -> bool:
        """By its budget, and the API server's rules for pods that are not ready."""
        workload = replica.workload
        if not workload.app.has_budget or replica.pod.phase == "Pending":
            return True
        return workload.ready - replica.pod.ready >= workload.wanted - workload.max_unavailable

    def evict(self, replica: Replica, by: str = "") -> None:
        if replica.pod.deleted_at is None:
            self._evicted_by.setdefault(replica.workload, []).append(by or replica.moved_by)
            self._set(replica, deleted_at=self._time.time + 30)
            self._time.after(STOP_SECONDS, partial(self._remove, replica))
            self.scale(replica.workload)

    def release(self, workload: SimWorkload, revision: int) -> None:
        """All pods are replaced at once, as with the strategy Recreate."""
        workload.revision = revision
        for replica in workload.live:
            self.evict(replica)
        self._evicted_by.pop(workload, None)
        for replica in workload.live:
            replica.moved_by = ""

    def scale(self, workload: SimWorkload) -> None:
        """What its controller does. A StatefulSet makes a member again only once the old pod has gone."""
        if workload.app.is_stateful:
            missing = sorted(set(range(workload.wanted)) - {each.member for each in workload.pods.values()})
        else:
            missing = [0] * (workload.wanted - len(workload.live))
        for member in missing:
            replica = self._new_replica(workload, member, self._time.time // 1)
            groups = self._evicted_by.get(workload)
            replica.moved_by = groups.pop() if groups else ""
            self._schedule(replica)
        for replica in sorted(workload.live, key=lambda each: not each.pod.ready)[workload.wanted :]:
            self._remove(replica)

    def _new_replica(self, workload: SimWorkload, member: int, created: float) -> Replica:
        app, number, revision = workload.app, next(self._numbers), f"r{workload.revision}"
        if app.is_stateful:
            name, owner = f"{app.name}-{member}", Owner("StatefulSet", app.name, app.name)
            labels = {POD_NAME: name, REVISION: revision}
        else:
            replica_set = f"{app.name}-{revision}"
            name, owner = f"{replica_set}-{number}", Owner("ReplicaSet", replica_set, replica_set)
            labels = {TEMPLATE_HASH: revision}
        pod = Pod(NAMESPACE, name, f"pod-{number}", labels, owner=owner, phase="Pending", ready=False, since=created)
        claims = (name,) if app.is_stateful else ()
        pod = _changed(pod, created=created, idle_since=created, claims=claims, probed=app.has_probe)
        replica = workload.pods[pod.uid] = Replica(workload, pod, workload.revision, member)
        return replica

    def _set(self, replica: Replica, is_news: bool = True, **changes: object) -> None:
        replica.pod = _changed(replica.pod, **changes)
        self.on_pod(replica)
        if is_news:
            self._tell(replica.workload)

    def _tell(self, workload: SimWorkload) -> None:
        self.on_change()
        for listener in list(workload.listeners.values()):
            listener()

    def _remove(self, replica: Replica) -> None:
        workload, uid = replica.workload, replica.pod.uid
        if workload.pods.pop(uid, None) is None:
            return
        self.unscheduled.pop(uid, None)
        if replica.machine:
            del replica.machine.pods[uid]
            replica.machine.room += workload.app.cpu
        self.on_pod(replica)
        self._tell(workload)
        self.scale(workload)
        self._schedule_all()

    def _schedule_all(self) -> None:
        for replica in list(self.unscheduled.values()):
            self._schedule(replica)

    def _open_nodes(self) -> list[list[SimNode]]:
        if self._open is None:
            self._open = [[], [], []]
            for machine in self.machines.values():
                node = machine.node
                soft = sum(each["effect"] == "PreferNoSchedule" for each in node.taints)
                if machine.is_registered and node.ready == "True" and not node.cordoned and soft == len(node.taints):
                    self._open[soft].append(machine)
        return self._open

    def _schedule(self, replica: Replica) -> None:
        """The first node that fits, among those with the fewest soft taints. The search starts at another each time."""
        workload, app = replica.workload, replica.workload.app
        zone, is_full = workload.zones.get(replica.member) if app.is_stateful else None, False
        self._next_node += 1
        for machines in self._open_nodes():
            for offset in range(len(machines)):
                machine = machines[(self._next_node + offset) % len(machines)]
                if zone in (None, machine.zone) and (not app.needs_label or LABEL in machine.node.labels):
                    is_full = True
                    if machine.room >= app.cpu:
                        self._bind(replica, machine)
                        self._pull(replica, machine)
                        return
        trouble = "Insufficient cpu" if is_full else "node(s) didn't match Pod's node affinity/selector"
        self.unscheduled[replica.pod.uid] = replica
        if replica.pod.trouble != trouble:
            self._set(replica, unschedulable=True, trouble=trouble)

    def _bind(self, replica: Replica, machine: SimNode) -> None:
        self.unscheduled.pop(replica.pod.uid, None)
        replica.machine = machine
        machine.pods[replica.pod.uid] = replica
        machine.room -= replica.workload.app.cpu
        replica.workload.zones.setdefault(replica.member, machine.zone)
        self._set(replica, node=machine.node.name, unschedulable=False, trouble="ContainerCreating")

    def _pull(self, replica: Replica, machine: SimNode) -> None:
        app, now = replica.workload.app, self._time.time
        there_at = machine.pulled_at.setdefault(app.name, now if machine.is_old else now + app.pull_seconds)
        self._time.after(max(there_at - now, 0) + 1, partial(self._start, replica))

    def _runs(self, replica: Replica) -> bool:
        return replica.pod.deleted_at is None and replica.pod.uid in replica.workload.pods

    def flaw_for(self, replica: Replica) -> Flaw:
        is_hit = replica.machine and replica.machine.image == NEW_IMAGE and replica.workload.app.is_fragile
        return self._scenario.flaw if is_hit else Flaw.NONE

    def _start(self, replica: Replica) -> None:
        if not self._runs(replica) or replica.machine is None:
            return
        app, now, flaw = replica.workload.app, self._time.time, self.flaw_for(replica)
        crashes = (
            flaw is Flaw.CRASHES
            or replica.is_jinxed
            or replica.revision == replica.workload.broken_revision
            or (app.needs_database and self.database_is_away)
            or (app.needs_agent and now < replica.machine.agent_at)
        )
        replica.is_doomed = crashes
        restarts = replica.pod.restarts + replica.pod.failing
        running = {"phase": "Running", "main_runs": True, "idle_since": None, "failing": False, "restarts": restarts}
        # Without a probe, a pod is ready as soon as its container has started.
        is_ready = not app.has_probe and flaw is not Flaw.HANGS
        readiness = {"ready": True, "since": now // 1} if is_ready else {}
        self._set(
            replica, is_ready and restarts < 4, started=now // 1, trouble="It is not ready yet.", **running, **readiness
        )
        if crashes:
            self._time.after(CRASH_SECONDS, partial(self.crash, replica))
            return
        if flaw is not Flaw.HANGS and app.has_probe:
            self._time.after(app.start_seconds, partial(self._turn_ready, replica, restarts))
        if flaw is Flaw.CRASHES_LATE:
            self._time.after(self._scenario.crashes_after, partial(self.crash, replica))
        elif is_ready:
            self._tell(replica.workload)

    def _turn_ready(self, replica: Replica, restarts: int) -> None:
        if self._runs(replica) and replica.pod.restarts == restarts and not replica.pod.failing:
            self._set(replica, ready=True, since=self._time.time // 1)

    def crash(self, replica: Replica) -> None:
        pod, now = replica.pod, self._time.time // 1
        if not self._runs(replica) or pod.failing:
            return
        began = pod.started or pod.since
        stopped = {"ready": False, "failing": True, "main_runs": False, "trouble": "Container main: CrashLoopBackOff."}
        since = now if pod.ready else pod.since
        self._set(replica, pod.restarts < 5, since=since, last_run=now - began, last_start=began, **stopped)
        self._time.after(min(10 * 2 ** min(pod.restarts, 5), 300), partial(self._start, replica))


def _changed(pod: Pod, **changes: object) -> Pod:
    return replace(pod, **changes)  # type: ignore[arg-type]
