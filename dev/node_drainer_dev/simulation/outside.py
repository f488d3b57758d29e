"""The answers to the reconciler's calls, from the world in memory. The seed may spoil any of them."""

from collections import Counter
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from math import ceil
from random import Random
from typing import Any, Generic, TypeVar

from pydantic_core import to_json

from node_drainer import group_settings
from node_drainer.aws.partition import TableError
from node_drainer.health.fit import Need
from node_drainer.kube.cluster import ClusterError
from node_drainer.model.demand import Demand, Rules
from node_drainer.model.document import Document
from node_drainer.model.host import EvictablePod
from node_drainer.model.node import Machine, Node
from node_drainer.model.pod import Owner, Pod
from node_drainer.model.record import Record
from node_drainer.model.refresh import PROCESS, Refresh
from node_drainer.model.selector import Selector
from node_drainer.model.workload import POD_NAME, Controller, Followed
from node_drainer.rollouts import marks
from node_drainer.rollouts.calls import Calls, DescribedInstance, Description
from node_drainer.rollouts.decide.decision import Publish, Steer
from node_drainer.rollouts.report import Rollout
from node_drainer.rollouts.snapshot import Evidence
from node_drainer.rollouts.store import Pass, Store
from node_drainer.rollouts.stored import Departure, Freeze, Line
from node_drainer.settings import Installation, Settings

from .cluster import AGENT, LABEL, Replica, SimCluster
from .fleet import HELD, SimFleet
from .scenario import App, Limit, Scenario
from .timeline import START, Timeline

D = TypeVar("D", bound=Document)
T = TypeVar("T")
R = TypeVar("R")

CALL_SECONDS = 0.01
# A caller that is delayed lets others run on top of it, so this bounds the stack.
MOST_DELAYED = 4
_LABELLED = Rules(selectors=((Selector.from_text(f"{LABEL}=a"),),))
_AGENT_OWNER = Owner("DaemonSet", AGENT.partition("/")[2], AGENT)


class SimKilled(BaseException):
    """The invocation has died. Whatever it still tries has no effect."""


def need_of(app: App) -> Need:
    return Need(_LABELLED if app.needs_label else Rules())


class Network:
    """Each call passes through here, and is counted."""

    def __init__(self, scenario: Scenario, timeline: Timeline) -> None:
        self._faults = scenario.faults
        self._time = timeline
        self._random = Random(scenario.seed)
        self._delayed = 0
        self.calls: Counter[str] = Counter()
        self.is_dead = False
        self.last_fault = float("-inf")
        ends = [self._faults.until, *(start + seconds for _, start, seconds in self._faults.outages)]
        self._faults_end = START + max(ends)

    @property
    def are_faults_over(self) -> bool:
        return self._time.time >= self._faults_end

    def send(self, service: str, requests: int = 1) -> bool:
        """Raises if the call does not get there. Returns False if it does, but its answer is to be lost."""
        if self.is_dead:
            raise SimKilled
        self.calls[service] += requests
        self._time.time += CALL_SECONDS
        if self._time.time >= self._faults_end:
            return True
        age = self._time.time - START
        if any(name == service and start <= age < start + seconds for name, start, seconds in self._faults.outages):
            raise self.error(service)
        if age >= self._faults.until or self._random.random() >= self._faults.chance:
            return True
        fault = self._random.choice(["fails", "fails", "kills its caller", "is delayed", "loses its answer"])
        self._time.say(f"a call to the {service} {fault}")
        self.last_fault = self._time.time
        if fault == "fails":
            raise self.error(service)
        if fault == "kills its caller":
            self.is_dead = True
            raise SimKilled
        if fault == "is delayed" and self._delayed < MOST_DELAYED:
            self._delayed += 1
            # A call to AWS is given up after 15 s, and one to the cluster after 40.
            self._time.wait(self._random.uniform(1, 40 if service == "cluster" else 15))
            self._delayed -= 1
        return fault != "loses its answer"

    def read(self, service: str, requests: int = 1) -> None:
        if not self.send(service, requests):
            raise self.error(service)

    def error(self, service: str) -> Exception:
        self.last_fault = self._time.time
        return TableError("injected") if service == "table" else ClusterError(f"injected in the {service}", 500)


