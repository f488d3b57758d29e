"""The sandbox's CloudFormation refuses what the real one does, and recovers as it does."""

import io
import json
import uuid
import zipfile

import pytest
from botocore.exceptions import ClientError

# Notes each request in its log, and fails if it is told to.
PROVIDER = """
import json, urllib.request
def handler(event, context):
    kind, outcome = event["RequestType"], event["ResourceProperties"]["Outcome"]
    print(json.dumps({"request": [kind, outcome, event.get("PhysicalResourceId")]}))
    reply = {"Status": "SUCCESS" if kind == "Delete" else outcome, "Reason": "told to", "PhysicalResourceId": "it"}
    urllib.request.urlopen(urllib.request.Request(event["ResponseURL"], json.dumps(reply).encode(), method="PUT"))
"""
ROLE = {"Role": {"Type": "AWS::IAM::Role"}}


class TinyStack:
    def __init__(self, box):
        self.box, self.api, self.name = box, box.client("cloudformation"), f"strict-{uuid.uuid4().hex[:8]}"

    def create(self, resources, **sections):
        self.api.create_stack(StackName=self.name, TemplateBody=json.dumps({"Resources": resources} | sections))

    def update(self, resources):
        self.api.update_stack(StackName=self.name, TemplateBody=json.dumps({"Resources": resources}))

    def status(self):
        return self.api.describe_stacks(StackName=self.name)["Stacks"][0]["StackStatus"]

    def function(self, mode=0o644):
        entry = zipfile.ZipInfo("provider.py")
        entry.external_attr = mode << 16
        with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
            archive.writestr(entry, PROVIDER)
        self.box.client("s3").create_bucket(Bucket=self.name)
        self.box.client("s3").put_object(Bucket=self.name, Key="code.zip", Body=data.getvalue())
        properties = {
            "Code": {"S3Bucket": self.name, "S3Key": "code.zip"},
            "Runtime": "python3.13",
            "Handler": "provider.handler",
            "Timeout": 30,
            "Role": {"Fn::GetAtt": ["Role", "Arn"]},
        }
        return ROLE | {"Function": {"Type": "AWS::Lambda::Function", "Properties": properties}}

    def custom(self, outcome):
        properties = {"ServiceToken": {"Fn::GetAtt": ["Function", "Arn"]}, "Outcome": outcome}
        return self.function() | {"Custom": {"Type": "Custom::Test", "Properties": properties}}

    def requests(self):
        lines = (self.box.folder / f"{self.name}-Function.log").read_text().splitlines()
        return [json.loads(line)["request"] for line in lines if line.startswith('{"request"')]


@pytest.fixture
def stack(box):
    made = TinyStack(box)
    yield made
    made.api.delete_stack(StackName=made.name)


def test_a_zip_that_others_cannot_read_is_refused(stack):
    with pytest.raises(ClientError, match=r"cannot read provider\.py"):
        stack.create(stack.function(mode=0o640))


def test_a_roles_policies_share_one_limit(stack):
    def policy(size):
        document = {"Statement": [{"Effect": "Allow", "Action": "s3:GetObject", "Resource": "x" * size}]}
        return {"Type": "AWS::IAM::Policy", "Properties": {"Roles": [{"Ref": "Role"}], "PolicyDocument": document}}

    stack.create(ROLE | {"One": policy(5000), "Two": policy(5000)})
    with pytest.raises(ClientError, match="Maximum policy size"):
        stack.update(ROLE | {"One": policy(5000), "Two": policy(5200)})
    assert stack.status() == "UPDATE_ROLLBACK_COMPLETE"
    assert "x" * 5200 not in str(stack.api.get_template(StackName=stack.name))


def test_a_hook_whose_name_is_taken_is_refused_and_the_first_stays(box, stack):
    def hook(timeout):
        properties = {
            "AutoScalingGroupName": "contested",
            "LifecycleHookName": "taken",
            "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
            "HeartbeatTimeout": timeout,
        }
        return {"Type": "AWS::AutoScaling::LifecycleHook", "Properties": properties}

    group = box.add_group("contested")
    stack.create({"First": hook(60)})
    stack.update({"First": hook(90)})
    with pytest.raises(ClientError, match="taken already exists"):
        stack.update({"First": hook(90), "Second": hook(120)})
    assert group.hooks["taken"].heartbeat == 90


def test_a_failed_create_is_followed_by_a_delete(stack):
    with pytest.raises(ClientError, match="told to"):
        stack.create(stack.custom("FAILED"))
    assert stack.requests() == [["Create", "FAILED", None], ["Delete", "FAILED", "it"]]
    assert stack.status() == "ROLLBACK_COMPLETE"


def test_a_failed_update_is_followed_by_an_update_back(stack):
    stack.create(stack.custom("SUCCESS"))
    with pytest.raises(ClientError, match="told to"):
        stack.update(stack.custom("FAILED"))
    assert stack.requests()[1:] == [["Update", "FAILED", "it"], ["Update", "SUCCESS", "it"]]


ELSEWHERE = {"Assert": {"Fn::Equals": [{"Ref": "AWS::Region"}, "eu-west-1"]}, "AssertDescription": "Not here"}
PATTERN = {"Type": "String", "Default": "b", "AllowedPattern": "a", "ConstraintDescription": "Only a"}


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"Rules": {"Place": {"Assertions": [ELSEWHERE]}}}, "Not here"),
        ({"Parameters": {"Key": PATTERN}}, "Only a"),
    ],
)
def test_rules_and_parameters_are_checked(stack, sections, message):
    with pytest.raises(ClientError, match=message):
        stack.create(ROLE, **sections)
