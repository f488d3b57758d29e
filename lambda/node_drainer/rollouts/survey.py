"""What one look reads of a group: its instances, their nodes, and why some of them leave."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

from ..aws import ec2, groups
from ..aws.clients import AWS_ERRORS, Aws
from ..kube import nodes
from ..model.build import Build, name_of
from ..model.node import Machine, Node
from ..model.record import Record
from ..model.wire import Json
from ..outside.clients import Clients
from .rollout import Departure

# For more nodes than this, one list is cheaper than asking for each.
MOST_BY_NAME = 20
# An activity's cause is free text, so it is only a hint. Without one, the group's capacity decides.
_CAUSES: dict[Departure, str] = {
    "notice": "rebalance recommendation|Spot Instance interruption",
    "scale-in": "changing the desired capacity.*shrinking the capacity|user request, shrinking",
}


@dataclass(frozen=True)
class Member:
    machine: Machine
    described: Json

    @property
    def state(self) -> str:
        return str(self.described.get("LifecycleState", ""))

    @property
    def stays(self) -> bool:
        return self.state.startswith(("Pending", "InService"))

    @property
    def zone(self) -> str:
        return str(self.described.get("AvailabilityZone", ""))

    @property
    def weight(self) -> int:
        return groups.weight_of(self.described)

    @property
    def launched_from(self) -> Build:
        template = self.described.get("LaunchTemplate", {})
        version = template.get("Version") or self.described.get("LaunchConfigurationName", "")
        return Build(template=template.get("LaunchTemplateId", ""), version=version, image=self.machine.image)

    @property
    def build(self) -> str:
        return name_of(self.launched_from)

    @property
    def known_build(self) -> str:
        return self.build if self.machine.image else ""


@lru_cache(maxsize=4)
def _machines(aws: Aws, ids: tuple[str, ...], minute: float) -> dict[str, Machine]:
    return {each.instance_id: each for each in ec2.machines(aws, ids)}


class Survey:
    def __init__(
        self, clients: Clients, name: str, records: Iterable[Record], reborn: Mapping[str, float], needs_images: bool
    ) -> None:
        self._clients = clients
        self._name = name
        self.group: Json = next(groups.describe(clients.aws, [name]), {"DesiredCapacity": 0})
        described = {each["InstanceId"]: each for each in self.group.get("Instances", ())}
        # Without its image, a build would seem to be one that no suspect has.
        machines = self._ask(described) if needs_images else self._describe(described)
        # An instance keeps its id and its launch time when it gets a new root volume.
        renewed = {key: replace(machines[key], launched=at) for key, at in reborn.items() if key in machines}
        machines = machines | renewed
        self.members = {key: Member(machines.get(key, Machine(key)), each) for key, each in described.items()}
        staying = [each for each in self.members.values() if each.stays]
        # The build that the group launches now. That holds for an image behind an alias too.
        self.newest = max(reversed(staying), key=lambda each: each.machine.launched).build if staying else ""
        self._nodes: dict[str, Node | None] = {}
        # A group names its nodes alike. So only if their names are unusual must a missing one be scanned for.
        self._usual_names = any(
            each.node in (each.instance_id, self[each.instance_id].machine.dns_name) for each in records
        )

    def __getitem__(self, instance_id: str) -> Member:
        return self.members.get(instance_id) or Member(Machine(instance_id), {})

    def _ask(self, ids: Iterable[str]) -> dict[str, Machine]:
        return _machines(self._clients.aws, tuple(sorted(ids)), self._clients.clock.now() // 60)

    def _describe(self, ids: Iterable[str]) -> dict[str, Machine]:
        with suppress(*AWS_ERRORS):  # Then each instance counts as just launched, and its node is scanned for.
            return self._ask(ids)
        return {}

    @property
    def coming(self) -> int:
        """The capacity that it will have in service. An instance that gets a new root volume replaces itself."""
        members = self.members.values()
        if "Launch" in groups.suspended(self.group):
            return min(int(self.group["DesiredCapacity"]), sum(each.weight for each in members if each.stays))
        returning = sum(each.weight for each in members if each.state.startswith("ReplacingRootVolume"))
        return int(self.group["DesiredCapacity"]) - returning

    def nodes_of(self, ids: Collection[str]) -> dict[str, Node | None]:
        cluster = self._clients.cluster
        unread = [each for each in ids if each not in self._nodes]
        # An instance that has gone to a warm pool is no member, and its node may come back.
        former = self._describe(each for each in unread if each not in self.members)
        machines = [former.get(each) or self[each].machine for each in unread]
        self._nodes |= dict.fromkeys(unread)
        machines = [each for each in machines if each.dns_name or not each.gone]
        if len(machines) <= MOST_BY_NAME:
            self._nodes |= {each.instance_id: nodes.by_name(cluster, each) for each in machines}
            self._usual_names |= any(self._nodes[each.instance_id] for each in machines)
            unnamed = [each for each in machines if not self._nodes[each.instance_id]]
            machines = [each for each in unnamed if not (self._usual_names and each.dns_name)]
        missing = {each.instance_id for each in machines}
        for node in nodes.scan(cluster) if missing else ():
            # A kubelet that registers under a new name leaves a stale Node behind.
            if node.instance_id in missing and (node.ready == "True" or not self._nodes[node.instance_id]):
                self._nodes[node.instance_id] = node
        return {each: self._nodes[each] for each in ids}

    def departures(self, ids: Collection[str]) -> dict[str, Departure]:
        found: dict[str, Departure] = dict.fromkeys(ids, "replaced" if self.group["DesiredCapacity"] else "scale-in")
        with suppress(*AWS_ERRORS):
            for activity in groups.under_way(self._clients.aws, self._name) if ids else ():
                instance_id = activity.get("Description", "").rpartition(" ")[2]
                hints = [kind for kind, words in _CAUSES.items() if re.search(words, activity.get("Cause", ""))]
                if hints and instance_id in found:
                    found[instance_id] = hints[0]
        return found
