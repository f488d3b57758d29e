"""The EC2 operations on instances and launch templates. Each group has one template, of its own name."""

from collections.abc import Sequence

from ..cluster.kube import Json
from .fleet import Fleet
from .fleet_api import moment
from .groups import AutoScalingGroup
from .groups_api import page
from .iam import AwsError


class Ec2:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        # How long after its launch EC2 first describes an instance.
        self.lag_seconds: float = 0

    def describe_instances(
        self, InstanceIds: Sequence[str] = (), Filters: Sequence[Json] = (), MaxResults: int = 1000, NextToken: str = ""
    ) -> Json:
        heard_of = self._fleet.clock.now() - self.lag_seconds if self.lag_seconds else float("inf")
        known = [each.id for each in list(self._fleet.instances.values()) if each.launched <= heard_of]
        if unknown := sorted(set(InstanceIds).difference(known)):
            raise AwsError("InvalidInstanceID.NotFound", f"The instance ID '{unknown[0]}' does not exist")
        ids = list(InstanceIds or known)
        for each in Filters:
            if each["Name"] != "instance-id":
                raise AwsError("NotImplemented", f"the sandbox does not model the filter {each['Name']}")
            ids = [name for name in ids if name in each["Values"]]
        described = [
            {
                "InstanceId": each.id,
                "PrivateDnsName": "" if each.power == "terminated" else each.dns_name,
                "PrivateIpAddress": None if each.power == "terminated" else each.address,
                "ImageId": each.machine.image,
                "InstanceType": each.machine.size.instance_type,
                "Placement": {"AvailabilityZone": each.machine.zone},
                "State": {"Name": each.power},
                "LaunchTime": moment(int(each.launched)),
            }
            for each in (self._fleet.instances[name] for name in ids)
        ]
        return page("Reservations", [{"Instances": [each]} for each in described], MaxResults, NextToken)

    def describe_instance_status(
        self, InstanceIds: Sequence[str] = (), Filters: Sequence[Json] = (), MaxResults: int = 1000, NextToken: str = ""
    ) -> Json:
        if [each["Name"] for each in Filters] not in ([], ["event.code"]):
            raise AwsError("NotImplemented", "the sandbox models only the filter event.code")
        running = [
            each
            for each in list(self._fleet.instances.values())
            if each.power == "running" and each.id in (InstanceIds or [each.id])
        ]
        found = [
            each
            for each in running
            if all({event["Code"] for event in each.events} & set(test["Values"]) for test in Filters)
        ]
        return page(
            "InstanceStatuses",
            [{"InstanceId": each.id, "Events": each.events} for each in found],
            MaxResults,
            NextToken,
        )

    def _owner(self, template_id: str, name: str) -> AutoScalingGroup:
        for group in list(self._fleet.groups.values()):
            if group.template_id == template_id or group.name == name:
                return group
        raise AwsError("InvalidLaunchTemplateName.NotFoundException", "The specified launch template does not exist")

    def describe_launch_template_versions(
        self,
        Versions: Sequence[str],
        LaunchTemplateId: str = "",
        LaunchTemplateName: str = "",
        MaxResults: int = 200,
        ResolveAlias: bool = False,
    ) -> Json:
        named = LaunchTemplateId or LaunchTemplateName
        groups = [self._owner(LaunchTemplateId, LaunchTemplateName)] if named else list(self._fleet.groups.values())
        found = [_version(group, group.image_of(each)) for group in groups for each in Versions]
        return {"LaunchTemplateVersions": found[:MaxResults]}

    def create_launch_template_version(
        self,
        LaunchTemplateData: Json,
        LaunchTemplateId: str = "",
        LaunchTemplateName: str = "",
        SourceVersion: str = "",
        ClientToken: str = "",
    ) -> Json:
        if set(LaunchTemplateData) != {"ImageId"}:
            raise AwsError("NotImplemented", "the sandbox models only the ImageId of a launch template")
        group = self._owner(LaunchTemplateId, LaunchTemplateName)
        if group.takes_latest:
            group.revise(LaunchTemplateData["ImageId"])
        return {"LaunchTemplateVersion": _version(group, LaunchTemplateData["ImageId"])}


def _version(group: AutoScalingGroup, image: str) -> Json:
    return {
        "LaunchTemplateId": group.template_id,
        "LaunchTemplateName": group.name,
        "VersionNumber": group.version_of(image),
        "LaunchTemplateData": {
            "ImageId": image,
            "InstanceMarketOptions": {"MarketType": "spot"} if group.spot else None,
        },
    }
