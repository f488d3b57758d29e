"""What EC2 knows: instances, the events that are scheduled for them, and launch templates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..model.maintenance import Maintenance
from ..model.node import Machine
from ..model.wire import Json, batches
from .clients import AWS_ERRORS, Aws
from .telemetry import log

OWN_TEMPLATES = "has overrides with launch templates of their own"
_EVENT_CODES = ["instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop"]


def machine(aws: Aws, instance_id: str) -> Machine:
    """Only a short cut, so a drain goes on without it."""
    try:
        return next(machines(aws, [instance_id]), Machine(instance_id))
    except AWS_ERRORS as error:
        log.warning("Could not describe the instance", error=str(error))
        return Machine(instance_id)


def machines(aws: Aws, ids: Sequence[str]) -> Iterator[Machine]:
    """By a filter, since EC2 refuses a whole list of ids for one that it has yet to hear of."""
    for batch in batches(ids, 200):
        only = [{"Name": "instance-id", "Values": batch}]
        for reservation in aws.each("ec2", "describe_instances", "Reservations", Filters=only):
            yield from map(_machine, reservation["Instances"])


def _machine(described: Json) -> Machine:
    return Machine(
        described["InstanceId"],
        dns_name=described.get("PrivateDnsName", ""),
        address=described.get("PrivateIpAddress", ""),
        launched=described["LaunchTime"].timestamp(),
        gone=described["State"]["Name"] in ("shutting-down", "terminated", "stopped"),
        image=described.get("ImageId", ""),
    )


def scheduled(aws: Aws, *ids: str) -> dict[str, Maintenance]:
    """The next event of these instances, or of all that have one. EC2 cannot select by tag."""
    only: Json = {"InstanceIds": list(ids)} if ids else {"Filters": [{"Name": "event.code", "Values": _EVENT_CODES}]}
    found = {}
    for each in aws.each("ec2", "describe_instance_status", "InstanceStatuses", **only):
        if event := min(filter(_is_coming, each.get("Events", ())), key=lambda event: event["NotBefore"], default=None):
            found[each["InstanceId"]] = Maintenance(code=event["Code"], at=event["NotBefore"].timestamp())
    return found


def _is_coming(event: Json) -> bool:
    """One that is over stays for a week, as "[Completed] ..." or "[Canceled] ..."."""
    return "NotBefore" in event and not event.get("Description", "").startswith(("[Completed", "[Cancel"))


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
    data, overrides = found["LaunchTemplateData"], mixed.get("Overrides", ())
    keys = {key for each in (data, *overrides) for key in each}
    reasons = {
        OWN_TEMPLATES: "LaunchTemplateSpecification" in keys,
        "chooses its instance types by InstanceRequirements": "InstanceRequirements" in keys,
        "takes its image from an SSM parameter": data.get("ImageId", "").startswith("resolve:"),
    }
    return Template(
        id=found["LaunchTemplateId"],
        name=found["LaunchTemplateName"],
        version=str(found["VersionNumber"]),
        image=data.get("ImageId", ""),
        spot=data.get("InstanceMarketOptions", {}).get("MarketType") == "spot",
        types=frozenset(each["InstanceType"] for each in overrides if "InstanceType" in each),
        unclear=next((words for words, applies in reasons.items() if applies), ""),
    )
