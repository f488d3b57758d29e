"""The state of the CloudWatch alarms that pause rollouts."""

from collections.abc import Sequence

from .clients import Aws


def states(aws: Aws, names: Sequence[str], has_composite: bool) -> dict[str, str]:
    """By name, of those that exist. Asking for composite ones takes a right that names no alarm."""
    kinds = ["MetricAlarm", "CompositeAlarm"] if has_composite else ["MetricAlarm"]
    answer = aws.call("cloudwatch", "describe_alarms", AlarmNames=list(names), AlarmTypes=kinds, MaxRecords=100)
    found = [*answer.get("MetricAlarms", ()), *answer.get("CompositeAlarms", ())]
    return {each["AlarmName"]: each["StateValue"] for each in found}
