"""Which groups are ours: those that the settings name, or else those that have the wanted tags."""

from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from .. import group_settings
from ..model.wire import Json
from ..settings import CLUSTER_TAG, Settings
from . import groups
from .clients import AWS_ERRORS, Aws
from .groups import Instance, Members

# Groups by name, as Auto Scaling describes them.
Described = dict[str, Json]
MANAGED_TAG = "eks:nodegroup-name"


def tags_of(group: Json) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in group.get("Tags", ())}


def managed_node_group(group: Json) -> str:
    """Its name, if EKS manages the group. EKS then drains each node itself as soon as it is held."""
    return tags_of(group).get(MANAGED_TAG, "")


def is_like(name: str, pattern: str) -> bool:
    """Only * and ? are special."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def why_not_ours(settings: Settings, group: Json) -> str:
    """The reason and the remedy, or nothing if it is ours."""
    name, tags = group["AutoScalingGroupName"], tags_of(group)
    if settings.auto_scaling_groups:
        remedy = "Add it to auto_scaling_groups, or leave that setting out to find groups by tag."
        return "" if name in settings.auto_scaling_groups else remedy
    for key, value in settings.wanted_tags.items():
        if key not in tags or value not in (None, tags[key]):
            return f"It lacks the tag {key if value is None else f'{key}={value}'}. Tag it, or change group_tags."
    # Tags of the user's own choice may well be on the groups of other clusters too.
    clusters = {key.removeprefix(CLUSTER_TAG) for key in tags if key.startswith(CLUSTER_TAG)}
    clusters = {tags["eks:cluster-name"]} if "eks:cluster-name" in tags else clusters
    if clusters and settings.cluster_name not in clusters:
        return f"Its tags say that it belongs to cluster {min(clusters)}."
    if any(is_like(name, pattern) for pattern in settings.skip_groups):
        return "skip_groups leaves it alone."
    return "Another AWS service operates it, and only that may give it a hook." if group.get("Operator") else ""


class Coverage:
    def __init__(self, aws: Aws, settings: Settings) -> None:
        self._aws = aws
        self._settings = settings

    def __str__(self) -> str:
        tags = " and ".join(self._settings.group_tags or self._settings.wanted_tags)
        return ", ".join(self._settings.auto_scaling_groups) or f"those tagged {tags}"

    def describe(self, *names: str) -> Described:
        """Our groups that exist: all of them, or those among the names."""
        names = names or self._settings.auto_scaling_groups
        found = groups.describe(self._aws, names) if names else groups.tagged(self._aws, self._settings.wanted_tags)
        return {group["AutoScalingGroupName"]: group for group in found if not why_not_ours(self._settings, group)}

    def members(self, *names: str) -> Members:
        return groups.members_of(self._aws, self.describe(*names).values())

    def overrides(self, name: str) -> dict[str, Any]:
        """By setting, what the group's tags say. Raises one of AWS_ERRORS."""
        group: Json = next(groups.without_instances(self._aws, name), {})
        return group_settings.of_tags(self._settings, tags_of(group)).values

    def covers(self, name: str) -> bool:
        named = self._settings.auto_scaling_groups
        return name in named if named else bool(self.describe(name))

    def may_cover(self, name: str) -> bool:
        """For a hook's event. If the group cannot be described, the open hook is proof enough."""
        with suppress(*AWS_ERRORS):
            return self.covers(name)
        return True

    def member(self, instance_id: str) -> Instance | None:
        """The instance, if it is in one of our groups. Either of two calls can say so."""
        try:
            found = groups.instance(self._aws, instance_id)
        except AWS_ERRORS:
            return next((each for group in self.members().values() for each in group if each.id == instance_id), None)
        return found if found and self.covers(found.group) else None
