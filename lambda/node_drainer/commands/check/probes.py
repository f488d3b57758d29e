"""Whether the function's calls to AWS get through, tried with arguments that can change nothing.

A permissions boundary, a service control policy or a missing VPC endpoint would otherwise first show mid-drain.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from botocore.exceptions import BotoCoreError, ClientError

from ...aws.clients import error_code, is_denial
from ...model.clock import persist
from ...model.wire import Json
from ...outside.clients import Clients
from ...settings import Installation

ROUTE = "In a VPC, the function needs a NAT route or an endpoint for it: see docs/private-clusters.md."
DENIED = "Look for a permissions boundary, a service control policy or an endpoint policy that forbids it."
# Many groups mean many calls, on a quota that the whole account shares.
PATIENCE_SECONDS = 10
# No action has this token, and no record this key.
_TOKEN = "00000000-0000-0000-0000-000000000000"
_KEY = {"pk": {"S": "check"}, "sk": {"S": "check"}}

Probe = tuple[str, Json]


def problems(clients: Clients, groups: Sequence[str]) -> dict[str, str]:
    """For each service, what is wrong and the remedy, or nothing. `groups` are those that exist."""
    table = {"TableName": clients.installation.table}
    never = table | {"ConditionExpression": "attribute_exists(pk)"}
    query = table | {"KeyConditionExpression": "pk = :pk", "ExpressionAttributeValues": {":pk": _KEY["pk"]}}
    functions = filter(None, (clients.function_name, clients.installation.hook_keeper))
    probes: dict[str, list[Probe]] = {
        "autoscaling": list(_auto_scaling(clients.installation, groups)),
        "dynamodb": [
            ("get_item", table | {"Key": _KEY}),
            ("query", query),
            ("put_item", never | {"Item": _KEY}),
            ("delete_item", never | {"Key": _KEY}),
        ],
        "ec2": [
            ("describe_instances", {"MaxResults": 5}),
            ("describe_launch_template_versions", {"Versions": ["$Latest"], "MaxResults": 5}),
        ],
        # EventBridge refuses an entry that has no detail, so nothing is published.
        "events": [("put_events", {"Entries": [{"Source": "node-drainer"}]})],
        "lambda": [("invoke", {"FunctionName": name, "InvocationType": "DryRun"}) for name in functions],
    }
    if clients.installation.load_balancer_hold:
        nowhere = f"arn:{clients.installation.role_arn.split(':')[1]}:elasticloadbalancing:::targetgroup/check/0"
        probes["elb"] = [("describe_instance_health", {"LoadBalancerName": "node-drainer-check"})]
        probes["elbv2"] = [
            ("describe_load_balancers", {"PageSize": 1}),
            ("describe_target_groups", {"PageSize": 1}),
            ("describe_target_health", {"TargetGroupArn": nowhere}),
            ("describe_target_group_attributes", {"TargetGroupArn": nowhere}),
        ]
    if clients.installation.maintenance_lead:
        probes["ec2"].append(("describe_instance_status", {"MaxResults": 5}))
    return {service: _first_problem(clients, service, each) for service, each in probes.items()}


def _auto_scaling(installation: Installation, groups: Sequence[str]) -> Iterator[Probe]:
    yield "describe_auto_scaling_instances", {"MaxRecords": 1}
    for group in groups[:1]:
        yield "describe_scaling_activities", {"AutoScalingGroupName": group, "MaxRecords": 1}
        # The right to cancel a refresh cannot be tried without the risk of doing so.
        yield "describe_instance_refreshes", {"AutoScalingGroupName": group, "MaxRecords": 1}
        yield "describe_warm_pool", {"AutoScalingGroupName": group, "MaxRecords": 1}
    # These rights are granted group by group, or else by tags that all found groups share.
    for group in groups if installation.auto_scaling_groups else groups[:1]:
        action = {"AutoScalingGroupName": group, "LifecycleHookName": installation.hook, "LifecycleActionToken": _TOKEN}
        yield "record_lifecycle_action_heartbeat", action
        # No process has this name, so both calls are refused once their right has been checked.
        for operation in ("suspend_processes", "resume_processes"):
            yield operation, {"AutoScalingGroupName": group, "ScalingProcesses": ["NodeDrainerCheck"]}
        yield "complete_lifecycle_action", action | {"LifecycleActionResult": "CONTINUE"}


def _first_problem(clients: Clients, service: str, probes: Sequence[Probe]) -> str:
    def attempt(operation: str, arguments: Json) -> str:
        try:
            clients.aws.call(service, operation, **arguments)
        except BotoCoreError as error:
            return f"{error}. {ROUTE}"
        except ClientError as error:
            if is_denial(error):
                return f"{error}. {DENIED}"
            if error_code(error) == "ResourceNotFoundException":
                return f"{error}. It was deleted outside the stack: destroy the stack, and deploy it again."
            if error.response["ResponseMetadata"]["HTTPStatusCode"] >= 429 or "Throttl" in error_code(error):
                raise
            # Any other refusal is of the arguments, so the call itself got through.
        return ""

    try:
        tries = (persist(clients.clock, PATIENCE_SECONDS, (ClientError,), partial(attempt, *each)) for each in probes)
        return next(filter(None, tries), "")
    except ClientError as error:
        return f"{error}. Run the check again."
