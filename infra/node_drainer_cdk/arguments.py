"""From the construct's arguments, in the CDK's types, to settings that are valid and fit."""

import hashlib
import json
from collections.abc import Callable, Sequence

from aws_cdk import Duration, Token
from aws_cdk import aws_autoscaling as autoscaling

from node_drainer.settings import COMPOSITE, InvalidInput, Settings, items, validated

# Lambda allows 4096 bytes. The rest is for names and ARNs that are only known at deployment.
MAX_SETTINGS_BYTES = 3500
# A role's inline policies may take 10,240 bytes. The rest is for the other statements.
MAX_ARNS_BYTES = 7385
GROUP_ARN_BYTES = 95


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def to_settings(
    cluster_name: str, groups: str | Sequence[str | autoscaling.IAutoScalingGroup] | None, **chosen: object
) -> Settings:
    """Names that are tokens are only known at deployment, so stand-ins are validated in their place."""
    tokens: dict[str, str] = {}

    def stand_in(value: object) -> object:
        name = getattr(value, "auto_scaling_group_name", value)
        if isinstance(name, str) and Token.is_unresolved(name):
            # As long as a generated name, for the check on size.
            tokens[alias := f"token-{digest(name) * 8}"] = name
            return alias
        return name

    values = {
        name: f"{value.to_seconds()}s" if isinstance(value, Duration) else value
        for name, value in chosen.items()
        if value is not None
    }
    values["cluster_name"] = stand_in(cluster_name)
    if groups is not None:
        values["auto_scaling_groups"] = (
            [*map(stand_in, groups)] if isinstance(groups, list | tuple) else stand_in(groups)
        )
    if isinstance(alarms := values.get("pause_on_alarms"), list | tuple | str):
        values["pause_on_alarms"] = _alarms_with(stand_in, alarms)
    settings = validated(Settings, values, "invalid settings")
    if (size := len(json.dumps(settings.written()))) > MAX_SETTINGS_BYTES:
        raise InvalidInput(
            f"invalid settings: they take {size} bytes, and a function's environment has room for "
            f"{MAX_SETTINGS_BYTES}; split auto_scaling_groups between two installations, or leave it out"
        )
    # The policy's other ARNs grow with the cluster's name.
    names = (*settings.auto_scaling_groups, *settings.pause_on_alarms, *settings.pause_on_alarms[:1])
    if sum(len(name) + GROUP_ARN_BYTES for name in names) + len(settings.cluster_name) > MAX_ARNS_BYTES:
        raise InvalidInput(
            "invalid settings: the groups' ARNs do not fit into one IAM policy; split auto_scaling_groups "
            "between two installations, or leave it out to find groups by tag"
        )
    return settings.model_copy(
        update={
            "cluster_name": tokens.get(settings.cluster_name, settings.cluster_name),
            "pause_on_alarms": tuple(_alarms_with(lambda name: tokens.get(name, name), settings.pause_on_alarms)),
            "auto_scaling_groups": tuple(tokens.get(name, name) for name in settings.auto_scaling_groups),
        }
    )


def _alarms_with(change: Callable[[str], object], alarms: str | Sequence[str]) -> list[str]:
    """Each alarm with its name changed, and any prefix kept."""
    names = items(alarms) if isinstance(alarms, str) else alarms
    return [
        f"{COMPOSITE if each.startswith(COMPOSITE) else ''}{change(each.removeprefix(COMPOSITE))}" for each in names
    ]
