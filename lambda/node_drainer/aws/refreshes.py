"""Instance refreshes."""

import shlex
from functools import partial

from ..model.refresh import ENDED, PROCESS
from ..model.wire import Json
from .clients import Aws, tolerating


def recent(aws: Aws, group: str) -> list[Json]:
    """The latest comes first. A group that does not exist has none."""
    ask = partial(aws.call, "autoscaling", "describe_instance_refreshes", AutoScalingGroupName=group, MaxRecords=5)
    with tolerating("ValidationError"):
        page = ask()
        found = list(page["InstanceRefreshes"])
        while len(found) < 5 and page.get("NextToken"):  # botocore has no paginator for this call.
            page = ask(NextToken=page["NextToken"])
            found += page["InstanceRefreshes"]
        return found
    return []


def active(aws: Aws, group: str) -> Json | None:
    return next((each for each in recent(aws, group) if each["Status"] not in ENDED), None)


def cancel(aws: Aws, group: str) -> None:
    with tolerating("ActiveInstanceRefreshNotFound"):
        # Otherwise it would stay Cancelling, and keep a better refresh out, for as long as our hook holds an instance.
        aws.call(
            "autoscaling", "cancel_instance_refresh", AutoScalingGroupName=group, WaitForTransitioningInstances=False
        )


def suspend(aws: Aws, group: str) -> None:
    """The refresh gives up no more instances until it is resumed."""
    aws.call("autoscaling", "suspend_processes", AutoScalingGroupName=group, ScalingProcesses=[PROCESS])


def resume(aws: Aws, group: str) -> None:
    with tolerating("ValidationError"):  # The group has been deleted.
        aws.call("autoscaling", "resume_processes", AutoScalingGroupName=group, ScalingProcesses=[PROCESS])


def resume_by_hand(group: str) -> str:
    options = ["--auto-scaling-group-name", group, "--scaling-processes", PROCESS]
    return shlex.join(["aws", "autoscaling", "resume-processes", *options])
