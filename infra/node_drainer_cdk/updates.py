"""Warnings about CloudFormation updates that get past the hook, for groups that the app itself defines."""

from collections.abc import Sequence

from aws_cdk import Annotations, Stack
from aws_cdk import aws_autoscaling as autoscaling
from constructs import Construct


def warn_about_updates(drainer: Construct, given: object, names: Sequence[str]) -> None:
    stack = Stack.of(drainer)
    wanted = [stack.resolve(name) for name in names]
    objects = [each for each in given if isinstance(each, Construct)] if isinstance(given, list | tuple) else []
    defined = [each.node.default_child for each in objects] + [
        each
        for each in stack.node.find_all()
        if isinstance(each, autoscaling.CfnAutoScalingGroup)
        and (stack.resolve(each.ref) in wanted or stack.resolve(each.auto_scaling_group_name) in wanted)
    ]
    groups = {each.node.path: each for each in defined if isinstance(each, autoscaling.CfnAutoScalingGroup)}
    for name, group in groups.items():
        if Stack.of(group).node.path == stack.node.path:
            Annotations.of(drainer).add_warning_v2(
                "node-drainer:sameStack",
                f"{name} is in the drainer's stack. If an update replaces or deletes it, it loses its hook before "
                "its nodes go, and they are not drained. Scale it to zero first.",
            )
