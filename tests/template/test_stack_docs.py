"""The pages that list settings and IAM rights are held to the stack."""

from aws_cdk import App

from manual import REQUIRED, codes, rows
from node_drainer_cdk.context import Context
from node_drainer_cdk.stack import build


def listed(value):
    return value if isinstance(value, list) else [value]


def test_every_setting_is_listed_with_its_default():
    documented = {codes(name)[0]: default for name, default, _ in rows("settings.md", "Settings")}
    assert set(documented) == set(Context.model_fields)
    defaults = {name: "" if text == "none" else text.strip("`") for name, text in documented.items()}
    assert Context.model_validate(defaults | REQUIRED) == Context.model_validate(REQUIRED)


def test_the_iam_page_is_exact():
    def granted(role="FunctionRole", **context):
        app = App(context={"aws:cdk:disable-asset-staging": True})
        stack = build(app, {"cluster_name": "prod"} | context)
        resources = app.synth().get_stack_by_name(stack.stack_name).template["Resources"].values()
        policies = [each["Properties"] for each in resources if each["Type"] == "AWS::IAM::Policy"]
        ours = [policy for policy in policies if role in policy["Roles"][0]["Ref"]]
        statements = [each for policy in ours for each in policy["PolicyDocument"]["Statement"]]
        return {(action, each["Resource"] == "*") for each in statements for action in listed(each["Action"])}

    def documented(heading):
        return {
            (each, on.startswith("Everything"))
            for names, on in rows("permissions.md", heading)
            for each in codes(names)
        }

    network = {"vpc_id": "vpc-0123abcd", "subnet_ids": "subnet-0123abcd", "security_group_ids": "sg-0123abcd"}
    assert granted() == granted(auto_scaling_groups="a") == documented("The function in AWS")
    assert granted("WaiterRole") == documented("The change guard")
    assert granted("HookKeeperRole") == documented("The hook keeper")
    assert granted("HookKeeperRole", auto_scaling_groups="a") == set()
    assert granted(launch_gate="true", **network) - granted() == documented("In a VPC")
