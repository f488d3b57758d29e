"""The templates that are frozen, and the parts of them that an upgrade must keep."""

from aws_cdk import App, Stack

from node_drainer_cdk import NodeDrainer
from node_drainer_cdk.stack import build

OFF = {"cluster_name": "prod", "auto_scaling_groups": "a,b"}
ON = OFF | {
    "on_timeout": "force",
    "keep_available": "true",
    "launch_gate": "true",
    "required_daemon_sets": "kube-system/aws-node",
    "vpc_id": "vpc-0123abcd",
    "subnet_ids": "subnet-0123abcd,subnet-4567abcd",
    "security_group_ids": "sg-0123abcd",
    "alarm_topic_arn": "arn:aws:sns:us-east-1:123456789012:pager",
}


def _own_app():
    stack = Stack(App(), "Platform")
    NodeDrainer(stack, "Drainer", cluster_name="prod", auto_scaling_groups=["a"])
    return stack


STACKS = {"features off": lambda: build(App(), OFF), "features on": lambda: build(App(), ON), "own app": _own_app}


def identities(name):
    stack = STACKS[name]()
    template = stack.node.root.synth().get_stack_by_name(stack.stack_name).template
    resources = template["Resources"]

    def properties(kind, *keys):
        found = {id: each["Properties"] for id, each in resources.items() if each["Type"] == kind}
        return {id: {key: each[key] for key in keys} for id, each in found.items()}

    return {
        "stack": {"name": stack.stack_name},
        "resources": {id: each["Type"] for id, each in resources.items()},
        "hooks": properties(
            "AWS::AutoScaling::LifecycleHook", "LifecycleHookName", "AutoScalingGroupName", "LifecycleTransition"
        ),
        "handlers": properties("AWS::Lambda::Function", "Handler"),
        "outputs": template["Outputs"],
    }
