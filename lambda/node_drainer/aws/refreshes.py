"""Instance refreshes, and the launch template that a group rolls to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from ..model.node import Machine
from ..model.wire import Json
from .clients import AWS_ERRORS, Aws, error_code
from .groups import machine_of

# Only these may be cancelled by us. The same call would cancel a rollback too.
ROLLING = ("Pending", "InProgress", "Baking")
ENDED = ("Successful", "Failed", "Cancelled", "RollbackFailed", "RollbackSuccessful")


def recent(aws: Aws, group: str) -> list[Json]:
    """The latest comes first. A group that does not exist has none."""
    ask = partial(aws.call, "autoscaling", "describe_instance_refreshes", AutoScalingGroupName=group, MaxRecords=5)
    try:
        page = ask()
        found = list(page["InstanceRefreshes"])
        while len(found) < 5 and page.get("NextToken"):  # botocore has no paginator for this call.
            page = ask(NextToken=page["NextToken"])
            found += page["InstanceRefreshes"]
        return found
    except AWS_ERRORS as error:
        if error_code(error) != "ValidationError":
            raise
        return []


def active(aws: Aws, group: str) -> Json | None:
    return next((each for each in recent(aws, group) if each["Status"] not in ENDED), None)


def cancel(aws: Aws, group: str) -> None:
    try:
        # Otherwise it would stay Cancelling, and keep a better refresh out, for as long as our hook holds an instance.
        aws.call(
            "autoscaling", "cancel_instance_refresh", AutoScalingGroupName=group, WaitForTransitioningInstances=False
        )
    except AWS_ERRORS as error:
        if error_code(error) != "ActiveInstanceRefreshNotFound":
            raise


def machines(aws: Aws, ids: Sequence[str]) -> Iterator[Machine]:
    """By a filter, since EC2 refuses a whole list of ids for one that it has yet to hear of."""
    for start in range(0, len(ids), 200):
        only = [{"Name": "instance-id", "Values": list(ids[start : start + 200])}]
        for page in aws.pages("ec2", "describe_instances", Filters=only):
            yield from (machine_of(each) for found in page["Reservations"] for each in found["Instances"])


@dataclass(frozen=True)
class Template:
    id: str
    name: str
    version: str
    image: str
    spot: bool = False
    # The instance types that a mixed instances policy allows, and why we cannot tell which instances match.
    types: frozenset[str] = frozenset()
    unclear: str = ""

    def is_run_by(self, instance: Json) -> bool:
        own = instance.get("LaunchTemplate", {})
        is_allowed = not self.types or instance.get("InstanceType") in self.types
        return is_allowed and (own.get("LaunchTemplateId"), own.get("Version")) == (self.id, self.version)


def template_of(aws: Aws, configuration: Json) -> Template | None:
    """Of a group, or of a refresh's desired configuration. None for a launch configuration."""
    mixed = configuration.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    named = configuration.get("LaunchTemplate") or mixed.get("LaunchTemplateSpecification")
    if not named:
        return None
    key = "LaunchTemplateId" if "LaunchTemplateId" in named else "LaunchTemplateName"
    versions = [named.get("Version", "$Default")]
    answer = aws.call("ec2", "describe_launch_template_versions", Versions=versions, **{key: named[key]})
    found = answer["LaunchTemplateVersions"][0]
    image = found["LaunchTemplateData"].get("ImageId", "")
    spot = found["LaunchTemplateData"].get("InstanceMarketOptions", {}).get("MarketType") == "spot"
    overrides = mixed.get("Overrides", ())
    types = frozenset(each["InstanceType"] for each in overrides if "InstanceType" in each)
    reasons = {
        "chooses its instance types by InstanceRequirements": "InstanceRequirements"
        in str((overrides, found["LaunchTemplateData"].keys())),
        "has overrides with launch templates of their own": any(
            "LaunchTemplateSpecification" in each for each in overrides
        ),
        "takes its image from an SSM parameter": image.startswith("resolve:"),
    }
    unclear = next((words for words, applies in reasons.items() if applies), "")
    return Template(
        found["LaunchTemplateId"], found["LaunchTemplateName"], str(found["VersionNumber"]), image, spot, types, unclear
    )
