"""The IAM rights of the two functions, scoped wherever AWS allows it."""

from collections.abc import Sequence

from aws_cdk import Acknowledgment, ArnFormat, Stack, Validations
from aws_cdk import aws_iam as iam
from aws_cdk import aws_logs as logs
from constructs import Construct

DESCRIBE_ACTIONS = (
    "autoscaling:DescribeAutoScalingGroups",
    "autoscaling:DescribeAutoScalingInstances",
    "autoscaling:DescribeLifecycleHooks",
    "autoscaling:DescribeScalingActivities",
    "autoscaling:DescribeWarmPool",
    "ec2:DescribeInstances",
)
TABLE_ACTIONS = ("dynamodb:DeleteItem", "dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:Query")
# What Lambda needs to put a function into a VPC.
NETWORK_ACTIONS = (
    "ec2:AssignPrivateIpAddresses",
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:UnassignPrivateIpAddresses",
)


def waive(construct: Construct, rule: str, reason: str) -> None:
    """Acknowledge a cdk-nag finding, for apps that run it."""
    Validations.of(construct).acknowledge(Acknowledgment(id=f"AwsSolutions-{rule}", reason=reason))


def allow(actions: Sequence[str], resources: Sequence[str]) -> iam.PolicyStatement:
    return iam.PolicyStatement(actions=list(actions), resources=list(resources))


def role(scope: Construct, id: str, log_group: logs.LogGroup, cluster_name: str, in_vpc: bool) -> iam.Role:
    """What both functions need: to write their own logs, and to find the cluster."""
    made = iam.Role(scope, id, assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
    cluster_arn = Stack.of(scope).format_arn(service="eks", resource="cluster", resource_name=cluster_name)
    made.add_to_policy(allow(["logs:CreateLogStream", "logs:PutLogEvents"], [log_group.log_group_arn]))
    made.add_to_policy(allow(["eks:DescribeCluster"], [cluster_arn]))
    if in_vpc:
        made.add_to_policy(allow(NETWORK_ACTIONS, ["*"]))
    reason = "The Describe calls of Auto Scaling and EC2, and Lambda's network interfaces, take no resource."
    waive(made, "IAM5[Resource::*]", reason)
    return made


def grant_groups(made: iam.Role, groups: Sequence[str]) -> None:
    stack = Stack.of(made)
    arns = [
        stack.format_arn(
            service="autoscaling",
            resource="autoScalingGroup",
            # The id before the name is AWS's own, and changes when a group is made again.
            resource_name=f"*:autoScalingGroupName/{group}",
            arn_format=ArnFormat.COLON_RESOURCE_NAME,
        )
        for group in groups
    ]
    made.add_to_policy(
        allow(["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"], arns)
    )
    made.add_to_policy(allow(DESCRIBE_ACTIONS, ["*"]))
    for arn in arns:
        reason = "The wildcard stands for the group's generated id. Its name is exact."
        waive(made, f"IAM5[Resource::{_as_nag_writes(stack.resolve(arn))}]", reason)


def _as_nag_writes(value: object) -> str:
    """cdk-nag names a finding after the resource, with references in angle brackets."""
    match value:
        case {"Fn::Join": [separator, parts]}:
            return str(separator.join(map(_as_nag_writes, parts)))
        case {"Ref": name}:
            return f"<{name}>"
        case {"Fn::GetAtt": [name, attribute]}:
            return f"<{name}.{attribute}>"
        case {"Fn::ImportValue": name}:
            return _as_nag_writes(name)
    return str(value)
