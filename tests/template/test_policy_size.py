"""However many groups synthesis accepts, IAM accepts too."""

import json

import pytest
from aws_cdk import App

from node_drainer.settings import InvalidInput
from node_drainer_cdk.arguments import to_settings
from node_drainer_cdk.stack import build

INLINE_LIMIT = 10_240
CLUSTER = "c" * 100
NETWORK = {"vpc_id": "vpc-0123abcd", "subnet_ids": "subnet-0123abcd", "security_group_ids": "sg-0123abcd"}
# The longest partition and the longest region, though they do not go together.
PSEUDO = {"AWS::Partition": "aws-us-gov", "AWS::Region": "us-isof-south-1", "AWS::AccountId": "1" * 12}
PLACE = "arn:aws-us-gov:{}:us-isof-south-1:111111111111:"


def resolved(value):
    """As IAM gets it. A generated name is the stack's, the logical id and a random end, cut to the type's limit."""
    match value:
        case {"Ref": name} if "Alarms" in name:
            return PLACE.format("sns") + f"NodeDrainer-{CLUSTER}-{name}-{'x' * 13}"
        case {"Ref": name}:
            return PSEUDO[name]
        case {"Fn::Join": [separator, parts]}:
            return separator.join(map(resolved, parts))
        case {"Fn::GetAtt": [name, "Arn"]}:
            generated = f"NodeDrainer-{CLUSTER}-{name}-{'x' * 13}"
            if "Logs" in name:
                return PLACE.format("logs") + f"log-group:{generated}:*"
            if "Records" in name:
                return PLACE.format("dynamodb") + f"table/{generated}"
            return PLACE.format("lambda") + f"function:{generated[:64]}"
        case dict():
            return {key: resolved(each) for key, each in value.items()}
        case list():
            return list(map(resolved, value))
    return value


def most_groups(length):
    names = [f"{number:0{length}}" for number in range(99)]
    while True:
        try:
            to_settings(CLUSTER, names)
        except InvalidInput:
            names.pop()
        else:
            return names


@pytest.mark.parametrize(("length", "at_least", "minimize"), [(2, 70, False), (10, 62, True), (30, 55, False)])
def test_the_most_groups_that_synthesis_accepts_fit_into_the_role(length, at_least, minimize):
    names = most_groups(length)
    app = App(context={"aws:cdk:disable-asset-staging": True, "@aws-cdk/aws-iam:minimizePolicies": minimize})
    stack = build(app, NETWORK | {"cluster_name": CLUSTER, "auto_scaling_groups": names})
    resources = app.synth().get_stack_by_name(stack.stack_name).template["Resources"].values()

    # The CDK would put all the groups' ARNs into one of these, which takes only 6,144 characters.
    assert "AWS::IAM::ManagedPolicy" not in [each["Type"] for each in resources]
    policies = [each["Properties"] for each in resources if each["Type"] == "AWS::IAM::Policy"]
    documents = [each["PolicyDocument"] for each in policies if "FunctionRole" in each["Roles"][0]["Ref"]]
    assert sum(len(json.dumps(resolved(each), separators=(",", ":"))) for each in documents) <= INLINE_LIMIT
    assert len(names) >= at_least
