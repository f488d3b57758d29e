"""The IAM rights of the functions, scoped wherever AWS allows it."""

from collections.abc import Sequence
from functools import partial

from aws_cdk import Acknowledgment, ArnFormat, CfnJson, RemovalPolicy, Stack, Token, Validations
from aws_cdk import aws_iam as iam
from aws_cdk import aws_logs as logs
from constructs import Construct

from node_drainer.settings import Settings

DESCRIBE_ACTIONS = (
    "autoscaling:DescribeAutoScalingGroups",
    "autoscaling:DescribeAutoScalingInstances",
    "autoscaling:DescribeInstanceRefreshes",
    "autoscaling:DescribeLifecycleHooks",
    "autoscaling:DescribeScalingActivities",
    "autoscaling:DescribeWarmPool",
    "ec2:DescribeInstances",
    "ec2:DescribeLaunchTemplateVersions",
    "lambda:GetAccountSettings",
)
GROUP_ACTIONS = (
    "autoscaling:CancelInstanceRefresh",
    "autoscaling:CompleteLifecycleAction",
    "autoscaling:RecordLifecycleActionHeartbeat",
    "autoscaling:ResumeProcesses",
    "autoscaling:SuspendProcesses",
)
BALANCER_ACTIONS = (
    "elasticloadbalancing:DescribeInstanceHealth",
    "elasticloadbalancing:DescribeLoadBalancers",
    "elasticloadbalancing:DescribeTargetGroupAttributes",
    "elasticloadbalancing:DescribeTargetGroups",
    "elasticloadbalancing:DescribeTargetHealth",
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


def role(scope: Construct, id: str) -> tuple[iam.Role, logs.LogGroup]:
    """For the function of that id, with the log group that it may write to."""
    log_group = logs.LogGroup(
        scope, f"{id}Logs", retention=logs.RetentionDays.THREE_MONTHS, removal_policy=RemovalPolicy.DESTROY
    )
    made = iam.Role(scope, f"{id}Role", assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
    made.add_to_policy(allow(["logs:CreateLogStream", "logs:PutLogEvents"], [log_group.log_group_arn]))
    reason = "The Describe calls of Auto Scaling, EC2 and ELB, and Lambda's network interfaces, take no resource."
    waive(made, "IAM5[Resource::*]", reason)
    return made, log_group


def grant_cluster(made: iam.Role, cluster_name: str, in_vpc: bool) -> None:
    cluster_arn = Stack.of(made).format_arn(service="eks", resource="cluster", resource_name=cluster_name)
    made.add_to_policy(allow(["eks:DescribeCluster"], [cluster_arn]))
    if in_vpc:
        made.add_to_policy(allow(NETWORK_ACTIONS, ["*"]))


def grant_groups(made: iam.Role, settings: Settings) -> None:
    writes, reads = [*GROUP_ACTIONS], [*DESCRIBE_ACTIONS, *(BALANCER_ACTIONS if settings.load_balancer_hold else ())]
    if settings.maintenance_lead:
        writes.append("autoscaling:TerminateInstanceInAutoScalingGroup")
        reads.append("ec2:DescribeInstanceStatus")
    made.add_to_policy(_on_our_groups(made, writes, settings))
    made.add_to_policy(allow(reads, ["*"]))


def grant_alarms(made: iam.Role, settings: Settings) -> None:
    """AWS describes a composite alarm only to a caller whose right names no alarm."""
    arn = partial(
        Stack.of(made).format_arn, service="cloudwatch", resource="alarm", arn_format=ArnFormat.COLON_RESOURCE_NAME
    )
    if settings.has_composite_alarm:
        made.add_to_policy(allow(["cloudwatch:DescribeAlarms"], ["*"]))
    elif settings.pause_on_alarms:
        made.add_to_policy(
            allow(["cloudwatch:DescribeAlarms"], [arn(resource_name=each) for each in settings.pause_on_alarms])
        )


def grant_hooks(made: iam.Role, settings: Settings) -> None:
    made.add_to_policy(_on_our_groups(made, ["autoscaling:PutLifecycleHook"], settings))
    # Scoped by tag, this right would go with the tag, and leave a hook that nobody may answer or remove.
    made.add_to_policy(allow(["autoscaling:DeleteLifecycleHook"], [_group_arn(made, "*")]))
    made.add_to_policy(allow(["autoscaling:DescribeAutoScalingGroups", "autoscaling:DescribeLifecycleHooks"], ["*"]))


def _on_our_groups(made: iam.Role, actions: Sequence[str], settings: Settings) -> iam.PolicyStatement:
    if settings.auto_scaling_groups:
        return allow(actions, [_group_arn(made, name) for name in settings.auto_scaling_groups])
    statement = allow(actions, [_group_arn(made, "*")])
    tags = {f"aws:ResourceTag/{key}": value for key, value in settings.wanted_tags.items()}
    conditions = {
        "Null": {key: "false" for key, value in tags.items() if value is None},
        "StringEquals": {key: value for key, value in tags.items() if value is not None},
    }
    for operator, condition in conditions.items():
        if any(map(Token.is_unresolved, condition)):  # A template's keys cannot be references.
            statement.add_condition(operator, CfnJson(made, f"{operator}Condition", value=condition))
        elif condition:
            statement.add_condition(operator, condition)
    return statement


def _group_arn(made: iam.Role, name: str) -> str:
    stack = Stack.of(made)
    arn = stack.format_arn(
        service="autoscaling",
        resource="autoScalingGroup",
        # The id before the name is AWS's own, and changes when a group is made again.
        resource_name=f"*:autoScalingGroupName/{name}",
        arn_format=ArnFormat.COLON_RESOURCE_NAME,
    )
    reason = "A group's id is generated, and so is the name of one that is found by tag."
    waive(made, f"IAM5[Resource::{_as_nag_writes(stack.resolve(arn))}]", reason)
    return arn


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
