"""The Auto Scaling operations on instances and refreshes. Methods and arguments have AWS's names."""

from collections.abc import Sequence
from datetime import UTC, datetime

from ..cluster.kube import Json
from .groups import Ec2Instance
from .groups_api import GroupOperations, member, page
from .iam import AwsError


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


class AutoScaling(GroupOperations):
    def start_instance_refresh(
        self,
        AutoScalingGroupName: str,
        Preferences: Json | None = None,
        DesiredConfiguration: Json | None = None,
        Strategy: str = "Rolling",
    ) -> Json:
        if Strategy != "Rolling" or set(DesiredConfiguration or ()) - {"LaunchTemplate"}:
            raise AwsError("NotImplemented", "the sandbox models only a rolling refresh to a launch template")
        refresh = self._refreshes.start(AutoScalingGroupName, Preferences or {}, DesiredConfiguration)
        return {"InstanceRefreshId": refresh.id}

    def rollback_instance_refresh(self, AutoScalingGroupName: str) -> Json:
        return {"InstanceRefreshId": self._refreshes.roll_back(AutoScalingGroupName).id}

    def cancel_instance_refresh(self, AutoScalingGroupName: str, WaitForTransitioningInstances: bool = True) -> Json:
        return {"InstanceRefreshId": self._refreshes.cancel(AutoScalingGroupName, WaitForTransitioningInstances).id}

    def describe_instance_refreshes(
        self,
        AutoScalingGroupName: str,
        InstanceRefreshIds: Sequence[str] = (),
        MaxRecords: int = 50,
        NextToken: str = "",
    ) -> Json:
        group = self._fleet.group(AutoScalingGroupName)
        described = [
            {
                "InstanceRefreshId": each.id,
                "Status": each.status,
                "StatusReason": each.reason or None,
                "StartTime": moment(int(each.started)),
                "Preferences": {key: value for key, value in each.preferences.items() if value != ()},
                "DesiredConfiguration": each.desired,
                "PercentageComplete": 100 * each.done // each.total if each.total else 100,
                "InstancesToUpdate": len(each.old),
            }
            for each in reversed(self._refreshes.all)
            if each.group is group and (not InstanceRefreshIds or each.id in InstanceRefreshIds)
        ]
        return page("InstanceRefreshes", described, MaxRecords, NextToken)

    def _named(self, group: str, ids: Sequence[str], *states: str) -> list[Ec2Instance]:
        found = [each for each in self._fleet.members(group, *states) if each.id in ids]
        if len(found) < len(ids):
            raise AwsError("ValidationError", f"Not all of these instances are {' or '.join(states)} in {group}")
        return found

    def set_instance_protection(
        self, AutoScalingGroupName: str, InstanceIds: Sequence[str], ProtectedFromScaleIn: bool
    ) -> Json:
        for instance in self._named(AutoScalingGroupName, InstanceIds, "InService", "Standby"):
            instance.protected = ProtectedFromScaleIn
        return {}

    def enter_standby(
        self, AutoScalingGroupName: str, InstanceIds: Sequence[str], ShouldDecrementDesiredCapacity: bool
    ) -> Json:
        for instance in self._named(AutoScalingGroupName, InstanceIds, "InService"):
            instance.state = "Standby"
            instance.group.desired -= ShouldDecrementDesiredCapacity
        return self.set_desired_capacity(AutoScalingGroupName, self._fleet.group(AutoScalingGroupName).desired)

    def exit_standby(self, AutoScalingGroupName: str, InstanceIds: Sequence[str]) -> Json:
        for instance in self._named(AutoScalingGroupName, InstanceIds, "Standby"):
            instance.state = "InService"
            instance.group.desired += 1
        return {}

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
                "Cause": each.cause,
                "StartTime": moment(each.started),
                "EndTime": moment(each.ended),
                "StatusCode": "Successful" if each.ended else "MidLifecycleAction",
            }
            | ({"StatusCode": "Failed", "StatusMessage": each.failure} if each.failure else {})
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
            self._fleet.launch_if_it_can(instance.group.name)
        return {"Activity": {"Description": f"Terminating EC2 instance: {InstanceId}", "StatusCode": "InProgress"}}
