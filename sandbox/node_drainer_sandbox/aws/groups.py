"""What a simulated Auto Scaling group is made of: instances, hooks, and the actions that hold instances."""

import uuid
from dataclasses import dataclass, field

from ..cluster.kube import Json
from ..cluster.machine import FIRST_IMAGE, ROOMY, ZONES, NodeSpec, Size
from .iam import AwsError, arn

TERMINATING, LAUNCHING = "autoscaling:EC2_INSTANCE_TERMINATING", "autoscaling:EC2_INSTANCE_LAUNCHING"
GROUP, POOL, EC2 = "AutoScalingGroup", "WarmPool", "EC2"
# Why an instance leaves, as a group's activities put it.
SCALED_IN = "An instance was taken out of service in response to a user request, shrinking the capacity."
REPLACED = "An instance was taken out of service in response to a user request."
REBALANCED = "An instance was taken out of service in response to an EC2 instance rebalance recommendation."
# The state in which a hook holds an instance, by origin and destination.
WAITS = {
    (TERMINATING, GROUP, EC2): "Terminating:Wait",
    (TERMINATING, GROUP, POOL): "Warmed:Pending:Wait",
    (TERMINATING, GROUP, GROUP): "ReplacingRootVolume:Wait",
    (TERMINATING, POOL, EC2): "Warmed:Terminating:Wait",
    (LAUNCHING, EC2, GROUP): "Pending:Wait",
    (LAUNCHING, POOL, GROUP): "Pending:Wait",
    (LAUNCHING, EC2, POOL): "Warmed:Pending:Wait",
}


@dataclass(frozen=True)
class LifecycleHook:
    name: str
    transition: str = TERMINATING
    heartbeat: int = 3600
    default: str = "ABANDON"

    @property
    def limit(self) -> int:
        return min(48 * 3600, 100 * self.heartbeat)


@dataclass
class AutoScalingGroup:
    name: str
    hooks: dict[str, LifecycleHook] = field(default_factory=dict)
    retain_on_abandon: bool = False
    warm_pool: bool = False
    desired: int = 0
    max_size: int = 1000
    # AWS does not say whether an instance that a hook holds counts toward that.
    held_count: bool = False
    # With more instances than this, held ones included, a launch fails for want of vCPU quota.
    quota: int | None = None
    # A launch was refused for either reason, and is tried again once an instance has gone.
    is_short: bool = False
    tags: dict[str, str] = field(default_factory=dict)
    suspended: set[str] = field(default_factory=set)
    # What DescribeAutoScalingGroups gives back, and nothing here acts on, such as TargetGroupARNs.
    inert: Json = field(default_factory=dict)
    # A group that is made again under the same name gets a new one.
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    # What its new instances get.
    zones: tuple[str, ...] = ZONES[:1]
    size: Size = ROOMY
    image: str = FIRST_IMAGE
    # The image of each version of its launch template, and whether it takes the latest or keeps to its own.
    versions: list[str] = field(default_factory=list)
    takes_latest: bool = True
    spot: bool = False
    deleted_versions: set[str] = field(default_factory=set)
    # With these, such as InstanceRequirements, it has a mixed instances policy. They change no launch.
    overrides: list[Json] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[Json, ...] = ()
    # Seconds from a launch until the node registers, and from then until it is Ready. With None, it never is.
    joins_after: float = 0
    ready_after: float | None = 0

    @property
    def arn(self) -> str:
        return arn("autoscaling", f"autoScalingGroup:{self.id}:autoScalingGroupName/{self.name}")

    @property
    def template_id(self) -> str:
        return f"lt-{self.id.replace('-', '')[:17]}"

    def version_of(self, image: str) -> int:
        """The latest that has this image."""
        if image not in self.versions:
            self.versions.append(image)
        return len(self.versions) - self.versions[::-1].index(image)

    def revise(self, image: str) -> None:
        """What CloudFormation and Terraform do. No version can be changed, so a revert is a new one too."""
        if image != self.image:
            self.versions, self.image = [*self.versions, image], image

    def image_of(self, version: str) -> str:
        own = self.version_of(self.image)
        named = {"$Default": 1, "$Latest": own if self.takes_latest else len(self.versions)}
        number = named.get(version) or (int(version) if version.isdigit() else 0)
        if not 1 <= number <= len(self.versions) or version in self.deleted_versions:
            raise AwsError(
                "InvalidLaunchTemplateId.VersionNotFound", f"Could not find version {version} of {self.name}"
            )
        return self.versions[number - 1]


@dataclass
class Ec2Instance:
    id: str
    group: AutoScalingGroup
    dns_name: str
    node: str
    launched: float
    machine: NodeSpec
    # Of the launch template.
    version: int
    state: str = "InService"
    power: str = "running"
    protected: bool = False
    # Whether it goes through the short states before and after a hook, such as Terminating:Proceed.
    gradual: bool = False
    # Its scheduled events, as EC2 describes them.
    events: list[Json] = field(default_factory=list)
    # Workload pods that were running when it lost power.
    killed: list[str] = field(default_factory=list)

    @property
    def address(self) -> str:
        return self.machine.address

    @property
    def counts(self) -> bool:
        """Whether it counts towards its group's desired capacity."""
        return not self.state.startswith(("Terminat", "Warmed", "Standby"))


@dataclass
class Action:
    instance: Ec2Instance
    hook: LifecycleHook
    origin: str
    destination: str
    started: float
    beaten: float
    token: str = field(default_factory=lambda: str(uuid.uuid4()))
    ended: float | None = None
    result: str | None = None
    # "call", "expiry", "hook deletion", "group deletion" or "another hook".
    ended_by: str | None = None

    @property
    def event(self) -> Json:
        verb = "terminate" if self.hook.transition == TERMINATING else "launch"
        detail = {
            "LifecycleActionToken": self.token,
            "AutoScalingGroupName": self.instance.group.name,
            "LifecycleHookName": self.hook.name,
            "EC2InstanceId": self.instance.id,
            "LifecycleTransition": self.hook.transition,
            "Origin": self.origin,
            "Destination": self.destination,
        }
        return {
            "source": "aws.autoscaling",
            "detail-type": f"EC2 Instance-{verb} Lifecycle Action",
            "resources": [self.instance.group.arn],
            "detail": detail,
        }


@dataclass
class Activity:
    instance: Ec2Instance
    description: str
    started: float
    cause: str
    ended: float | None = None
    # Why a launch failed. Its instance then never existed.
    failure: str = ""
