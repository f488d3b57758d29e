"""What Elastic Load Balancing says. A target group goes by its ARN, and a Classic Load Balancer by its name."""

from enum import StrEnum

from .clients import Aws, tolerating

_GONE = ("TargetGroupNotFound", "LoadBalancerNotFound")


class Health(StrEnum):
    """Of a target that is registered. One that is there with several ports has the last of these that applies."""

    UNHEALTHY = "unhealthy"
    DRAINING = "draining"
    INITIAL = "initial"
    HEALTHY = "healthy"


# A target is `unavailable` if its group has no health checks, and then gets requests.
_STATES = {each.value: each for each in Health} | {"unhealthy.draining": Health.DRAINING, "unavailable": Health.HEALTHY}


def short_name(group: str) -> str:
    return f"target group {group.split('/')[1]}" if "/" in group else f"load balancer {group}"


def targets(aws: Aws, group: str) -> dict[str, Health]:
    """By instance id or address."""
    with tolerating(*_GONE):
        return _of_target_group(aws, group) if group.startswith("arn:") else _of_classic(aws, group)
    return {}


def _of_target_group(aws: Aws, arn: str) -> dict[str, Health]:
    described = aws.call("elbv2", "describe_target_health", TargetGroupArn=arn)["TargetHealthDescriptions"]
    states = [(each["Target"]["Id"], _STATES.get(each["TargetHealth"]["State"])) for each in described]
    return {key: health for health in Health for key, state in states if state is health}


def _of_classic(aws: Aws, name: str) -> dict[str, Health]:
    found = {}
    for each in aws.call("elb", "describe_instance_health", LoadBalancerName=name)["InstanceStates"]:
        health = Health.HEALTHY if each["State"] == "InService" else Health.UNHEALTHY
        found[each["InstanceId"]] = Health.DRAINING if "deregistration" in each.get("Description", "") else health
    return found


def groups_of(aws: Aws, name: str) -> list[str]:
    with tolerating(*_GONE):
        [found] = aws.call("elbv2", "describe_load_balancers", Names=[name])["LoadBalancers"]
        groups = aws.each("elbv2", "describe_target_groups", "TargetGroups", LoadBalancerArn=found["LoadBalancerArn"])
        return [each["TargetGroupArn"] for each in groups]
    return []


def delay_of(aws: Aws, group: str) -> int:
    attributes = aws.call("elbv2", "describe_target_group_attributes", TargetGroupArn=group)["Attributes"]
    return next((int(each["Value"]) for each in attributes if each["Key"] == "deregistration_delay.timeout_seconds"), 0)
