"""The Auto Scaling operations on groups, their tags and their hooks. Methods and arguments have AWS's names."""

from collections.abc import Sequence
from typing import Any

from ..cluster.kube import Json
from ..cluster.machine import ZONES
from .fleet import Fleet
from .groups import AutoScalingGroup, Ec2Instance, LifecycleHook
from .iam import AwsError
from .refresh import ACTIVE, Refreshes

JOIN_SECONDS = 3
PROCESSES = (
    "Launch",
    "Terminate",
    "AddToLoadBalancer",
    "AlarmNotification",
    "AZRebalance",
    "HealthCheck",
    "InstanceRefresh",
    "ReplaceUnhealthy",
    "ScheduledActions",
)
INERT = (
    "CapacityRebalance",
    "DefaultInstanceWarmup",
    "HealthCheckGracePeriod",
    "InstanceMaintenancePolicy",
    "LaunchTemplate",
    "LoadBalancerNames",
    "MinSize",
    "TargetGroupARNs",
    "VPCZoneIdentifier",
)


def page(key: str, items: Sequence[Any], size: int, token: str) -> Json:
    start = int(token or 0)
    return {
        key: items[start : start + size],
        "NextToken": str(start + size) if start + size < len(items) else None,
    }


def _template(group: AutoScalingGroup, version: str) -> Json:
    return {"LaunchTemplateId": group.template_id, "LaunchTemplateName": group.name, "Version": version}


def member(instance: Ec2Instance) -> Json:
    return {
        "InstanceId": instance.id,
        "AutoScalingGroupName": instance.group.name,
        "LifecycleState": instance.state,
        "AvailabilityZone": instance.machine.zone,
        "InstanceType": instance.machine.size.instance_type,
        "HealthStatus": "Healthy",
        "ProtectedFromScaleIn": instance.protected,
        "LaunchTemplate": _template(instance.group, str(instance.version)),
    }


def _passes(group: AutoScalingGroup, test: Json) -> bool:
    name, values = test["Name"], set(test["Values"])
    if name.startswith("tag:"):
        return group.tags.get(name.removeprefix("tag:")) in values
    if name not in ("tag-key", "tag-value"):
        raise AwsError("ValidationError", f"Filter type {name} is not correct")
    return not values.isdisjoint(group.tags if name == "tag-key" else group.tags.values())


def _only_inert(more: Json) -> Json:
    if unknown := sorted(more.keys() - INERT):
        raise AwsError("NotImplemented", f"the sandbox does not model {', '.join(unknown)} of a group")
    return more


def _known(processes: Sequence[str]) -> Sequence[str]:
    if unknown := sorted(set(processes) - set(PROCESSES)):
        raise AwsError("ValidationError", f"Invalid process name: {unknown[0]}")
    return processes


