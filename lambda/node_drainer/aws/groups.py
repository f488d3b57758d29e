"""What Auto Scaling knows of groups and their instances, and the calls on our own hooks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

from ..model.wire import Json, batches
from .clients import Aws, tolerating

# A group keeps six weeks of activities, and the one that we look for is recent.
ACTIVITIES_SEARCHED = 300


@dataclass(frozen=True)
class Instance:
    id: str
    group: str
    state: str


Members = dict[str, list[Instance]]


def instance(aws: Aws, instance_id: str) -> Instance | None:
    return next(instances(aws, [instance_id]), None)


def instances(aws: Aws, ids: Sequence[str]) -> Iterator[Instance]:
    """Those that are in a group."""
    for batch in batches(ids, 50):
        found = aws.each("autoscaling", "describe_auto_scaling_instances", "AutoScalingInstances", InstanceIds=batch)
        for each in found:
            yield Instance(each["InstanceId"], each["AutoScalingGroupName"], each["LifecycleState"])


def instances_of(aws: Aws, group: Json) -> list[Json]:
    """Its warm pool included."""
    described, name = list(group.get("Instances", ())), group["AutoScalingGroupName"]
    if "WarmPoolConfiguration" in group:
        described += aws.each(
            "autoscaling", "describe_warm_pool", "Instances", optional=True, AutoScalingGroupName=name
        )
    return described


def members_of(aws: Aws, groups: Iterable[Json]) -> Members:
    found = {}
    for group in groups:
        name = group["AutoScalingGroupName"]
        found[name] = [Instance(each["InstanceId"], name, each["LifecycleState"]) for each in instances_of(aws, group)]
    return found


def describe(aws: Aws, names: Sequence[str]) -> Iterator[Json]:
    for batch in batches(names, 100):
        yield from _groups(aws, AutoScalingGroupNames=batch)


def without_instances(aws: Aws, name: str) -> Iterator[Json]:
    """The group, if it exists. However large it is, the answer is short."""
    return _groups(aws, AutoScalingGroupNames=[name], IncludeInstances=False)


def _groups(aws: Aws, **only: Any) -> Iterator[Json]:
    return aws.each("autoscaling", "describe_auto_scaling_groups", "AutoScalingGroups", MaxRecords=100, **only)


def tagged(aws: Aws, tags: Mapping[str, str | None]) -> Iterator[Json]:
    """None stands for any value."""
    filters = [
        {"Name": "tag-key", "Values": [key]} if value is None else {"Name": f"tag:{key}", "Values": [value]}
        for key, value in tags.items()
    ]
    return _groups(aws, Filters=filters)


def suspended(group: Json) -> set[str]:
    return {each["ProcessName"] for each in group.get("SuspendedProcesses", ())}


def weight_of(member: Json) -> int:
    return int(member.get("WeightedCapacity") or 1)


def has_load_balancers(group: Json) -> bool:
    return any(group.get(key) for key in ("LoadBalancerNames", "TargetGroupARNs", "TrafficSources"))


def retains_abandoned(aws: Aws, name: str) -> bool:
    policies = (each.get("InstanceLifecyclePolicy", {}) for each in describe(aws, [name]))
    return any(each.get("RetentionTriggers", {}).get("TerminateHookAbandon") == "retain" for each in policies)


def hooks_on(aws: Aws, group: str) -> dict[str, Json]:
    described = aws.call("autoscaling", "describe_lifecycle_hooks", AutoScalingGroupName=group)["LifecycleHooks"]
    return {hook["LifecycleHookName"]: hook for hook in described}


def other_hooks(aws: Aws, group: str, ours: str) -> list[str]:
    """Its other termination hooks."""
    hooks = hooks_on(aws, group).items()
    return [name for name, hook in hooks if name != ours and hook["LifecycleTransition"].endswith("TERMINATING")]


def replace_instance(aws: Aws, instance_id: str) -> None:
    """Its group terminates it, through the hooks, and launches another."""
    arguments = {"InstanceId": instance_id, "ShouldDecrementDesiredCapacity": False}
    aws.call("autoscaling", "terminate_instance_in_auto_scaling_group", **arguments)


def in_service(found: Members) -> list[str]:
    return [each.id for group in found.values() for each in group if each.state == "InService"]


def _activities(aws: Aws, group: str) -> Iterator[Json]:
    """Those under way come first, and then the latest to start."""
    return aws.each("autoscaling", "describe_scaling_activities", "Activities", AutoScalingGroupName=group)


def under_way(aws: Aws, group: str) -> Iterator[Json]:
    return takewhile(lambda activity: "EndTime" not in activity, _activities(aws, group))


def launch_failure(aws: Aws, group: str) -> str:
    """What AWS says of the group's latest launch, if that failed."""
    recent = islice(_activities(aws, group), ACTIVITIES_SEARCHED)
    latest: Json = next((each for each in recent if each.get("Description", "").startswith("Launching")), {})
    return str(latest.get("StatusMessage", "")) if latest.get("StatusCode") == "Failed" else ""


def action_start(aws: Aws, group: str, instance_id: str) -> float | None:
    """When the scaling activity began that is under way for the instance."""
    its = (each for each in under_way(aws, group) if instance_id in each.get("Description", ""))
    return max((float(each["StartTime"].timestamp()) for each in its), default=None)


def action_end(aws: Aws, group: str, instance_id: str, open_at: float) -> float | None:
    """When the instance's scaling activity ended that was under way at that time."""
    for activity in islice(_activities(aws, group), ACTIVITIES_SEARCHED):
        if instance_id in activity.get("Description", "") and activity["StartTime"].timestamp() <= open_at:
            return float(activity["EndTime"].timestamp()) if "EndTime" in activity else None
    return None


@dataclass(frozen=True)
class Hook:
    """Our hook's action for one instance. Both calls return whether it was open, and raise if unsure."""

    aws: Aws
    name: str
    group: str
    instance_id: str
    token: str | None = None
    # The name that our hook had before the last change of the stack.
    former_name: str = ""

    def heartbeat(self, sure: bool = False) -> bool:
        """`sure` is for an action that we know was open."""
        return (self._insist if sure else self._call)("record_lifecycle_action_heartbeat")

    def holds_in(self, state: str) -> bool:
        """Weaker proof than a heartbeat, since the hook that holds the instance may be another's."""
        return instance(self.aws, self.instance_id) == Instance(self.instance_id, self.group, state)

    def complete(self, result: str) -> bool:
        return self._insist("complete_lifecycle_action", LifecycleActionResult=result)

    def _insist(self, operation: str, **more: str) -> bool:
        """A validation error's wording is undocumented, so the instance's state says whether to believe it."""
        if self._call(operation, **more):
            return True
        current = instance(self.aws, self.instance_id)
        return bool(current and current.state.endswith(":Wait")) and self._call(operation, **more)

    def _call(self, operation: str, **more: str) -> bool:
        return any(self._call_on(name, operation, **more) for name in (self.name, self.former_name) if name)

    def _call_on(self, name: str, operation: str, **more: str) -> bool:
        # With both ids, an event cannot pair one action's token with another instance.
        more |= {"LifecycleActionToken": self.token} if self.token else {}
        more |= {"LifecycleHookName": name, "AutoScalingGroupName": self.group, "InstanceId": self.instance_id}
        with tolerating("ValidationError"):
            self.aws.call("autoscaling", operation, **more)
            return True
        return False
