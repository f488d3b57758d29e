"""Every call that the reconciler makes, in the model's terms. Each raises one of FAILURES if it fails."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from ..aws import alarms, ec2, groups, refreshes
from ..aws.clients import tolerating
from ..aws.coverage import tags_of
from ..aws.telemetry import log, metrics
from ..kube import nodes, pods, scheduling, workloads
from ..kube.cluster import CONCURRENCY, path
from ..kube.reader import Reader
from ..model.demand import LOWEST, Demand
from ..model.host import EvictablePod, Host
from ..model.mark import MARKED
from ..model.node import Machine, Node
from ..model.pod import Pod
from ..model.record import Record
from ..model.refresh import Refresh
from ..model.result import Outcome, result
from ..model.wire import Json, fitting
from ..model.workload import Followed
from ..outside import announce
from ..outside.clients import Clients
from ..settings import Settings
from . import marks
from .decide.decision import Publish, Steer
from .snapshot import Evidence
from .store import Store
from .stored import Departure

T = TypeVar("T")
R = TypeVar("R")

MOST_UNSCHEDULED = 50
# An event may be 256 KB.
WORKLOAD_BYTES = 40_000
# An activity's cause is free text, so it is only a hint. Without one, the group's capacity decides.
_CAUSES = {
    Departure.SPOT: "rebalance recommendation|Spot Instance interruption",
    Departure.SCALE_IN: "changing the desired capacity.*shrinking the capacity|user request, shrinking",
}
_OUTCOMES = {
    "Rollout Stopped": Outcome.STOPPED,
    "Rollout Resumed": Outcome.RESUMED,
    "Drain Not Recovered": Outcome.NOT_RECOVERED,
}


class DescribedInstance(NamedTuple):
    """As its group describes it. Only EC2 knows its image."""

    id: str
    state: str
    zone: str
    weight: int
    template: str
    version: str


class Description(NamedTuple):
    desired: int
    instances: Sequence[DescribedInstance]
    suspended: frozenset[str] = frozenset()
    tags: Mapping[str, str] = {}
    max_size: float = float("inf")


class Calls:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self.settings = clients.installation
        self.clock = clients.clock
        self.region = clients.aws.region
        self.store = Store(clients.table)

    def in_parallel(self, call: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if len(items) < 2:
            return list(map(call, items))
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            return list(pool.map(call, items))

    def open_records(self) -> list[Record]:
        return self._clients.table.open()

    def finished_record(self, instance_id: str, started: float) -> Record | None:
        return self._clients.table.finished(instance_id, started)

    def groups(self, names: Collection[str], and_all_ours: bool) -> dict[str, Description]:
        """Those that exist. A group is read by its name even if it is no longer ours."""
        found = self._clients.groups.describe() if and_all_ours else {}
        named = groups.describe(self._clients.aws, [each for each in names if each not in found])
        found |= {each["AutoScalingGroupName"]: each for each in named}
        return {name: self._description(group) for name, group in found.items()}

    def settings_of(self, group: str) -> Settings:
        return self.settings.overridden(self._clients.groups.overrides(group))

    def alarms(self) -> dict[str, str]:
        """By name, the state of those of pause_on_alarms that exist."""
        return alarms.states(self._clients.aws, self.settings.alarm_names, self.settings.has_composite_alarm)

    def _description(self, group: Json) -> Description:
        instances = []
        for each in groups.instances_of(self._clients.aws, group):
            template = each.get("LaunchTemplate", {})
            version = template.get("Version") or each.get("LaunchConfigurationName", "")
            place = each["LifecycleState"], each.get("AvailabilityZone", ""), groups.weight_of(each)
            instances.append(
                DescribedInstance(each["InstanceId"], *place, template.get("LaunchTemplateId", ""), version)
            )
        suspended = frozenset(groups.suspended(group))
        return Description(int(group["DesiredCapacity"]), instances, suspended, tags_of(group), group["MaxSize"])

    def machines(self, ids: Sequence[str]) -> list[Machine]:
        return list(ec2.machines(self._clients.aws, ids))

    def refreshes(self, group: str) -> list[Refresh]:
        return list(map(Refresh.parse, refreshes.recent(self._clients.aws, group)))

    def up_to_date(self, group: str) -> frozenset[str]:
        """The instances that a refresh would skip as matching."""
        aws, refresh = self._clients.aws, refreshes.active(self._clients.aws, group) or {}
        for described in groups.describe(aws, [group]):
            if target := ec2.template_of(aws, refresh.get("DesiredConfiguration") or described):
                return frozenset(each["InstanceId"] for each in described["Instances"] if target.is_run_by(each))
        return frozenset()

    def template(self, group: str) -> tuple[str, str] | None:
        """The id and version of the launch template that the group launches from now."""
        for described in groups.describe(self._clients.aws, [group]):
            if found := ec2.template_of(self._clients.aws, described):
                return found.id, found.version
        return None

    def departures(self, group: str) -> dict[str, Departure]:
        """By instance, what the activities that are under way say of why it leaves."""
        found = {}
        for activity in groups.under_way(self._clients.aws, group):
            hints = (kind for kind, words in _CAUSES.items() if re.search(words, activity.get("Cause", "")))
            for instance_id in re.findall(r"\bi-[0-9a-f]{8,17}\b", activity.get("Description", ""))[:1]:
                found[instance_id] = next(hints, Departure.REPLACED)
        return found

    def launch_failure(self, group: str) -> str:
        return groups.launch_failure(self._clients.aws, group)

    def instances_outside(self, group: str) -> list[str]:
        """Those that stay in the cluster's other groups, whether or not these are ours."""
        found = {
            each["AutoScalingGroupName"]: each for each in groups.tagged(self._clients.aws, self.settings.wanted_tags)
        }
        found |= self._clients.groups.describe() if self.settings.auto_scaling_groups else {}
        instances = (each for name, other in found.items() if name != group for each in other.get("Instances", ()))
        return [each["InstanceId"] for each in instances if each["LifecycleState"].startswith(("Pending", "InService"))]

    def nodes(self, machines: Sequence[Machine], known_names: Mapping[str, str]) -> dict[str, Node]:
        return nodes.of_machines(self._clients.cluster, machines, known_names)

    def unmarked_nodes(self) -> Iterator[Node]:
        """Read in small pages, since the caller may stop at the first."""
        return iter(nodes.scan(self._clients.cluster, labelSelector=f"!{MARKED}", limit=50))

    def evidence(self, followed: Sequence[Followed], thoroughly: Container[str]) -> list[Evidence]:
        cluster = self._clients.cluster
        read = workloads.evidence(cluster, Reader(cluster, self.clock), followed, thoroughly)
        return [Evidence(its_pods, controller) for _, its_pods, controller in read]

    def pods_on(self, node: str) -> list[Pod]:
        return pods.on_node(self._clients.cluster, node)

    def demand(self, pod: Pod) -> Demand | None:
        """None if the pod has gone."""
        listed = self._clients.cluster.each(path("pods", pod.namespace), fieldSelector=f"metadata.name={pod.name}")
        return next(map(scheduling.demand, listed), None)

    def room(self, node: str) -> Counter[str]:
        cluster = self._clients.cluster
        host = Host(node, {}, (), scheduling.allocatable(cluster.get(path("nodes", name=node)) or {}))
        running = f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"
        for pod in cluster.each(path("pods"), fieldSelector=running):
            host.take(scheduling.demand(pod))
        return host.free(LOWEST)

    def unscheduled(self) -> list[EvictablePod]:
        query = {"fieldSelector": "spec.nodeName=,status.phase=Pending", "limit": MOST_UNSCHEDULED}
        listed: Iterable[Json] = next(self._clients.cluster.pages(path("pods"), **query))["items"] or ()
        return [EvictablePod(Pod.parse(raw), scheduling.demand(raw)) for raw in listed]

    def set_marks(self, node: Node, wanted: marks.Marks) -> Node | None:
        """The node as it then is, or None if it has gone."""
        with suppress(nodes.NodeGone):
            return nodes.update(self._clients.cluster, node, partial(marks.patch, marks=wanted))
        return None

    def evict(self, pod: Pod) -> None:
        pods.evict(self._clients.cluster, pod, as_seen=True)
        log.info("Evicted for a trial", pod=str(pod))

    def steer(self, order: Steer) -> None:
        steps = {"suspend": refreshes.suspend, "resume": refreshes.resume, "cancel": refreshes.cancel}
        steps[order.verb](self._clients.aws, order.group)
        log.info(f"Asked Auto Scaling to {order.verb} the instance refresh", group=order.group)

    def replace(self, instance_id: str) -> None:
        with tolerating("ValidationError"):  # It is leaving already.
            groups.replace_instance(self._clients.aws, instance_id)
            log.info("Asked Auto Scaling to replace an instance of the reverted template", instance=instance_id)

    def wake(self, group: str, instance_id: str) -> None:
        self._clients.dispatch(instance_id, group, "termination")

    def publish(self, event: Publish) -> bool:
        log.warning(event.message, group=event.group, refresh_id=event.refresh_id)
        if event.metric:
            metrics(self.settings.name, **{event.metric: 1})
        about = {
            "workloads": fitting(event.workloads, WORKLOAD_BYTES),
            "refresh_id": event.refresh_id or None,
            "group": event.group,
            "cause": "rollout",
            "image_at_fault": event.image_at_fault,
        }
        return announce.publish(self._clients, event.kind, {**result(_OUTCOMES[event.kind], event.message), **about})
