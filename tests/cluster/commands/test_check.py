"""A set-up that is broken, as `check` and the sweep see it."""

import time

import boto3
import pytest
from botocore.config import Config

from node_drainer_sandbox.aws.iam import listed
from node_drainer_sandbox.processes import reserve_port
from world import metrics

CHECK = {"command": "check"}


def failures(world):
    return {each["name"]: each["message"] for each in world.handle(CHECK)["checks"] if not each["ok"]}


def test_check_names_any_iam_action_that_is_taken_away(world):
    statements = [each for policy in world.deployed.function.role.policies.values() for each in policy["Statement"]]
    actions = {action for each in statements for action in listed(each["Action"]) if not action.startswith("logs")}
    assert len(actions) > 10
    # No call of these is sure to change nothing.
    actions -= {"autoscaling:CancelInstanceRefresh", "autoscaling:TerminateInstanceInAutoScalingGroup"}
    # Only the check itself uses these.
    actions -= {"sns:ListSubscriptionsByTopic", "sns:GetTopicAttributes", "lambda:GetAccountSettings"}
    for action in sorted(actions):
        with pytest.MonkeyPatch.context() as monkeypatch:
            world.revoke(action, monkeypatch)
            world.configure()  # A new process, which has yet to describe the cluster.
            assert f"not authorized to perform: {action} " in " ".join(failures(world).values())


def test_check_warns_until_someone_hears_the_alarms(world, monkeypatch):
    def warning():
        return "".join(each["message"] for each in world.handle(CHECK)["warnings"] if each["name"] == "alarms")

    sns, topic = world.box.client("sns"), world.deployed.settings["own_topic_arn"]
    assert (topic in warning(), "Set alarm_email" in warning()) == (True, True)
    subscription = sns.subscribe(TopicArn=topic, Protocol="email", Endpoint="on-call@example.com")["SubscriptionArn"]
    heard = warning()
    sns.unsubscribe(SubscriptionArn=subscription)
    world.revoke("sns:ListSubscriptionsByTopic", monkeypatch)
    assert (heard, "Cannot tell" in warning(), failures(world)) == ("", True, {})


def test_check_changes_nothing_while_an_instance_waits(world):
    world.terminate(instance := world.node())
    action, published, invoked = world.action(instance), len(world.box.bus.events), world.box.functions.invocations

    assert failures(world) == {}

    assert (action.ended, action.beaten) == (None, action.started)
    assert (len(world.box.bus.events), world.box.functions.invocations) == (published, invoked)
    assert (
        world.box.client("dynamodb").scan(TableName=world.deployed.settings["table"])["Items"] == world.writes() == []
    )


@pytest.mark.parametrize("service", ["dynamodb", "ec2", "events", "lambda"])
def test_check_names_a_service_to_which_there_is_no_route(world, monkeypatch, service):
    nowhere, once = f"http://127.0.0.1:{reserve_port()}", Config(retries={"total_max_attempts": 1}, proxies={})
    client = boto3.Session("KEY", "SECRET", region_name="us-east-1").client(service, endpoint_url=nowhere, config=once)
    monkeypatch.setitem(world.aws()._clients, service, client)

    [(name, message)] = failures(world).items()

    assert (name, "NAT route or an endpoint" in message) == (f"aws {service}", True)


@pytest.mark.parametrize(("times", "failed"), [(3, []), (10**9, ["aws autoscaling"])])
def test_check_rides_out_throttling_and_never_takes_it_for_a_yes(world, times, failed):
    world.fail("autoscaling:CompleteLifecycleAction", times)
    world.clock.skips_waits = True
    assert list(failures(world)) == failed


def break_set_up(world, monkeypatch, how):
    box = world.box
    world.node(joins=how != "no nodes")
    if how == "cluster":
        box.eks.exists = False
    elif how == "group":
        monkeypatch.delitem(world.fleet.groups, "batch")
    elif how == "hook":
        monkeypatch.setattr(world.fleet.groups["batch"], "hooks", {})
    elif how == "private":
        monkeypatch.setattr(box.eks, "public", False)
        world.cut_route(monkeypatch)
    elif how == "mode":
        monkeypatch.setattr(box.eks, "authentication_mode", "CONFIG_MAP")
        # The API server remembers a good token for ten seconds, and one second's tokens are the same.
        second = int(time.time())
        world.wait(lambda: time.time() >= second + 1)


@pytest.mark.parametrize(
    ("how", "remedy"),
    [
        ("cluster", "Correct cluster_name"),
        ("group", "There is no group batch. Correct auto_scaling_groups"),
        ("hook", "Group batch lacks hook"),
        ("no nodes", "their group serves another cluster"),
        ("private", "deploy with vpc_id, subnet_ids and security_group_ids"),
        ("mode", "Switch it to API_AND_CONFIG_MAP"),
    ],
)
def test_a_broken_set_up_is_named_by_check_and_alarmed_by_the_sweep(world, monkeypatch, capsys, how, remedy):
    break_set_up(world, monkeypatch, how)

    checked, (swept, _) = world.handle(CHECK), world.sweep()

    assert not checked["ok"]
    assert remedy in " ".join(each["message"] for each in checked["checks"] if not each["ok"])
    assert remedy in " ".join(swept["problems"])
    assert dict(metrics(capsys))["SweepProblems"] >= 1


def test_the_deployed_alarms_watch_the_metrics_that_the_bundle_writes(world):
    world.deployed.invoke({"command": "sweep"})
    line = [each for each in world.box.functions.logs(world.deployed.function) if "SweepProblems" in each][-1]
    [written] = line["_aws"]["CloudWatchMetrics"]
    dimensions = [{"Name": name, "Value": line[name]} for name in written["Dimensions"][0]]
    alarms = world.box.client("cloudwatch").describe_alarms()["MetricAlarms"]
    watching = [
        each for each in alarms if (each["Namespace"], each["Dimensions"]) == (written["Namespace"], dimensions)
    ]
    assert {each["MetricName"] for each in watching} == {
        "BlockedAtHalfTime",
        "TimedOut",
        "NotRecovered",
        "RolloutStopped",
        "SweepProblems",
    }
