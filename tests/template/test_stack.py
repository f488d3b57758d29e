"""The template, without deploying it."""

import json
import operator
import os
import subprocess
import sys
from pathlib import Path

import pytest
from aws_cdk import App, CfnParameter, CfnResource, CloudFormationValidatePlugin, Stack, Validations
from aws_cdk import aws_autoscaling as autoscaling
from aws_cdk import aws_ec2 as ec2
from aws_cdk.aws_s3_assets import Asset
from cdk_nag import AwsSolutionsChecks
from cfnlint.api import lint

from node_drainer.settings import InvalidInput
from node_drainer_cdk import NodeDrainer, bundle
from node_drainer_cdk.stack import build

ROOT = Path(__file__).parents[2]
REQUIRED = {"cluster_name": "prod", "auto_scaling_groups": "a,b"}
NETWORK = {
    "vpc_id": "vpc-0123abcd",
    "subnet_ids": "subnet-0123abcd, subnet-4567abcd",
    "security_group_ids": "sg-0123abcd",
}
TOPIC = "arn:aws:sns:us-east-1:123456789012:pager"
GATE = {"launch_gate": "True", "required_daemon_sets": "kube-system/aws-node", "keep_available": "true"}
EVERYTHING = NETWORK | GATE | {"drain_timeout": "47h", "on_timeout": "force", "alarm_topic_arn": TOPIC}
FOUND = {
    "cluster_name": "arn:aws:eks:us-east-1:123456789012:cluster/prod",
    "group_tags": "team=web,drain",
    "skip_groups": "ci-*",
}
HOOK = "AWS::AutoScaling::LifecycleHook"


def synthesize(stack):
    return stack.node.root.synth().get_stack_by_name(stack.stack_name).template


def unstaged_app():
    """An app that does not copy the bundle, which takes most of a synthesis and changes no template."""
    return App(context={"aws:cdk:disable-asset-staging": True})


def checking_app():
    """An app whose synthesis fails if the CDK's own check finds an error."""
    app = unstaged_app()
    app.node.set_context("@aws-cdk/core:validateAgainstDefaultRules", True)
    Validations.of(app).add_plugins(CloudFormationValidatePlugin())
    return app


def template(**context):
    return synthesize(build(unstaged_app(), REQUIRED | context))


def of_type(made, kind):
    return {name: each for name, each in made["Resources"].items() if each["Type"] == kind}


def properties(made, kind):
    return [each["Properties"] for each in of_type(made, kind).values()]


def statements(made):
    return [each for policy in properties(made, "AWS::IAM::Policy") for each in policy["PolicyDocument"]["Statement"]]


def actions(statement):
    return statement["Action"] if isinstance(statement["Action"], list) else [statement["Action"]]


@pytest.fixture(scope="module")
def default():
    return template()


@pytest.mark.parametrize("context", [REQUIRED, REQUIRED | EVERYTHING, FOUND | EVERYTHING])
def test_the_template_passes_cfn_lint_cdk_nag_and_the_cdks_own_check(context):
    app = checking_app()
    stack = build(app, context)
    report = AwsSolutionsChecks(app).validate_scope(stack)
    assert [each.rule_name for each in report.violations] == []
    # W3005 is about a DependsOn that a reference implies. The CDK writes those, and the hooks want them.
    assert [str(each) for each in lint(json.dumps(synthesize(stack))) if each.rule.id != "W3005"] == []


def test_the_cdks_own_check_does_look_at_the_stack():
    app = checking_app()
    CfnResource(Stack(app, "Broken"), "Queue", type="AWS::SQS::Queue", properties={"NoSuchProperty": 1})
    with pytest.raises(RuntimeError, match="NoSuchProperty"):
        app.synth()


def test_cdk_nag_does_look_at_the_stack():
    app = unstaged_app()
    stack = build(app, REQUIRED)
    ec2.Vpc(stack, "WithoutFlowLogs")
    Validations.of(app).add_plugins(checks := AwsSolutionsChecks(app))
    assert "AwsSolutions-VPC7" in [each.rule_name for each in checks.validate_scope(stack).violations]


def test_hooks_continue_by_default_and_come_after_everything_else(default):
    hooks = of_type(default, HOOK)
    [last] = [name for name in default["Resources"] if "BeforeDelete" in name]
    others = {name for name, each in default["Resources"].items() if each["Type"] not in (HOOK, "AWS::CDK::Metadata")}
    others.remove(last)
    assert set(hooks) <= set(default["Resources"][last]["DependsOn"])
    assert [each["Properties"]["AutoScalingGroupName"] for each in hooks.values()] == ["a", "b"]
    for hook in hooks.values():
        assert hook["Properties"]["DefaultResult"] == "CONTINUE"
        assert set(hook["DependsOn"]) == others