class MemoryDocuments(Generic[D]):
    def __init__(self, network: Network, on_put: Callable[[D | None, D | None], None] = lambda *_: None) -> None:
        self._network = network
        self._revisions = 0
        self.on_put = on_put
        self.items: dict[str, D] = {}
        self.migrated: dict[str, Line] = {}
        # Measuring takes time, so only some runs do it.
        self.largest: int | None = None

    def get(self, key: str) -> D | None:
        self._network.read("table")
        return _copy(self.items[key]) if key in self.items else None

    def by_key(self) -> Iterator[tuple[str, D]]:
        self._network.read("table")
        return iter([(key, _copy(each)) for key, each in self.items.items()])

    def put(self, key: str, document: D, expires: float | None = None) -> bool:
        is_answered = self._network.send("table")
        before = self.items.get(key)
        if document.revision != (before.revision if before else ""):
            return False
        self._revisions += 1
        stored = self.items[key] = _copy(document)
        stored.revision = str(self._revisions)
        if self.largest is not None:
            self.largest = max(self.largest, len(to_json(stored)))
        self.on_put(before, stored)
        if not is_answered:
            raise self._network.error("table")
        document.revision = stored.revision
        return True

    def delete(self, key: str, document: D) -> bool:
        self._network.read("table")
        if key not in self.items or self.items[key].revision != document.revision:
            return False
        self.on_put(self.items.pop(key), None)
        return True


def _copy(document: T) -> T:
    """The code under test replaces a document's containers rather than change them, but for `seen`."""
    twin: T = object.__new__(type(document))
    twin.__dict__.update(document.__dict__)
    if isinstance(twin, Line):
        twin.seen = dict(twin.seen)
    return twin


class MemoryStore(Store):
    def __init__(self, network: Network) -> None:
        self.lines = self.memory_lines = MemoryDocuments[Line](network)  # type: ignore[assignment]
        self.reports = self.memory_reports = MemoryDocuments[Rollout](network)  # type: ignore[assignment]
        self.history = self.memory_history = MemoryDocuments[Rollout](network)  # type: ignore[assignment]
        self.passes = self.memory_passes = MemoryDocuments[Pass](network)  # type: ignore[assignment]
        self.freezes = self.memory_freezes = MemoryDocuments[Freeze](network)  # type: ignore[assignment]
        self.document_stores: list[MemoryDocuments[Any]] = [self.memory_lines, self.memory_reports, self.memory_history]


@lru_cache
def installation(**settings: object) -> Installation:
    given = {"cluster_name": "sim", "name": "sim", "version": "0", "role_arn": "", "table": ""}
    return Installation.model_validate(given | settings)


