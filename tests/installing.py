"""Shared by the tests of the ways to install."""

import json
import tempfile
from functools import cache

from aws_cdk import App, Stack, Stage

from node_drainer.kube import rbac
from node_drainer_cdk import NodeDrainer, bundle
from node_drainer_cdk.package import zipped
from node_drainer_sandbox.aws.iam import ACCOUNT, REGION
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.processes import until

BUCKET = f"cdk-hnb659fds-assets-{ACCOUNT}-{REGION}"


def new_app(box):
    return App(outdir=tempfile.mkdtemp(dir=box.folder), context={"aws:cdk:disable-asset-staging": True})


def stack_of(box, name, **arguments):
    """With a group of the same name."""
    box.add_group(name)
    stack = Stack(new_app(box), name)
    NodeDrainer(stack, "Drainer", **{"cluster_name": "sandbox", "auto_scaling_groups": [name]} | arguments)
    return stack


def cdk(box, command, stack):
    """The real CLI."""
    quiet = "--force" if command == "destroy" else "--require-approval=never"
    box.cdk(command, "--app", Stage.of(stack).synth().directory, quiet)


@cache
def _upload(box, key):
    box.client("s3").put_object(Bucket=BUCKET, Key=key, Body=zipped(bundle.bundle()))


def deploy(box, stack):
    """What `cdk deploy` does with the stack, without the seconds that it takes to start."""
    name, stacks = stack.stack_name, box.client("cloudformation")
    template = Stage.of(stack).synth().get_stack_by_name(name).template
    for resource in template["Resources"].values():
        if resource["Type"] == "AWS::Lambda::Function":
            _upload(box, resource["Properties"]["Code"]["S3Key"])
    exists = name in [each["StackName"] for each in stacks.describe_stacks()["Stacks"]]
    send = stacks.update_stack if exists else stacks.create_stack
    send(StackName=name, TemplateBody=json.dumps(template), Capabilities=["CAPABILITY_IAM"])
    return box.deployed(name)


def destroy(box, name):
    box.client("cloudformation").delete_stack(StackName=name)


def inventory(box):
    return {
        "functions": set(box.functions.functions),
        "roles": set(box.iam.roles),
        "rules": set(box.bus.rules),
        "entries": set(box.eks.entries),
        "hooks": {name for group in box.fleet.groups.values() for name in group.hooks},
        "logs": {each["logGroupName"] for each in box.client("logs").describe_log_groups()["logGroups"]},
        "topics": {each["TopicArn"] for each in box.client("sns").list_topics()["Topics"]},
        "tables": set(box.client("dynamodb").list_tables()["TableNames"]),
    }


def rbac_names(box):
    return {each["metadata"]["name"] for kind in rbac.RESOURCES for each in box.kube.items(kind)}


def drain_a_node(box, group):
    """Scale in, and let the deployed rule and bundle do the rest."""
    instance = box.fleet.add(group)
    box.kube.create(workloads.pod("default", "app", instance.node))
    until(lambda: box.kube.get("Pod", "default", "app")["status"]["phase"] == "Running", "the pod to run")
    box.bus.delivering = True
    try:
        box.fleet.terminate(instance)
        until(lambda: instance.state == "Terminated" and not box.functions.busy, "the drain")
    finally:
        box.bus.delivering = False
        box.clear("default")
    assert instance.killed == []
