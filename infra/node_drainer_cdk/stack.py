"""The stack behind `cdk deploy -c ...`: context as text in, one NodeDrainer out."""

import re
import sys
from collections.abc import Mapping
from typing import Annotated, Any

from aws_cdk import App, Duration, Stack
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_sns as sns
from pydantic import BeforeValidator, model_validator

from node_drainer.settings import DURATIONS, InvalidInput, Settings, items, text, validated

from .construct import NodeDrainer

# The CDK's own context keys have a prefix such as @aws-cdk/ or aws:cdk:, but for these.
CDK_KEYS = ("acknowledged-issue-numbers", "cli-telemetry", "bootstrap-stack-version")


def _id(prefix: str, value: object) -> str:
    if not re.fullmatch(rf"{prefix}-[0-9a-f]{{8,17}}", found := text(value)):
        raise ValueError(f"{found!r:.60} is not an id like {prefix}-0123456789abcdef0")
    return found


def _ids(prefix: str) -> BeforeValidator:
    return BeforeValidator(lambda value: [_id(prefix, each) for each in items(value)])


def _topic(value: object) -> str:
    if (found := text(value)) and not re.fullmatch(r"arn:aws[a-z-]*:sns:[a-z0-9-]+:\d{12}:[\w-]{1,256}", found):
        raise ValueError(f"{found!r:.80} is not a standard topic's ARN; `aws sns list-topics` shows yours")
    return found


class Context(Settings):
    """The settings, and ids for what the construct takes as objects."""

    vpc_id: Annotated[str, BeforeValidator(lambda value: text(value) and _id("vpc", value))] = ""
    subnet_ids: Annotated[tuple[str, ...], _ids("subnet")] = ()
    security_group_ids: Annotated[tuple[str, ...], _ids("sg")] = ()
    alarm_topic_arn: Annotated[str, BeforeValidator(_topic)] = ""

    @model_validator(mode="after")
    def _whole_network(self) -> "Context":
        missing = [name for name in ("vpc_id", "subnet_ids", "security_group_ids") if not getattr(self, name)]
        if 0 < len(missing) < 3:
            raise ValueError(f"a function in a VPC also needs {' and '.join(missing)}")
        return self


def build(app: App, context: Mapping[str, Any]) -> Stack:
    ours = {key: value for key, value in context.items() if not re.search("[@:/]", key) and key not in CDK_KEYS}
    chosen = validated(Context, ours, "invalid settings")
    # One stack for each cluster, so that installing for a second never takes over the first.
    stack = Stack(
        app,
        f"NodeDrainer-{chosen.cluster_name.replace('_', '-')}",
        description="Drains EKS nodes before their Auto Scaling group terminates them",
    )
    arguments: dict[str, Any] = {name: getattr(chosen, name) for name in Settings.model_fields}
    arguments |= {name: Duration.seconds(arguments[name]) for name in DURATIONS}
    arguments["auto_scaling_groups"] = chosen.auto_scaling_groups or None
    if chosen.alarm_topic_arn:
        arguments["alarm_topic"] = sns.Topic.from_topic_arn(stack, "AlarmTopic", chosen.alarm_topic_arn)
    if chosen.vpc_id:
        subnets = [ec2.Subnet.from_subnet_id(stack, each, each) for each in chosen.subnet_ids]
        arguments |= {
            # A function needs no zones, and looking them up would need credentials at synthesis.
            "vpc": ec2.Vpc.from_vpc_attributes(stack, "Vpc", vpc_id=chosen.vpc_id, availability_zones=["unused"]),
            "vpc_subnets": ec2.SubnetSelection(subnets=subnets),
            "security_groups": [
                ec2.SecurityGroup.from_security_group_id(stack, each, each, mutable=False)
                for each in chosen.security_group_ids
            ],
        }
    NodeDrainer(stack, "Drainer", **arguments)
    return stack


def main() -> None:
    app = App()
    try:
        build(app, app.node.get_all_context())
    except InvalidInput as error:
        sys.exit(f"{error}\nSettings go on the command line as -c name=value, or under context in cdk.json.")
    app.synth()
