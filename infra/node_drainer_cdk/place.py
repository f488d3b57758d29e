"""An ARN names a region and an account. A stack anywhere else would guard a namesake, or nothing, so it is refused."""

import re
from dataclasses import dataclass

from aws_cdk import Aws, CfnRule, Fn, Stack, Token
from constructs import Construct

from node_drainer.settings import InvalidInput

ARN = re.compile(r"arn:(aws[a-z-]*):(?:autoscaling|eks|sns):([a-z0-9-]+):(\d{12}):")


@dataclass(frozen=True)
class Place:
    setting: str
    partition: str
    region: str
    account: str


def pin(drainer: Construct, cluster: str, groups: object, topic_arn: str) -> Place | None:
    """Hold the stack to where its ARNs are. Returns the cluster's place, if they tell it."""
    ours = _places("cluster_name", cluster) + _places("auto_scaling_groups", groups)
    topics = _places("the alarm topic", topic_arn)
    stack = Stack.of(drainer)
    _require(drainer, "region", stack.region, Aws.REGION, {each.region: each.setting for each in ours + topics})
    # An alarm can notify a topic of another account, but not one in another region.
    _require(drainer, "account", stack.account, Aws.ACCOUNT_ID, {each.account: each.setting for each in ours})
    return ours[0] if ours else None


def _places(setting: str, value: object) -> list[Place]:
    given = value if isinstance(value, list | tuple) else [value]
    names = [str(getattr(each, "auto_scaling_group_name", each)) for each in given]
    return [Place(setting, *parts) for name in names for parts in ARN.findall(name)]


def _require(drainer: Construct, kind: str, of_stack: str, at_deployment: str, named: dict[str, str]) -> None:
    """`named` maps each region or account to a setting that names it."""
    if not named:
        return
    claims = " and ".join(f"{setting} is in {kind} {value}" for value, setting in named.items())
    if len(named) > 1:
        raise InvalidInput(f"invalid settings: {claims}; one drainer serves one {kind}")
    [wanted] = named
    if Token.is_unresolved(of_stack):
        message = f"An ARN in the node drainer's settings is in {kind} {wanted}. Deploy there, or correct the ARN."
        rule = CfnRule(drainer, f"{kind.title()}Rule")
        rule.add_assertion(Fn.condition_equals(at_deployment, wanted), message)
    elif of_stack != wanted:
        raise InvalidInput(f"invalid settings: {claims}, but the stack is in {of_stack}; correct one of them")
