"""The resources that make a change of the stack wait for its drains. node_drainer/change_guard.py says why three."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from aws_cdk import CustomResource, Duration, Stack
from aws_cdk import aws_autoscaling as autoscaling
from aws_cdk import aws_eks as eks
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from node_drainer.settings import Settings

from . import permissions
from .arguments import digest

READS = ("autoscaling:DescribeAutoScalingGroups", "autoscaling:DescribeLifecycleHooks", "autoscaling:DescribeWarmPool")
_NEEDED_FOR_MARKS = (iam.Policy, lambda_.Function, eks.CfnAccessEntry, CustomResource)
_HOOK_SETTINGS = ("cluster_name", "auto_scaling_groups", "group_tags", "skip_groups", "enabled")


class ChangeGuard(Construct):
    """Its function depends on nothing else of the stack, so that it can run before all of that changes."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        make_function: Callable[..., lambda_.Function],
        variables: Mapping[str, Any],
        settings: Settings,
    ) -> None:
        super().__init__(scope, id)
        stack = Stack.of(self)
        self._role, log_group = permissions.role(self, "Waiter")
        self._role.add_to_policy(permissions.allow(READS, ["*"]))
        self._function = make_function(self, "Waiter", "change_guard", self._role, log_group, Duration.minutes(15))
        self._properties = {
            "Settings": stack.to_json_string(dict(variables)),
            "Hooks": digest(json.dumps(stack.resolve([settings.written().get(name) for name in _HOOK_SETTINGS]))),
        }
        # An invocation that runs short of time hands the wait to the next.
        right = self._may_invoke(self, "InvokeItself", self._function)
        self._first = self._resource(self, "BeforeChange", "before-change")
        self._first.node.add_dependency(right)

    def _may_invoke(self, scope: Construct, id: str, function: lambda_.Function) -> iam.Policy:
        return iam.Policy(
            scope,
            id,
            roles=[self._role],
            statements=[permissions.allow(["lambda:InvokeFunction"], [function.function_arn])],
        )

    def _resource(self, scope: Construct, id: str, step: str, **more: str) -> CustomResource:
        return CustomResource(
            scope,
            id,
            resource_type="Custom::NodeDrainerChange",
            service_token=self._function.function_arn,
            properties={"Step": step, **self._properties, **more},
        )

    def marks(self, drainer: Construct, function: lambda_.Function) -> CustomResource:
        """It needs the function, and its access to the cluster."""
        self._may_invoke(drainer, "InvokeForMarks", function)
        # An inline template may have 50 KB, so dependencies that follow from others are not written out.
        needed = [each for each in drainer.node.children if isinstance(each, _NEEDED_FOR_MARKS)]
        resource = self._resource(drainer, "Marks", "marks", FunctionName=function.function_name)
        resource.node.add_dependency(*needed)
        return resource

    def surround(self, drainer: Construct) -> None:
        """All else changes after the first wait, and is deleted after the second."""
        others = [each for each in drainer.node.children if each is not self]
        for each in others:
            each.node.add_dependency(self._first)
        last = [each for each in others if isinstance(each, autoscaling.CfnLifecycleHook | CustomResource)]
        self._resource(drainer, "BeforeDelete", "before-delete").node.add_dependency(*last)
