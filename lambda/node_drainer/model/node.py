"""A node, cut down to what we need to know."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from . import mark as marks
from .clock import from_text
from .mark import ANNOTATION, MARKED, NO_SCALE_DOWN, TAINT, Mark
from .wire import Json

Taint = Mapping[str, str]

# Ready goes Unknown 40 s after a kubelet's last word. After this much more, it is not a blip.
UNREACHABLE_SECONDS = 120
_PASSING = re.compile(
    r"(node\.kubernetes\.io|node\.cloudprovider\.kubernetes\.io|node-drainer|readiness\.k8s\.io)/.*"
    # Other tools' startup taints: those of CSI drivers, Cilium and Istio, and any that cluster-autoscaler is told of.
    r"|.*/(agent-)?not-ready|(startup|ignore|status)-taint\.cluster-autoscaler\.kubernetes\.io/.*"
)


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    uid: str = ""
    provider_id: str = ""
    created: float = 0
    addresses: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    # Only those that we may write.
    annotations: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    mark: Mark | None = None
    ready: str = "True"
    ready_since: float = 0
    volumes: tuple[str, ...] = ()
    # The extended resources that it offers, such as nvidia.com/gpu.
    devices: tuple[str, ...] = ()
    version: str = field(default="0", compare=False)

    @classmethod
    def parse(cls, raw: Json) -> "Node":
        metadata, spec, status = raw["metadata"], raw.get("spec", {}), raw.get("status", {})
        annotations = metadata.get("annotations", {})
        ready: Json = next((each for each in status.get("conditions", ()) if each["type"] == "Ready"), {})
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            provider_id=spec.get("providerID", ""),
            created=from_text(metadata["creationTimestamp"]),
            addresses=tuple(each["address"] for each in status.get("addresses", ()) if each["type"] == "InternalIP"),
            labels=metadata.get("labels", {}),
            annotations={
                key: value for key, value in annotations.items() if key.startswith(("node-drainer/", NO_SCALE_DOWN))
            },
            taints=tuple(spec.get("taints", ())),
            cordoned=spec.get("unschedulable", False),
            mark=marks.parse(annotations.get(ANNOTATION)),
            ready=ready.get("status", "False"),
            ready_since=from_text(ready.get("lastTransitionTime") or metadata["creationTimestamp"]),
            volumes=tuple(volume["name"] for volume in status.get("volumesAttached", ())),
            devices=tuple(
                name for name, count in status.get("allocatable", {}).items() if "/" in name and count != "0"
            ),
            version=metadata["resourceVersion"],
        )

    @property
    def instance_id(self) -> str:
        return self.provider_id.rpartition("/")[2] or (self.mark.get("instance_id", "") if self.mark else "")

    @property
    def drain_order(self) -> int | None:
        """Its place in the queue of draining nodes, once it has taken one."""
        return self.mark.get("turn") if self.mark else None

    def is_ahead_of(self, other: "Node") -> bool:
        """Whether `other` must not count on the pods here. A drain with no place yet counts as ahead of all."""
        return self.has_any_mark and (other.drain_order is None or (self.drain_order or 0) <= other.drain_order)

    def has_taint(self, key: str) -> bool:
        return any(taint["key"] == key for taint in self.taints)

    def taints_without(self, key: str) -> list[Taint]:
        return [taint for taint in self.taints if taint["key"] != key]

    def is_unreachable(self, now: float) -> bool:
        return self.ready == "Unknown" and now - self.ready_since >= UNREACHABLE_SECONDS

    @property
    def draining(self) -> bool:
        """Enough to go on with, even where a controller strips taints or labels that it does not know."""
        return self.mark is not None and self.cordoned

    @property
    def has_every_mark(self) -> bool:
        return self.draining and self.has_taint(TAINT["key"]) and MARKED in self.labels

    @property
    def has_any_mark(self) -> bool:
        return self.mark is not None or self.has_taint(TAINT["key"]) or MARKED in self.labels


@dataclass(frozen=True)
class Machine:
    """An instance as EC2 sees it. The defaults stand for not knowing."""

    instance_id: str
    dns_name: str = ""
    address: str = ""
    launched: float = float("inf")
    gone: bool = False
    image: str = ""

    def runs(self, node: Node) -> bool:
        if node.instance_id or node.name == self.instance_id:
            return node.instance_id in ("", self.instance_id)
        # Addresses are reused, so an old node with ours may be left from another instance.
        has_our_address = node.name == self.dns_name or self.address in node.addresses
        return has_our_address and (node.ready == "True" or node.created >= int(self.launched))


def is_passing(taint: Taint) -> bool:
    """It keeps pods off for a while, and says nothing of which pods belong on the node."""
    return taint["effect"] != "PreferNoSchedule" and _PASSING.fullmatch(taint["key"]) is not None


def tolerates(tolerations: Iterable[Json], taint: Taint) -> bool:
    return any(
        each.get("key", "") in ("", taint["key"])
        and each.get("effect", "") in ("", taint["effect"])
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
        for each in tolerations
    )