class Outside(Calls):
    def __init__(self, scenario: Scenario, timeline: Timeline, fleet: SimFleet, cluster: SimCluster) -> None:
        self._scenario = scenario
        self._fleet = fleet
        self._cluster = cluster
        self._time = timeline
        self.network = Network(scenario, timeline)
        self.settings = installation(**scenario.settings)
        self.clock = timeline
        self.region = "us-east-1"
        self.store = self.memory = MemoryStore(self.network)
        self.alarm_states = dict.fromkeys(self.settings.alarm_names, "OK")
        self.records: dict[str, Record] = {}
        self.history: dict[tuple[str, int], Record] = {}
        self.on_wake: Callable[[str], None] = lambda _: None
        self.on_evict: Callable[[Replica], None] = lambda _: None
        self.on_cancel: Callable[[str], None] = lambda _: None
        self.on_replace: Callable[[str], None] = lambda _: None
        self.on_event: Callable[[Publish], None] = lambda _: None

    def in_parallel(self, call: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return [call(each) for each in items]

    def save(self, record: Record) -> None:
        is_answered = self.network.send("table")
        self.records[record.instance_id] = _copy(record)
        if not is_answered:
            raise self.network.error("table")

    def stored_record(self, instance_id: str) -> Record | None:
        return _copy(self.records[instance_id]) if instance_id in self.records else None

    def open_records(self) -> list[Record]:
        self.network.read("table", ceil(len(self.records) / 250) or 1)
        return list(self.records.values())

    def finished_record(self, instance_id: str, started: float) -> Record | None:
        self.network.read("table")
        return self.history.get((instance_id, int(started)))

    def groups(self, names: Collection[str], and_all_ours: bool) -> dict[str, Description]:
        self.network.read("aws")
        found = {}
        for name, group in self._fleet.groups.items():
            if and_all_ours or name in names:
                instances = [
                    DescribedInstance(each.id, each.state, each.zone, 1, name, str(each.version))
                    for each in group.instances.values()
                ]
                is_behind = self._time.time < group.suspension_changed_at + self._scenario.aws.lag_seconds
                suspended = frozenset([PROCESS] if group.is_suspended != is_behind else [])
                max_size = group.plan.nodes if self._scenario.aws.limit is Limit.MAX_SIZE else 10_000
                found[name] = Description(group.desired, instances, suspended, group.plan.tags, max_size)
        return found

    def settings_of(self, group: str) -> Settings:
        self.network.read("aws")
        return group_settings.for_group(self.settings, self._fleet.groups[group].plan.tags)

    def alarms(self) -> dict[str, str]:
        self.network.read("aws")
        return dict(self.alarm_states)

    def machines(self, ids: Sequence[str]) -> list[Machine]:
        self.network.read("aws", ceil(len(ids) / 200))
        heard_of = self._time.time - self._scenario.aws.lag_seconds
        instances = (self._fleet.instances[each] for each in ids if each in self._fleet.instances)
        return [
            Machine(each.id, launched=each.launched, image=each.image)
            for each in instances
            if each.launched <= heard_of
        ]

    def refreshes(self, group: str) -> list[Refresh]:
        self.network.read("aws")
        return list(self._fleet.groups[group].refreshes)

    def departures(self, group: str) -> dict[str, Departure]:
        held = {each.id: each.cause for each in self._fleet.groups[group].instances.values() if each.state == HELD}
        self.network.read("aws", len(held) // 100 + 1)
        return held

    def launch_failure(self, group: str) -> str:
        self.network.read("aws")
        return Limit.QUOTA if self._fleet.groups[group].is_full and self._scenario.aws.limit is Limit.QUOTA else ""

    def template(self, group: str) -> tuple[str, str] | None:
        self.network.read("aws", 2)
        return group, str(self._fleet.groups[group].version)

    def instances_outside(self, group: str) -> list[str]:
        self.network.read("aws")
        return [each.id for other in self._fleet.groups.values() if other.name != group for each in other.staying]

    def nodes(self, machines: Sequence[Machine], known_names: Mapping[str, str]) -> dict[str, Node]:
        self.network.read("cluster", ceil(len(self._cluster.machines) / 250))
        joined = self._cluster.machines
        found = ((each.instance_id, joined.get(each.instance_id)) for each in machines)
        return {key: machine.node for key, machine in found if machine and machine.is_registered}

    def unmarked_nodes(self) -> Iterator[Node]:
        self.network.read("cluster")
        return iter(
            [each.node for each in self._cluster.machines.values() if each.is_registered and not each.node.mark]
        )

    def evidence(self, followed: Sequence[Followed], thoroughly: Container[str]) -> list[Evidence]:
        self.network.read("cluster", ceil(len({each["uid"] for each in followed}) / 100))
        found = [self.evidence_of(each, each["uid"] in thoroughly) for each in followed]
        self.network.calls["cluster"] += 2 * len(
            {each["uid"] for each, read in zip(followed, found, strict=True) if read.controller}
        )
        return found

    def evidence_of(self, followed: Followed, is_thorough: bool = False) -> Evidence:
        """As kube/workloads.py reads it."""
        workload, uid = self._cluster.workloads[followed["known_as"].partition("/")[2]], followed["uid"]
        family = [each.pod for each in workload.pods.values()]
        if followed["label"] == POD_NAME:
            pods, wants = [pod for pod in family if pod.name in followed["values"]], len(followed["values"])
        else:
            pods, wants = [pod for pod in family if pod.owner and pod.owner.uid == uid], workload.wanted
        if not is_thorough and len([pod for pod in pods if pod.deleted_at is None]) >= followed["ready"]:
            return Evidence(pods)
        return Evidence(pods if followed["label"] == POD_NAME else family, Controller(wants, family))

    def pods_on(self, node: str) -> list[Pod]:
        self.network.read("cluster")
        machine = self._cluster.named(node)
        is_ready = machine is not None and self._time.time >= machine.agent_at
        return [Pod(AGENT.partition("/")[0], node, node, {}, node, _AGENT_OWNER, ready=is_ready)]

    def _replica(self, pod: Pod) -> Replica | None:
        assert pod.owner
        return self._cluster.workloads[pod.owner.name.partition("-r")[0]].pods.get(pod.uid)

    def demand(self, pod: Pod) -> Demand | None:
        self.network.read("cluster")
        replica = self._replica(pod)
        return _demand(replica) if replica else None

    def room(self, node: str) -> Counter[str]:
        self.network.read("cluster", 2)
        machine = self._cluster.named(node)
        return Counter(cpu=machine.room if machine else 0)

    def unscheduled(self) -> list[EvictablePod]:
        self.network.read("cluster")
        return [EvictablePod(each.pod, _demand(each)) for each in self._cluster.unscheduled.values()]

    def _write(self, service: str, change: Callable[[], T]) -> T:
        is_answered = self.network.send(service)
        answer = change()
        if not is_answered:
            raise self.network.error(service)
        return answer

    def set_marks(self, node: Node, wanted: marks.Marks) -> Node | None:
        def change() -> Node | None:
            machine = self._cluster.machines.get(node.instance_id)
            if machine is None or not machine.is_registered:
                return None
            if patch := marks.patch(machine.node, wanted):
                self._time.say(f"{machine.node.name} is marked {' and '.join(filter(None, wanted)) or 'no more'}")
                written = {**machine.node.annotations, **patch["metadata"]["annotations"]}
                annotations = {key: value for key, value in written.items() if value}
                taints = tuple(patch["spec"]["taints"])
                self._cluster.set_node(
                    machine, replace(machine.node, annotations=annotations, taints=taints), is_news=False
                )
            return machine.node

        return self._write("cluster", change)

    def evict(self, pod: Pod) -> None:
        def change() -> None:
            replica = self._replica(pod)
            if replica is None or (not pod.ready and replica.pod != pod):
                raise ClusterError("the pod has changed", 409)
            if not self._cluster.may_evict(replica):
                raise ClusterError("Cannot evict pod as it would violate the pod's disruption budget.", 429)
            self._time.say(f"the reconciler evicts {pod.name} from {pod.node}")
            self.on_evict(replica)
            self._cluster.evict(replica)

        self._write("cluster", change)

    def steer(self, order: Steer) -> None:
        def change() -> None:
            group = self._fleet.groups[order.group]
            if order.verb == "cancel":
                self.on_cancel(order.group)
                self._fleet.cancel(group)
            else:
                self._fleet.suspend(group, order.verb == "suspend")

        self._write("aws", change)

    def replace(self, instance_id: str) -> None:
        def change() -> None:
            instance = self._fleet.instances.get(instance_id)
            if instance and instance.state == "InService":
                self.on_replace(instance_id)
                self._fleet.replace(instance)

        self._write("aws", change)

    def wake(self, group: str, instance_id: str) -> None:
        self._write("aws", lambda: self.on_wake(instance_id))

    def publish(self, event: Publish) -> bool:
        self._write("aws", lambda: self.on_event(event))
        return True


def _demand(replica: Replica) -> Demand:
    return Demand((("cpu", replica.workload.app.cpu),), need_of(replica.workload.app).rules)