def test_the_hook_outlasts_the_longest_silence_that_aws_allows():
    assert properties(template(drain_timeout="30s"), HOOK)[0]["HeartbeatTimeout"] == 7200


def test_under_abandon_an_instance_that_nobody_drained_is_abandoned_too():
    hooks = properties(template(on_timeout="abandon", launch_gate="true", auto_scaling_groups="a"), HOOK)
    assert {each["LifecycleTransition"].rpartition("_")[2]: each["DefaultResult"] for each in hooks} == {
        "TERMINATING": "ABANDON",
        "LAUNCHING": "CONTINUE",
    }


def test_hook_ids_and_names_never_change(default):
    hooks = of_type(default, HOOK)
    assert sorted(hooks) == ["DrainerHookac8d8342bb8BEBCC7B", "DrainerHookc100f95c198C58293A"]
    assert {each["Properties"]["LifecycleHookName"] for each in hooks.values()} == {"node-drainer-682a2502a8"}
    assert set(hooks) < set(of_type(template(auto_scaling_groups="c,b,a"), HOOK))


def test_only_describe_calls_are_unscoped(default):
    unscoped = [action for each in statements(default) if each["Resource"] == "*" for action in actions(each)]
    unscoped.remove("lambda:GetAccountSettings")  # It takes no resource either.
    assert unscoped
    assert all(":Describe" in action and not action.startswith("eks") for action in unscoped)


def test_with_no_maintenance_lead_nothing_may_terminate_an_instance(default):
    assert (
        "TerminateInstance" in json.dumps(default),
        "TerminateInstance" in json.dumps(template(maintenance_lead="0s")),
    ) == (True, False)


def test_arns_come_from_the_partition(default):
    assert "arn:aws:" not in json.dumps(default)


def test_logs_expire_and_lambda_does_not_retry(default):
    assert [each["RetentionInDays"] for each in properties(default, "AWS::Logs::LogGroup")] == [90] * 3
    [config] = properties(default, "AWS::Lambda::EventInvokeConfig")
    assert (config["MaximumRetryAttempts"], config["MaximumEventAgeInSeconds"]) == (0, 120)


@pytest.mark.parametrize(("access", "entries", "functions"), [("access-entry", 1, 2), ("manual", 0, 2)])
def test_without_automatic_access_there_is_no_cluster_admin(access, entries, functions):
    made = template(cluster_access=access)
    assert len(of_type(made, "AWS::EKS::AccessEntry")) == entries
    assert len(of_type(made, "AWS::Lambda::Function")) == functions
    assert "ClusterAdmin" not in json.dumps(made)


def test_disabled_has_no_triggers():
    made = template(enabled="false")
    assert not of_type(made, HOOK)
    assert not of_type(made, "AWS::Events::Rule")
    assert "SweepProblems" not in json.dumps(of_type(made, "AWS::CloudWatch::Alarm"))


def test_every_alarm_goes_to_the_topic_and_says_what_to_do():
    alarms = properties(template(alarm_topic_arn=TOPIC), "AWS::CloudWatch::Alarm")
    assert sorted((each["MetricName"], each["TreatMissingData"]) for each in alarms) == [
        ("BlockedAtHalfTime", "notBreaching"),
        ("Errors", "notBreaching"),
        ("NotRecovered", "notBreaching"),
        ("RolloutStopped", "notBreaching"),
        ("SweepProblems", "breaching"),
        ("SweepProblems", "notBreaching"),
        ("TimedOut", "notBreaching"),
    ]
    assert all(
        each["AlarmActions"] == each["OKActions"] == [TOPIC] and "`node-drainer" in each["AlarmDescription"]
        for each in alarms
    )


@pytest.mark.parametrize("given", [{}, {"alarm_topic_arn": TOPIC}])
def test_there_is_always_a_topic_and_alarm_email_subscribes_to_it(given):
    made = template(alarm_email=" On-Call@example.com ", **given)
    [topic] = [{"Ref": name} for name in of_type(made, "AWS::SNS::Topic")] or [TOPIC]
    assert (topic == TOPIC) is bool(given)
    assert all(each["AlarmActions"] == [topic] for each in properties(made, "AWS::CloudWatch::Alarm"))
    assert properties(made, "AWS::SNS::Subscription") == [
        {"TopicArn": topic, "Protocol": "email", "Endpoint": "On-Call@example.com"}
    ]


