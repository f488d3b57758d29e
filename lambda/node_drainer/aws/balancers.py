"""What Elastic Load Balancing says. A target group goes by its ARN, and a Classic Load Balancer by its name."""

from .clients import Aws, tolerating

# A target in one of these states gets requests, or still has some. One that is merely unhealthy has none.
_SERVING = ("initial", "healthy", "unavailable")
_DRAINING = ("draining", "unhealthy.draining")
_GONE = ("TargetGroupNotFound", "LoadBalancerNotFound")


def short_name(group: str) -> str:
    return f"target group {group.split('/')[1]}" if "/" in group else f"load balancer {group}"


def targets(aws: Aws, group: str) -> dict[str, bool]:
    """By instance id or address, whether the target is on its way out."""
    with tolerating(*_GONE):
        return _of_target_group(aws, group) if group.startswith("arn:") else _of_classic(aws, group)
    return {}


def _of_target_group(aws: Aws, arn: str) -> dict[str, bool]:
    described = aws.call("elbv2", "describe_target_health", TargetGroupArn=arn)["TargetHealthDescriptions"]
    states = [(each["Target"]["Id"], each["TargetHealth"]["State"]) for each in described]
    draining = {key: True for key, state in states if state in _DRAINING}
    # One target can be there with several ports.
    return draining | {key: False for key, state in states if state in _SERVING}


def _of_classic(aws: Aws, name: str) -> dict[str, bool]:
    states = aws.call("elb", "describe_instance_health", LoadBalancerName=name)["InstanceStates"]
    serving = {each["InstanceId"]: False for each in states if each["State"] == "InService"}
    return serving | {each["InstanceId"]: True for each in states if "deregistration" in each.get("Description", "")}


def groups_of(aws: Aws, name: str) -> list[str]:
    with tolerating(*_GONE):
        [found] = aws.call("elbv2", "describe_load_balancers", Names=[name])["LoadBalancers"]
        groups = aws.each("elbv2", "describe_target_groups", "TargetGroups", LoadBalancerArn=found["LoadBalancerArn"])
        return [each["TargetGroupArn"] for each in groups]
    return []


def delay_of(aws: Aws, group: str) -> int:
    attributes = aws.call("elbv2", "describe_target_group_attributes", TargetGroupArn=group)["Attributes"]
    return next((int(each["Value"]) for each in attributes if each["Key"] == "deregistration_delay.timeout_seconds"), 0)
