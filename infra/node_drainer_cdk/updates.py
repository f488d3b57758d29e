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
        policy = group.cfn_options.update_policy
        if policy and policy.auto_scaling_rolling_update:
            Annotations.of(drainer).add_warning_v2(
                "node-drainer:rollingUpdate",
                f"{name} has a rolling update policy, which terminates before it launches and may not wait for "
                "the hook. Use UpdatePolicy.instance_refresh with a minimum of 100% healthy, or `node-drainer roll`.",
            )
        if Stack.of(group).node.path == stack.node.path:
            Annotations.of(drainer).add_warning_v2(
                "node-drainer:sameStack",
                f"{name} is in the drainer's stack. If an update replaces or deletes it, it loses its hook before "
                "its nodes go, and they are not drained. Scale it to zero first.",
            )
