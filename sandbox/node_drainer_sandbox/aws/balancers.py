"""Elastic Load Balancing: target groups with AWS's delays, and the controller that registers their targets."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from threading import RLock
from typing import Any, Literal

from ..clock import SandboxClock
from ..cluster.kube import Follower, Json, Kube, KubeError, is_ready
from ..processes import Timers, until
from .iam import AwsError, arn

EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"
# From a change in the cluster until the controller has told ELB, and until two health checks have seen one.
CONTROLLER_SECONDS, HEALTH_SECONDS = 2, 20
# New connections still reach a target for this long after its deregistration. An NLB is reported to take that long.
NLB_LINGER_SECONDS, LINGER_SECONDS = 120, 10
BUCKET, REFILL_PER_SECOND = 40, 10
BINDING = {"scope": "Namespaced", "names": {"kind": "TargetGroupBinding", "plural": "targetgroupbindings"}}
CONTROLLER_API, AUTO_MODE_API = "elbv2.k8s.aws/v1beta1", "eks.amazonaws.com/v1"

Kind = Literal["instance", "ip", "in-tree nlb", "classic"]


@dataclass
class Target:
    # The node, or the pod's UID.
    place: str
    healthy: bool
    # Since when its checks have said otherwise, since when the cluster has not wanted it, and when it was deregistered.
    turning: float | None = None
    unwanted: float | None = None
    left: float | None = None
    # Until then it is being registered, and gets no traffic.
    initial_until: float = 0


@dataclass
class TargetGroup:
    name: str
    kind: Kind
    service: Json
    delay: float = 300
    node_labels: Json = field(default_factory=dict)
    # Without a controller, nothing is ever deregistered.
    managed: bool = True
    # How long a new target is `initial`. An NLB is reported to take three to five minutes.
    registration_seconds: float = 0
    targets: dict[str, Target] = field(default_factory=dict)
    # The API of its TargetGroupBinding.
    api: str = CONTROLLER_API
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:16])

    @property
    def arn(self) -> str:
        return arn("elasticloadbalancing", f"targetgroup/{self.name}/{self.id}")

    @property
    def is_local(self) -> bool:
        return bool(self.service["spec"].get("externalTrafficPolicy") == "Local")

    def selects(self, pod: Json) -> bool:
        metadata = pod["metadata"]
        same_namespace = metadata["namespace"] == self.service["metadata"]["namespace"]
        return bool(same_namespace and self.service["spec"]["selector"].items() <= metadata.get("labels", {}).items())

    def receiving(self, now: float) -> list[Target]:
        linger = LINGER_SECONDS if self.kind in ("ip", "classic") else NLB_LINGER_SECONDS
        return [
            each
            for each in list(self.targets.values())
            if each.healthy and (each.left is None or now < each.left + linger)
        ]


def _bindings_url(group: TargetGroup) -> str:
    return f"/apis/{group.api}/namespaces/{group.service['metadata']['namespace']}/targetgroupbindings"


class Balancers:
    def __init__(self, clock: SandboxClock, kube: Kube, timers: Timers) -> None:
        self._clock, self._kube = clock, kube
        self._lock = RLock()
        self._followers: list[Follower] = []
        self._tokens, self._refilled = float(BUCKET), clock.now()
        self.groups: list[TargetGroup] = []
        self.throttled = 0
        timers.every(0.05, self._tick)

    def add(
        self, service: Json, kind: Kind, delay: float = 300, node_labels: Json | None = None, **more: Any
    ) -> TargetGroup:
        """Create the Service, and what a controller would make of it. The targets that it has now are warm."""
        metadata = service["metadata"]
        if kind == "in-tree nlb":
            metadata["annotations"] = {"service.beta.kubernetes.io/aws-load-balancer-type": "nlb"}
        made = self._kube.create(service)
        in_tree = kind in ("in-tree nlb", "classic")
        name = f"a{made['metadata']['uid'].replace('-', '')}"[:32] if in_tree else f"k8s-{metadata['name']}"
        group = TargetGroup(name, kind, made, delay, node_labels or {}, **more)
        if made["spec"]["type"] == "LoadBalancer":
            status = {"loadBalancer": {"ingress": [{"hostname": f"{name}.example.com"}]}}
            self._kube.patch("Service", metadata["namespace"], f"{metadata['name']}/status", {"status": status})
        if not in_tree:
            self._bind(group)
        with self._lock:
            self._followers = self._followers or [
                Follower(self._kube, each, lambda *_: None) for each in ("Node", "Pod")
            ]
            self._reconcile(group, self._clock.now(), warm=True)
            self.groups.append(group)
        return group

    def _bind(self, group: TargetGroup) -> None:
        api_group, _, version = group.api.partition("/")
        name, metadata = f"targetgroupbindings.{api_group}", group.service["metadata"]
        if not self._kube.get("CustomResourceDefinition", None, name):
            schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
            versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
            self._kube.create(
                {
                    "kind": "CustomResourceDefinition",
                    "metadata": {"name": name},
                    "spec": BINDING | {"group": api_group, "versions": versions},
                }
            )
        spec = {
            "targetGroupARN": group.arn,
            "targetType": group.kind,
            "serviceRef": {"name": metadata["name"], "port": 80},
        }
        binding = {
            "apiVersion": group.api,
            "kind": "TargetGroupBinding",
            "metadata": {key: metadata[key] for key in ("namespace", "name")},
            "spec": spec | {"nodeSelector": {"matchLabels": group.node_labels}},
        }

        def create() -> bool:
            try:
                return bool(self._kube.call("POST", _bindings_url(group), binding))
            except KubeError:
                return False

        until(create, "the TargetGroupBinding")

    def clear(self) -> None:
        with self._lock:
            for group in self.groups:
                if group.kind in ("instance", "ip"):
                    with suppress(KubeError):
                        self._kube.call("DELETE", _bindings_url(group))
            for follower in self._followers:
                follower.close()
            self.groups, self._followers, self.throttled = [], [], 0

    def pods(self, group: TargetGroup) -> list[Json]:
        return list(filter(group.selects, list(self._followers[1].objects.values())))

    def _tick(self) -> None:
        with self._lock:
            for group in self.groups:
                self._reconcile(group, self._clock.now())

    def _wanted(self, group: TargetGroup) -> tuple[dict[str, str], set[str]]:
        """The targets that the controller wants, each with its place, and the places that pass a health check."""
        pods = self.pods(group)
        if group.kind == "ip":
            ready = {each["status"]["podIP"]: each["metadata"]["uid"] for each in pods if is_ready(each)}
            return ready, {each["metadata"]["uid"] for each in pods}
        nodes = [each for each in list(self._followers[0].objects.values()) if is_ready(each)]
        wanted = {
            each["spec"]["providerID"].rpartition("/")[2]: each["metadata"]["name"]
            for each in nodes
            if EXCLUDE not in (labels := each["metadata"]["labels"]) and group.node_labels.items() <= labels.items()
        }
        serving = {each["spec"]["nodeName"] for each in pods if is_ready(each)}
        return wanted, {name for each in nodes if (name := each["metadata"]["name"]) in serving or not group.is_local}

    def _reconcile(self, group: TargetGroup, now: float, warm: bool = False) -> None:
        wanted, passing = self._wanted(group)
        known = set(group.targets)
        for key, place in wanted.items():
            target = group.targets.setdefault(key, Target(place, warm and place in passing))
            if not warm and group.registration_seconds and key not in known:
                target.initial_until = now + group.registration_seconds
            target.unwanted = target.left = None
        for key, target in list(group.targets.items()):
            target.turning = None if target.healthy == (target.place in passing) else target.turning or now
            if target.turning and now >= max(target.turning + HEALTH_SECONDS, target.initial_until):
                target.healthy, target.turning = not target.healthy, None
            if key not in wanted and group.managed:
                target.unwanted = target.unwanted or now
                target.left = (
                    target.unwanted + CONTROLLER_SECONDS if now >= target.unwanted + CONTROLLER_SECONDS else None
                )
            if target.left and now >= target.left + group.delay:
                del group.targets[key]

    def _found(self, code: str, classic: bool = False, **fields: str) -> list[TargetGroup]:
        """Each call takes one token. With fields, it raises `code` unless a group has them."""
        with self._lock:
            self._tick()
            now = self._clock.now()
            self._tokens, self._refilled = (
                min(self._tokens + max(now - self._refilled, 0) * REFILL_PER_SECOND, BUCKET),
                now,
            )
            if self._tokens < 1:
                self.throttled += 1
                raise AwsError("Throttling", "Rate exceeded")
            self._tokens -= 1
            of_kind = [each for each in self.groups if (each.kind == "classic") == classic]
            found = [each for each in of_kind if all(getattr(each, key) == value for key, value in fields.items())]
        if fields and not found:
            raise AwsError(code, f"{', '.join(fields.values())} was not found")
        return found

    def describe_target_health(self, TargetGroupArn: str) -> Json:
        def state(target: Target) -> str:
            if target.left:
                return "draining" if target.healthy else "unhealthy.draining"
            if self._clock.now() < target.initial_until:
                return "initial"
            return "healthy" if target.healthy else "unhealthy"

        [group] = self._found("TargetGroupNotFound", arn=TargetGroupArn)
        described = [
            {"Target": {"Id": key}, "TargetHealth": {"State": state(each)}}
            for key, each in group.targets.copy().items()
        ]
        return {"TargetHealthDescriptions": described}

    def describe_target_group_attributes(self, TargetGroupArn: str) -> Json:
        [group] = self._found("TargetGroupNotFound", arn=TargetGroupArn)
        return {"Attributes": [{"Key": "deregistration_delay.timeout_seconds", "Value": f"{group.delay:.0f}"}]}

    def describe_load_balancers(self, Names: Sequence[str] = (), PageSize: int = 400) -> Json:
        found = self._found("LoadBalancerNotFound", False, **({"name": Names[0]} if Names else {}))
        return {
            "LoadBalancers": [
                {"LoadBalancerArn": arn("elasticloadbalancing", f"loadbalancer/net/{each.name}/{each.id}")}
                for each in found[:PageSize]
            ]
        }

    def describe_target_groups(self, LoadBalancerArn: str = "", PageSize: int = 400) -> Json:
        only = {"id": LoadBalancerArn.rpartition("/")[2]} if LoadBalancerArn else {}
        return {
            "TargetGroups": [
                {"TargetGroupArn": each.arn} for each in self._found("LoadBalancerNotFound", False, **only)[:PageSize]
            ]
        }

    def describe_instance_health(self, LoadBalancerName: str) -> Json:
        [group] = self._found("LoadBalancerNotFound", True, name=LoadBalancerName)
        states = [
            {
                "InstanceId": key,
                "State": "InService" if each.healthy else "OutOfService",
                "Description": "Instance deregistration currently in progress." if each.left else "N/A",
            }
            for key, each in group.targets.copy().items()
        ]
        return {"InstanceStates": states}
