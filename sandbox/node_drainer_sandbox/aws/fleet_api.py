"""The Auto Scaling and EC2 operations on instances. Methods and arguments have AWS's names."""

from collections.abc import Sequence
from datetime import UTC, datetime

from ..cluster.kube import Json
from .fleet import Fleet
from .groups_api import GroupOperations, member, page
from .iam import AwsError
from .refresh import Refreshes


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


class AutoScaling(GroupOperations):
    def __init__(self, fleet: Fleet, refreshes: Refreshes) -> None:
        super().__init__(fleet)
        self._refreshes = refreshes

    def start_instance_refresh(self, AutoScalingGroupName: str, Preferences: Json) -> Json:
        return {"InstanceRefreshId": self._refreshes.start(AutoScalingGroupName, Preferences).id}

    def cancel_instance_refresh(self, AutoScalingGroupName: str) -> Json:
        return {"InstanceRefreshId": self._refreshes.cancel(AutoScalingGroupName).id}

    def describe_instance_refreshes(
        self, AutoScalingGroupName: str, InstanceRefreshIds: Sequence[str] = (), MaxRecords: int = 50
    ) -> Json:
        described = [
            {
                "InstanceRefreshId": each.id,
                "Status": each.status,
                "StartTime": moment(each.started),
                "PercentageComplete": 100 - 100 * len(each.old) // max(each.total, 1),
                "InstancesToUpdate": len(each.old),
            }
            for each in reversed(self._refreshes.all)
            if each.group == AutoScalingGroupName and (not InstanceRefreshIds or each.id in InstanceRefreshIds)
        ]
        return {"InstanceRefreshes": described[:MaxRecords]}

    def describe_warm_pool(self, AutoScalingGroupName: str, MaxRecords: int = 50, NextToken: str = "") -> Json:
        pool = [each for each in self._fleet.members(AutoScalingGroupName) if each.state.startswith("Warmed")]
        return page("Instances", [member(each) for each in pool], MaxRecords, NextToken)

    def describe_auto_scaling_instances(
        self, InstanceIds: Sequence[str] = (), MaxRecords: int = 50, NextToken: str = ""
    ) -> Json:
        if len(InstanceIds) > 50:
            raise AwsError("ValidationError", "The number of instance ids that may be passed in is limited to 50")
        found = [self._fleet.instances.get(each) for each in InstanceIds or list(self._fleet.instances)]
        members = [member(each) for each in found if each and each.state != "Terminated"]
        return page("AutoScalingInstances", members, MaxRecords, NextToken)

    def describe_scaling_activities(
        self, AutoScalingGroupName: str, MaxRecords: int = 100, NextToken: str = ""
    ) -> Json:
        group = self._fleet.group(AutoScalingGroupName)
        activities = [
            {
                "Description": each.description,
                "StartTime": moment(each.started),
                "EndTime": moment(each.ended),
                "StatusCode": "Successful" if each.ended else "MidLifecycleAction",
            }
            # Those in progress come first, and then the newest.
            for each in sorted(self._fleet.activities, key=lambda each: (each.ended is not None, -each.started))
            if each.instance.group is group
        ]
        return page("Activities", activities, MaxRecords, NextToken)

    def record_lifecycle_action_heartbeat(
        self,
        AutoScalingGroupName: str,
        LifecycleHookName: str,
        InstanceId: str | None = None,
        LifecycleActionToken: str | None = None,
    ) -> Json:
        with self._fleet.lock:
            action = self._fleet.find_action(AutoScalingGroupName, LifecycleHookName, InstanceId, LifecycleActionToken)
            action.beaten = self._fleet.clock.now()
        return {}

    def complete_lifecycle_action(
        self,
        AutoScalingGroupName: str,
        LifecycleHookName: str,
        LifecycleActionResult: str,
        InstanceId: str | None = None,
        LifecycleActionToken: str | None = None,
    ) -> Json:
        if LifecycleActionResult not in ("CONTINUE", "ABANDON"):
            raise AwsError("ValidationError", "LifecycleActionResult must be CONTINUE or ABANDON")
        with self._fleet.lock:
            action = self._fleet.find_action(AutoScalingGroupName, LifecycleHookName, InstanceId, LifecycleActionToken)
            self._fleet.end(action, LifecycleActionResult, "call")
        return {}

    def terminate_instance_in_auto_scaling_group(self, InstanceId: str, ShouldDecrementDesiredCapacity: bool) -> Json:
        if not (instance := self._fleet.instances.get(InstanceId)):
            raise AwsError("ValidationError", f"Instance Id not found - {InstanceId}")
        self._fleet.terminate(instance, replace=not ShouldDecrementDesiredCapacity)
        if not ShouldDecrementDesiredCapacity:
            self._fleet.launch(instance.group.name)
        return {"Activity": {"Description": f"Terminating EC2 instance: {InstanceId}", "StatusCode": "InProgress"}}


class Ec2:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def describe_instances(self, InstanceIds: Sequence[str] = (), MaxResults: int = 1000, NextToken: str = "") -> Json:
        if unknown := [each for each in InstanceIds if each not in self._fleet.instances]:
            raise AwsError("InvalidInstanceID.NotFound", f"The instance ID '{unknown[0]}' does not exist")
        described = [
            {
                "InstanceId": each.id,
                "PrivateDnsName": "" if each.power == "terminated" else each.dns_name,
                "PrivateIpAddress": None if each.power == "terminated" else each.address,
                "ImageId": each.machine.image,
                "InstanceType": each.machine.size.instance_type,
                "Placement": {"AvailabilityZone": each.machine.zone},
                "State": {"Name": each.power},
                "LaunchTime": moment(each.launched),
            }
            for each in (self._fleet.instances[name] for name in InstanceIds or list(self._fleet.instances))
        ]
        return page("Reservations", [{"Instances": [each]} for each in described], MaxResults, NextToken)