def fires(alarm, minutes):
    """By CloudWatch's rules, after one value or None a minute."""
    size, reduce = alarm["Period"] // 60, {"Maximum": max, "Sum": sum, "SampleCount": len}[alarm["Statistic"]]
    compare = {"GreaterThanOrEqualToThreshold": operator.ge, "LessThanThreshold": operator.lt}

    def breaches(period):
        if not (values := [each for each in period if each is not None]):
            return alarm["TreatMissingData"] == "breaching"
        return compare[alarm["ComparisonOperator"]](reduce(values), alarm["Threshold"])

    # The window slides, so it is tried as it ends at each minute.
    length = size * alarm["EvaluationPeriods"]
    windows = [minutes[end - length : end] for end in range(length, len(minutes) + 1)]
    return any(all(breaches(window[start : start + size]) for start in range(0, length, size)) for window in windows)


@pytest.fixture(scope="module")
def gated():
    return template(**GATE)


@pytest.mark.parametrize(
    ("written", "firing"),
    [
        ({}, []),
        ({"SweepProblems": [1, 1]}, []),
        ({"SweepProblems": [1] * 6}, []),
        ({"SweepProblems": [None] * 9}, []),
        ({"SweepProblems": [1] * 7}, ["Broken"]),
        ({"SweepProblems": [None] * 10}, ["SweepStopped"]),
        ({"BlockedAtHalfTime": [1]}, ["Blocked"]),
        ({"TimedOut": [1]}, ["TimedOut"]),
        ({"NotRecovered": [1]}, ["NotRecovered"]),
        ({"Rejected": [1]}, ["Rejected"]),
        ({"Errors": [1]}, ["Errors"]),
        ({"UnhealthyNodes": [3] * 10}, []),
    ],
)
def test_each_alarm_fires_on_its_own_trouble_and_on_no_other(gated, written, firing):
    def series(metric):
        calm = [0 if metric in ("SweepProblems", "Errors") else None] * 20
        return calm + written.get(metric, []) + calm

    alarms = {name: each["Properties"] for name, each in of_type(gated, "AWS::CloudWatch::Alarm").items()}
    fired = [name for name, each in alarms.items() if fires(each, series(each["MetricName"]))]
    assert [name.removeprefix("Drainer").partition("Alarm")[0] for name in fired] == firing


def test_the_dashboard_shows_every_alarm_and_metric(gated):
    body = json.dumps(properties(gated, "AWS::CloudWatch::Dashboard"))
    metrics = ["DrainSeconds", "TimedOut", "BlockedAtHalfTime", "SweepProblems", "Rejected", "UnhealthyNodes"]
    assert [name for name in [*metrics, *of_type(gated, "AWS::CloudWatch::Alarm")] if name not in body] == []


def test_the_sweep_runs_each_minute(default):
    [rule] = [each for each in properties(default, "AWS::Events::Rule") if "ScheduleExpression" in each]
    assert (rule["ScheduleExpression"], rule["Targets"][0]["Input"]) == ("rate(1 minute)", '{"command":"sweep"}')


def test_the_functions_that_talk_to_the_cluster_join_the_vpc():
    network = {"SubnetIds": ["subnet-0123abcd", "subnet-4567abcd"], "SecurityGroupIds": ["sg-0123abcd"]}
    functions = properties(template(**NETWORK), "AWS::Lambda::Function")
    assert [each.get("VpcConfig") for each in functions] == [None, network, network]


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({"vpc_id": "vpc-0123abcd"}, "also needs subnet_ids and security_group_ids"),
        (NETWORK | {"subnet_ids": "private-a"}, "not an id like subnet-"),
        ({"auto_scaling_groups": ""}, "auto_scaling_groups: is empty"),
        ({"vpcId": "vpc-0123abcd"}, "did you mean vpc_id"),
        ({"auto_scaling_groups": [f"{'x' * 90}{n}" for n in range(40)]}, "split auto_scaling_groups"),
        ({"auto_scaling_groups": [f"group-{n}" for n in range(100)]}, "do not fit into one IAM policy"),
    ],
)
def test_an_impossible_setting_stops_synthesis(context, message):
    with pytest.raises(InvalidInput, match=message):
        template(**context)


