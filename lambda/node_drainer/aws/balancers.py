"""What Elastic Load Balancing says. A target group goes by its ARN, and a Classic Load Balancer by its name."""

from .clients import AWS_ERRORS, Aws, error_code

# A target in one of these states gets requests, or still has some. One that is merely unhealthy has none.
_SERVING = ("initial", "healthy", "unavailable")
_DRAINING = ("draining", "unhealthy.draining")
_GONE = ("TargetGroupNotFound", "LoadBalancerNotFound")


def short_name(group: str) -> str:
    return f"target group {group.split('/')[1]}" if "/" in group else f"load balancer {group}"


def targets(aws: Aws, group: str) -> dict[str, bool]:
    """By instance id or address, whether the target is on its way out."""
    try:
        if not group.startswith("arn:"):
            states = aws.call("elb", "describe_instance_health", LoadBalancerName=group)["InstanceStates"]
            leaving = {each["InstanceId"]: "deregistration" in each.get("Description", "") for each in states}
            return {
                each["InstanceId"]: leaving[each["InstanceId"]]
                for each in states
                if each["State"] == "InService" or leaving[each["InstanceId"]]
            }
        described = aws.call("elbv2", "describe_target_health", TargetGroupArn=group)["TargetHealthDescriptions"]
    except AWS_ERRORS as error:
        if error_code(error) not in _GONE:
            raise
        return {}
    states = [(each["Target"]["Id"], each["TargetHealth"]["State"]) for each in described]
    # One target can be there with several ports.
    return {key: True for key, state in states if state in _DRAINING} | {
        key: False for key, state in states if state in _SERVING
    }


def groups_of(aws: Aws, name: str) -> list[str]:
    try:
        [found] = aws.call("elbv2", "describe_load_balancers", Names=[name])["LoadBalancers"]
        pages = aws.pages("elbv2", "describe_target_groups", LoadBalancerArn=found["LoadBalancerArn"])
        return [each["TargetGroupArn"] for page in pages for each in page["TargetGroups"]]
    except AWS_ERRORS as error:
        if error_code(error) not in _GONE:
            raise
        return []


def delay_of(aws: Aws, group: str) -> int:
    attributes = aws.call("elbv2", "describe_target_group_attributes", TargetGroupArn=group)["Attributes"]
    return next((int(each["Value"]) for each in attributes if each["Key"] == "deregistration_delay.timeout_seconds"), 0)
