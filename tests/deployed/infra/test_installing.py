"""Installing from a settings file, and from a package."""

import json
import os
from pathlib import Path

import pytest
import yaml
from aws_cdk import App
from botocore.exceptions import ClientError

from installing import drain_a_node, inventory, rbac_names
from node_drainer_cdk.stack import build
from node_drainer_cli.tasks import package
from node_drainer_sandbox.processes import SandboxError
from node_drainer_sandbox.sandbox import APP

# Manual access lets this name a cluster that the sandbox lacks, and so have a stack of its own.
EVERYTHING = """
cluster_name: arn:aws:eks:us-east-1:123456789012:cluster/010
cluster_access: manual
auto_scaling_groups: [filed]
alarm_topic_arn: arn:aws:sns:us-east-1:123456789012:pager
drain_timeout: 90m
skip_pods: "!drain"
evict_last: app in (logs, mesh)
launch_gate: yes
required_daemon_sets: kube-system/aws-node
vpc_id: vpc-0123abcd
subnet_ids: [subnet-4567abcd, subnet-0123abcd]
security_group_ids: [sg-0123abcd]
"""


def synthesized(file):
    app = App(context={"aws:cdk:disable-asset-staging": True})
    build(app, {"settings": str(file)})
    return app.synth().stacks[0].template


def test_a_file_deploys_under_any_umask_and_what_settings_prints_gives_the_same_stack(box, cli, tmp_path):
    def deploy(**context):
        box.cdk("deploy", "--app", APP, "--require-approval=never", settings=str(file), **context)

    def printed(*options):
        code, out, errors = cli("settings", *options, stack="NodeDrainer-010")
        assert (code, errors) == (0, "")
        return out

    box.add_group("filed")
    (file := tmp_path / "prod.yaml").write_text(EVERYTHING)
    umask = os.umask(0o027)
    try:
        deploy()
    finally:
        os.umask(umask)
    wanted, first = synthesized(file), yaml.safe_load(printed())
    for form in ("text", "json"):
        (again := tmp_path / form).write_text(printed("--output", form))
        assert synthesized(again) == wanted

    deploy(drain_timeout="3h")
    assert yaml.safe_load(printed()) == first | {"drain_timeout": "3h"}

    with pytest.raises(SandboxError, match="is in account 222222222222"):
        deploy(cluster_name="arn:aws:eks:us-east-1:222222222222:cluster/010")
    box.client("cloudformation").delete_stack(StackName="NodeDrainer-010")


def test_a_package_deploys_twice_updates_drains_and_leaves_nothing(box, cli, tmp_path):
    stacks, s3 = box.client("cloudformation"), box.client("s3")

    def packaged(settings):
        (file := tmp_path / "prod.yaml").write_text(f"cluster_name: sandbox\ngroup_tags: packaged\n{settings}")
        return package.write(str(file), tmp_path)

    def deploy(operation, name, key=None):
        s3.upload_file(made["zip"], "artifacts", made["key"])
        values = {"CodeBucket": "artifacts", "CodeKey": key or made["key"]}
        operation(
            StackName=name,
            TemplateBody=Path(made["template"]).read_text(),
            Capabilities=["CAPABILITY_IAM"],
            Parameters=[{"ParameterKey": each, "ParameterValue": value} for each, value in values.items()],
        )

    group = box.add_group("packaged", tags={"packaged": ""})
    s3.create_bucket(Bucket="artifacts")
    before = inventory(box), rbac_names(box)
    made = packaged("")
    deploy(stacks.create_stack, "packaged")
    [hook] = group.hooks

    deploy(stacks.create_stack, "twin")
    assert len(group.hooks) == 2
    stacks.delete_stack(StackName="twin")

    made = packaged("drain_timeout: 10m\nreplacement_wait: 0s")
    with pytest.raises(ClientError, match=f"upload this package's zip as {made['key']}"):
        deploy(stacks.update_stack, "packaged", key="the-last-version.zip")
    deploy(stacks.update_stack, "packaged")
    assert {name: each.heartbeat for name, each in group.hooks.items()} == {hook: 7200}

    drain_a_node(box, "packaged")
    [result] = json.loads(cli("history", "-o", "json", stack="packaged")[1])["results"]
    assert result["outcome"] == "drained"
    assert "drain_timeout: 10m" in cli("settings", stack="packaged")[1]

    stacks.delete_stack(StackName="packaged")
    assert (inventory(box), rbac_names(box)) == before
