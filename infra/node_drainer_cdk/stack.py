"""The stack behind `cdk deploy -c ...`: context as text in, one NodeDrainer out."""

import sys
from collections.abc import Mapping
from typing import Any

from aws_cdk import App, Duration, Stack
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_sns as sns

from node_drainer.settings import DURATIONS, InvalidInput, Settings

from .construct import NodeDrainer
from .context import Context, gather

DESCRIPTION = "Drains EKS nodes before their Auto Scaling group terminates them"


def stack_name(cluster_name: str) -> str:
    """One stack for each cluster, so that installing for a second never takes over the first."""
    return f"NodeDrainer-{cluster_name.replace('_', '-')}"


def build(app: App, context: Mapping[str, Any]) -> Stack:
    written = gather(context)
    stack = Stack(app, stack_name(Context.model_validate(written).cluster_name), description=DESCRIPTION)
    add_drainer(stack, "Drainer", written)
    return stack


def add_drainer(stack: Stack, id: str, written: Mapping[str, Any]) -> None:
    chosen = Context.model_validate(written)
    arguments: dict[str, Any] = {name: getattr(chosen, name) for name in Settings.model_fields}
    arguments |= {name: Duration.seconds(arguments[name]) for name in DURATIONS}
    # As they were written, since an ARN also says where the stack belongs.
    arguments |= {name: written.get(name) for name in ("cluster_name", "auto_scaling_groups")}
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
    NodeDrainer(stack, id, **arguments)


def main() -> None:
    app = App()
    try:
        build(app, app.node.get_all_context())
    except InvalidInput as error:
        sys.exit(f"{error}\nSettings go into a file, as -c settings=prod.yaml, or one by one as -c name=value.")
    app.synth()
