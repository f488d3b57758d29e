"""DescribeAlarms, as a role gets it. moto has the metric alarms, and knows no composite ones."""

from moto.cloudwatch.models import cloudwatch_backends

from ..cluster.kube import Json
from .iam import ACCOUNT, REGION, AwsError, Role, arn

ACTION = "cloudwatch:DescribeAlarms"


class Alarms:
    def __init__(self) -> None:
        # By name, the state of each composite alarm.
        self.composite: dict[str, str] = {}

    def describe(self, role: Role, parameters: Json) -> Json:
        """AWS describes composite alarms only to a caller whose right is for `*`."""
        names, wants_composite = parameters["AlarmNames"], "CompositeAlarm" in parameters.get("AlarmTypes", ())
        for resource in ["*"] if wants_composite else [arn("cloudwatch", f"alarm:{each}") for each in names]:
            if not role.allows(ACTION, resource):
                raise AwsError("AccessDenied", f"{role.arn} is not authorized to perform: {ACTION} on {resource}", 403)
        metric = {name: each.state_value for name, each in cloudwatch_backends[ACCOUNT][REGION].alarms.items()}
        kinds = {"MetricAlarms": metric, "CompositeAlarms": self.composite if wants_composite else {}}
        return {
            kind: [{"AlarmName": each, "StateValue": states[each]} for each in names if each in states]
            for kind, states in kinds.items()
        }