class GroupOperations:
    def __init__(self, fleet: Fleet, refreshes: Refreshes) -> None:
        self._fleet = fleet
        self._refreshes = refreshes

    def create_auto_scaling_group(
        self,
        AutoScalingGroupName: str,
        MinSize: int,
        MaxSize: int,
        DesiredCapacity: int | None = None,
        AvailabilityZones: Sequence[str] = ZONES[:1],
        Tags: Sequence[Json] = (),
        **more: Any,
    ) -> Json:
        if AutoScalingGroupName in self._fleet.groups:
            raise AwsError("AlreadyExists", f"A group with the name {AutoScalingGroupName} already exists")
        tags = {tag["Key"]: tag.get("Value", "") for tag in Tags}
        inert = _only_inert(more | {"MinSize": MinSize})
        group = AutoScalingGroup(
            AutoScalingGroupName, max_size=MaxSize, tags=tags, zones=tuple(AvailabilityZones), inert=inert
        )
        group.joins_after = JOIN_SECONDS
        self._fleet.groups[group.name] = group
        return self.set_desired_capacity(group.name, MinSize if DesiredCapacity is None else DesiredCapacity)

    def update_auto_scaling_group(
        self, AutoScalingGroupName: str, MaxSize: int | None = None, DesiredCapacity: int | None = None, **more: Any
    ) -> Json:
        group = self._fleet.group(AutoScalingGroupName)
        template, mixed = more.pop("LaunchTemplate", {}), more.pop("MixedInstancesPolicy", {}).get("LaunchTemplate")
        if template or mixed:
            template = mixed["LaunchTemplateSpecification"] if mixed else template
            if {"LaunchTemplateId", "LaunchTemplateName"} <= template.keys():
                raise AwsError("ValidationError", "Specify a launch template by its id or by its name, but not both")
            if any(each.group is group and each.desired and each.status in ACTIVE for each in self._refreshes.all):
                raise AwsError("ValidationError", "An active instance refresh with a desired configuration exists")
            group.overrides = mixed.get("Overrides", []) if mixed else []
        if version := template.get("Version"):
            group.image, group.takes_latest = group.image_of(version), version == "$Latest"
        group.inert |= _only_inert(more)
        group.max_size = group.max_size if MaxSize is None else MaxSize
        within_sizes = min(max(group.desired, group.inert.get("MinSize", 0)), group.max_size)
        return self.set_desired_capacity(group.name, within_sizes if DesiredCapacity is None else DesiredCapacity)

    def set_desired_capacity(
        self, AutoScalingGroupName: str, DesiredCapacity: int, HonorCooldown: bool = False
    ) -> Json:
        self._fleet.scale(AutoScalingGroupName, DesiredCapacity)
        return {}

    def delete_auto_scaling_group(self, AutoScalingGroupName: str, ForceDelete: bool = False) -> Json:
        self._fleet.delete_group(AutoScalingGroupName, ForceDelete)
        return {}

    def create_or_update_tags(self, Tags: Sequence[Json]) -> Json:
        for tag in Tags:
            self._fleet.group(tag["ResourceId"]).tags[tag["Key"]] = tag.get("Value", "")
        return {}

    def delete_tags(self, Tags: Sequence[Json]) -> Json:
        for tag in Tags:
            self._fleet.group(tag["ResourceId"]).tags.pop(tag["Key"], None)
        return {}

    def suspend_processes(self, AutoScalingGroupName: str, ScalingProcesses: Sequence[str] = PROCESSES) -> Json:
        self._fleet.group(AutoScalingGroupName).suspended.update(_known(ScalingProcesses))
        return {}

    def resume_processes(self, AutoScalingGroupName: str, ScalingProcesses: Sequence[str] = PROCESSES) -> Json:
        self._fleet.group(AutoScalingGroupName).suspended.difference_update(_known(ScalingProcesses))
        return {}

    def describe_auto_scaling_groups(
        self,
        AutoScalingGroupNames: Sequence[str] = (),
        Filters: Sequence[Json] = (),
        MaxRecords: int = 50,
        NextToken: str = "",
        IncludeInstances: bool = True,
    ) -> Json:
        if len(AutoScalingGroupNames) > MaxRecords:
            raise AwsError("ValidationError", "The number of group names that may be passed in is limited")
        groups = filter(None, map(self._fleet.groups.get, AutoScalingGroupNames or list(self._fleet.groups)))
        described = [self._described(group) for group in groups if all(_passes(group, each) for each in Filters)]
        described = described if IncludeInstances else [each | {"Instances": []} for each in described]
        return page("AutoScalingGroups", described, MaxRecords, NextToken)

    def _described(self, group: AutoScalingGroup) -> Json:
        # Instances of the warm pool only show in DescribeWarmPool.
        members = [each for each in self._fleet.members(group.name) if not each.state.startswith("Warmed")]
        template = _template(group, "$Latest" if group.takes_latest else str(group.version_of(group.image)))
        mixed = {"LaunchTemplateSpecification": template, "Overrides": group.overrides}
        return group.inert | {
            "AutoScalingGroupName": group.name,
            "AutoScalingGroupARN": group.arn,
            "DesiredCapacity": group.desired,
            "LaunchTemplate": None if group.overrides else template,
            "MixedInstancesPolicy": {"LaunchTemplate": mixed} if group.overrides else None,
            "MaxSize": group.max_size,
            "AvailabilityZones": list(group.zones),
            "Instances": [member(each) for each in members],
            "Tags": [{"Key": key, "Value": value} for key, value in group.tags.items()],
            "SuspendedProcesses": [{"ProcessName": name} for name in sorted(group.suspended)],
            "InstanceLifecyclePolicy": {
                "RetentionTriggers": {"TerminateHookAbandon": "retain" if group.retain_on_abandon else "terminate"}
            },
            "WarmPoolConfiguration": {"MinSize": 0} if group.warm_pool else None,
        }

    def put_lifecycle_hook(
        self,
        AutoScalingGroupName: str,
        LifecycleHookName: str,
        LifecycleTransition: str,
        HeartbeatTimeout: int = 3600,
        DefaultResult: str = "ABANDON",
    ) -> Json:
        hook = LifecycleHook(LifecycleHookName, LifecycleTransition, HeartbeatTimeout, DefaultResult)
        self._fleet.put_hook(AutoScalingGroupName, hook)
        return {}

    def delete_lifecycle_hook(self, AutoScalingGroupName: str, LifecycleHookName: str) -> Json:
        if LifecycleHookName not in self._fleet.group(AutoScalingGroupName).hooks:
            raise AwsError("ValidationError", f"No Lifecycle Hook found with name '{LifecycleHookName}'")
        self._fleet.delete_hook(AutoScalingGroupName, LifecycleHookName)
        return {}

    def describe_lifecycle_hooks(self, AutoScalingGroupName: str) -> Json:
        hooks = [
            {
                "LifecycleHookName": hook.name,
                "AutoScalingGroupName": AutoScalingGroupName,
                "LifecycleTransition": hook.transition,
                "HeartbeatTimeout": hook.heartbeat,
                "GlobalTimeout": hook.limit,
                "DefaultResult": hook.default,
            }
            for hook in list(self._fleet.group(AutoScalingGroupName).hooks.values())
        ]
        return {"LifecycleHooks": hooks}
