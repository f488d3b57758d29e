"""What Auto Scaling and EC2 know about our instances, and the calls on our own hooks."""

from collections.abc import Sequence
from dataclasses import dataclass

from .aws import AWS_ERRORS, Aws, error_code
from .report import log

# The states in which a termination hook can hold an instance. The last two are for one that comes back.
TERMINATION_WAITS = (
    "Terminating:Wait",
    "Warmed:Terminating:Wait",
    "Warmed:Pending:Wait",
    "ReplacingRootVolume:Wait",
)
LAUNCH_WAITS = ("Pending:Wait", "Warmed:Pending:Wait")


@dataclass(frozen=True)
class Instance:
    id: str
    group: str
    state: str


@dataclass(frozen=True)
class Machine:
    """An instance as EC2 sees it. The defaults stand for not knowing."""

    dns_name: str = ""
    gone: bool = False


def instance(aws: Aws, instance_id: str) -> Instance | None:
    found = aws["autoscaling"].describe_auto_scaling_instances(InstanceIds=[instance_id])["AutoScalingInstances"]
    return Instance(instance_id, found[0]["AutoScalingGroupName"], found[0]["LifecycleState"]) if found else None


def members(aws: Aws, names: Sequence[str]) -> dict[str, list[Instance]]:
    """The instances of those groups that exist, their warm pools included."""
    client, found = aws["autoscaling"], {}
    for start in range(0, len(names), 100):
        pages = client.get_paginator("describe_auto_scaling_groups").paginate(
            AutoScalingGroupNames=list(names[start : start + 100]), MaxRecords=100
        )
        for group in pages.search("AutoScalingGroups"):
            name, described = group["AutoScalingGroupName"], group.get("Instances", [])
            if "WarmPoolConfiguration" in group:
                pool = client.get_paginator("describe_warm_pool").paginate(AutoScalingGroupName=name)
                described += pool.search("Instances || `[]`")
            found[name] = [Instance(each["InstanceId"], name, each["LifecycleState"]) for each in described]
    return found


def action_start(aws: Aws, group: str, instance_id: str) -> float | None:
    """When the scaling activity began that is under way for the instance."""
    pages = aws["autoscaling"].get_paginator("describe_scaling_activities").paginate(AutoScalingGroupName=group)
    for page in pages:
        under_way = [each for each in page["Activities"] if "EndTime" not in each]
        if starts := [
            each["StartTime"].timestamp() for each in under_way if instance_id in each.get("Description", "")
        ]:
            return float(max(starts))
        if len(under_way) < len(page["Activities"]):  # Those under way are listed first.
            break
    return None


def machine(aws: Aws, instance_id: str) -> Machine:
    """Only a short cut, so a drain goes on without it."""
    try:
        found = aws["ec2"].describe_instances(InstanceIds=[instance_id])["Reservations"]
    except AWS_ERRORS as error:
        log.warning("Could not describe the instance", error=str(error))
        return Machine()
    if not found:
        return Machine()
    described = found[0]["Instances"][0]
    gone = described["State"]["Name"] in ("shutting-down", "terminated", "stopped")
    return Machine(described.get("PrivateDnsName", ""), gone)


@dataclass(frozen=True)
class Hook:
    """Our hook's action for one instance. Both calls return whether it was open, and raise if unsure."""

    aws: Aws
    name: str
    group: str
    instance_id: str
    token: str | None = None

    def heartbeat(self, sure: bool = False) -> bool:
        """`sure` is for an action that we know was open."""
        return (self._insist if sure else self._call)("record_lifecycle_action_heartbeat")

    def complete(self, result: str) -> bool:
        return self._insist("complete_lifecycle_action", LifecycleActionResult=result)

    def _insist(self, operation: str, **more: str) -> bool:
        """A validation error's wording is undocumented, so the instance's state says whether to believe it."""
        if self._call(operation, **more):
            return True
        current = instance(self.aws, self.instance_id)
        return bool(current and current.state.endswith(":Wait")) and self._call(operation, **more)

    def _call(self, operation: str, **more: str) -> bool:
        # With both ids, an event cannot pair one action's token with another instance.
        more |= {"LifecycleActionToken": self.token} if self.token else {}
        try:
            getattr(self.aws["autoscaling"], operation)(
                LifecycleHookName=self.name,
                AutoScalingGroupName=self.group,
                InstanceId=self.instance_id,
                **more,
            )
        except AWS_ERRORS as error:
            if error_code(error) != "ValidationError":
                raise
            return False
        return True
