"""An ARN's region and account are never dropped."""

import pytest
from aws_cdk import App, Environment, Stack
from aws_cdk import aws_sns as sns

from node_drainer.settings import InvalidInput
from node_drainer_cdk import NodeDrainer
from node_drainer_cdk.stack import build

OURS, OTHER = "111111111111", "222222222222"
CLUSTER = f"arn:aws:eks:eu-west-1:{OURS}:cluster/prod"
GROUP = f"arn:aws:autoscaling:eu-west-1:{OURS}:autoScalingGroup:1-2:autoScalingGroupName/a"
TOPIC = f"arn:aws:sns:eu-west-1:{OTHER}:pager"
PINNED = {"AWS::Region": "eu-west-1", "AWS::AccountId": OURS}


def app():
    return App(context={"aws:cdk:disable-asset-staging": True})


def required(stack):
    rules = stack.node.root.synth().get_stack_by_name(stack.stack_name).template["Rules"]
    tests = [each["Assert"].get("Fn::Equals") for rule in rules.values() for each in rule["Assertions"]]
    return {left["Ref"]: right for left, right in filter(None, tests)}


@pytest.mark.parametrize(
    ("context", "wanted"),
    [
        ({"cluster_name": CLUSTER}, PINNED),
        ({"auto_scaling_groups": f"b, {GROUP}", "alarm_topic_arn": TOPIC}, PINNED),
        ({"alarm_topic_arn": TOPIC}, {"AWS::Region": "eu-west-1"}),
    ],
)
def test_a_stack_that_could_go_anywhere_is_pinned(context, wanted):
    assert required(build(app(), {"cluster_name": "prod"} | context)) == wanted


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({"auto_scaling_groups": GROUP.replace(OURS, OTHER)}, f"auto_scaling_groups is in account {OTHER}"),
        ({"alarm_topic_arn": TOPIC.replace("eu-", "us-")}, "eu-west-1 and the alarm topic is in region us-west-1"),
    ],
)
def test_arns_that_disagree_are_refused(context, message):
    with pytest.raises(InvalidInput, match=message):
        build(app(), {"cluster_name": CLUSTER} | context)


def in_own_app(region, account):
    stack = Stack(app(), "Theirs", env=Environment(region=region, account=account))
    topic = sns.Topic.from_topic_arn(stack, "Topic", TOPIC)
    NodeDrainer(stack, "Drainer", cluster_name="prod", auto_scaling_groups=[GROUP], alarm_topic=topic)
    return stack


def test_a_stack_of_ones_own_must_be_where_the_arns_are():
    assert required(in_own_app("eu-west-1", None)) == {"AWS::AccountId": OURS}
    with pytest.raises(InvalidInput, match="in region eu-west-1, but the stack is in us-east-1"):
        in_own_app("us-east-1", OURS)
    with pytest.raises(InvalidInput, match=f"in account {OURS}, but the stack is in {OTHER}"):
        in_own_app("eu-west-1", OTHER)