def test_the_app_ends_with_a_message_and_no_traceback(tmp_path):
    context = {
        "clustername": "prod",
        "@aws-cdk/core:checkSecretUsage": True,
        "acknowledged-issue-numbers": [1],
    }
    environment = os.environ | {"CDK_CONTEXT_JSON": json.dumps(context), "CDK_OUTDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, ROOT / "infra/app.py"], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.splitlines()[0] == (
        "invalid settings: cluster_name is required; 'clustername' is unknown; did you mean cluster_name?"
    )
    assert "-c name=value" in done.stderr


def own_group(stack, **options):
    vpc = ec2.Vpc.from_vpc_attributes(
        stack, "Vpc", vpc_id="vpc-1", availability_zones=["a"], private_subnet_ids=["subnet-1"]
    )
    launch = ec2.LaunchTemplate.from_launch_template_attributes(stack, "Launch", launch_template_id="lt-1")
    return autoscaling.AutoScalingGroup(stack, "Nodes", vpc=vpc, launch_template=launch, **options)


def test_the_construct_takes_groups_and_tokens():
    stack = Stack(unstaged_app(), "Theirs")
    group, cluster = own_group(stack), CfnParameter(stack, "Cluster").value_as_string
    drainer = NodeDrainer(stack, "Drainer", cluster_name=cluster, auto_scaling_groups=[group, "named"])
    made = synthesize(stack)
    reference = stack.resolve(group.auto_scaling_group_name)
    assert [each["AutoScalingGroupName"] for each in properties(made, HOOK)] == [reference, "named"]
    settings = properties(made, "AWS::Lambda::Function")[0]["Environment"]["Variables"]["NODE_DRAINER_SETTINGS"]
    assert reference in settings["Fn::Join"][1]
    assert {"Ref": "Cluster"} in settings["Fn::Join"][1]
    assert AwsSolutionsChecks(stack).validate_scope(drainer).violations == []


def warnings(stack):
    messages = stack.node.root.synth().get_stack_by_name(stack.stack_name).messages
    return " ".join(each.entry.data for each in messages if "Drainer" in each.id)


@pytest.mark.parametrize("by_name", [False, True])
def test_a_group_in_the_same_stack_is_warned_of(by_name):
    stack = Stack(unstaged_app(), "Theirs")
    group = own_group(stack, update_policy=autoscaling.UpdatePolicy.rolling_update())
    given = group.auto_scaling_group_name if by_name else group
    NodeDrainer(stack, "Drainer", cluster_name="prod", auto_scaling_groups=[given])
    assert "loses its hook" in warnings(stack)


def test_a_group_in_another_stack_is_not_warned_of():
    group = own_group(Stack(app := unstaged_app(), "Nodes"))
    NodeDrainer(stack := Stack(app, "Ours"), "Drainer", cluster_name="prod", auto_scaling_groups=[group])
    assert warnings(stack) == ""


@pytest.mark.parametrize("given", [False, True])
def test_a_vpc_without_security_groups_is_warned_of_and_the_clusters_own_makes_no_new_one(given):
    stack = Stack(unstaged_app(), "Theirs")
    vpc = ec2.Vpc.from_vpc_attributes(
        stack, "Vpc", vpc_id="vpc-1", availability_zones=["a"], private_subnet_ids=["subnet-1"]
    )
    groups = [ec2.SecurityGroup.from_security_group_id(stack, "Cluster", "sg-1")] if given else None
    NodeDrainer(stack, "Drainer", cluster_name="prod", vpc=vpc, security_groups=groups)
    assert ("docs/private-clusters.md" in warnings(stack)) is not given
    assert bool(of_type(synthesize(stack), "AWS::EC2::SecurityGroup")) is not given


def test_an_upload_from_before_file_modes_were_fixed_is_not_reused(default):
    """It has the key that the CDK takes from the files' contents alone."""
    stack = Stack(unstaged_app(), "Plain")
    by_contents = Asset(stack, "Code", path=str(bundle.bundle())).asset_hash
    keys = {each["Code"]["S3Key"] for each in properties(default, "AWS::Lambda::Function")}
    assert len(keys) == 1
    assert keys != {f"{by_contents}.zip"}


@pytest.mark.parametrize(("alarms", "named"), [("errors, p99 latency", 2), ("errors,composite:shop", 0)])
def test_the_right_to_read_alarms_names_them_unless_one_is_composite(default, alarms, named):
    def rights(made):
        return [each["Resource"] for each in statements(made) if "cloudwatch:DescribeAlarms" in actions(each)]

    [resources] = rights(template(pause_on_alarms=alarms))
    assert (rights(default), json.dumps(resources).count(":alarm:"), resources == "*") == ([], named, not named)
