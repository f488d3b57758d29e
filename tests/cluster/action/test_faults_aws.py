"""AWS throttles, hangs, or answers nonsense."""

import threading

import pytest
from servers import WRONG, false_aws
from steps import ONE_PASS, fast_forward, outcomes, stored, sweep

from node_drainer.aws import clients
from node_drainer_sandbox.aws.iam import AwsError
from node_drainer_sandbox.cluster import workloads

SWEEP = {"command": "sweep"}
COMPLETE = "autoscaling:CompleteLifecycleAction"
ACTIVITIES = "autoscaling:DescribeScalingActivities"


@pytest.fixture
def short_limit(monkeypatch):
    monkeypatch.setattr(clients, "CALL_SECONDS", 1)


def hand_over_blocked(world, instances):
    """Begin a blocked drain of each, and leave it to the sweep."""
    name = f"stuck-{instances[0].id}"
    for instance in instances:
        world.kube.create(workloads.pod(world.namespace, instance.id, instance.node, app=name))
    world.ready(len(world.pods()))
    world.budget(name, minAvailable=len(instances))
    for instance in instances:
        assert world.handle(world.terminate(instance), ONE_PASS)["outcome"] == "in-progress"


@pytest.mark.parametrize("answer", ["HTML", "{}", "endless body"])
@pytest.mark.parametrize("services", ["autoscaling", "dynamodb", "ec2 eks events"])
def test_a_wrong_answer_from_aws_is_a_failed_call(world, short_limit, services, answer):
    world.pod("app", instance := world.node())

    def is_first(operation):
        return operation not in answered

    with false_aws(world, services.split(), WRONG[answer], is_first) as answered:
        result = fast_forward(world, world.start(world.terminate(instance)))

    assert answered
    assert (result["outcome"], instance.killed) == ("drained", [])
    assert (instance.state, world.action(instance).ended_by) == ("Terminated", "call")


# Each endless answer costs this test sixteen timeouts, and both kinds are the same error to a sweep.
@pytest.mark.parametrize("answer", [each for each in WRONG if each != "endless header"])
def test_a_sweep_reports_wrong_answers_from_aws_and_ends_no_action_for_them(world, short_limit, answer):
    hand_over_blocked(world, [instance := world.node()])
    world.clock.skips_waits = True

    with false_aws(world, ["autoscaling", "lambda"], WRONG[answer]) as answered:
        swept = world.handle(SWEEP)

    assert "Invoke" in answered
    assert len(swept["problems"]) >= 2
    assert (instance.state, len(stored(world, "open")), outcomes(world)) == ("Terminating:Wait", 1, [])


def test_throttled_deadlines_do_not_wait_for_each_other(world):
    world.configure(drain_timeout="2m", on_timeout="continue", guard_rollouts=False)
    hand_over_blocked(world, instances := [world.node() for _ in range(10)])
    world.jump(120)
    throttled = {ACTIVITIES: [], COMPLETE: []}

    def throttle(call):
        if call.action in throttled:
            throttled[call.action].append(call.parameters.get("InstanceId"))
            raise AwsError("Throttling", "Rate exceeded")

    world.box.gateway.fault = throttle
    swept = world.start(SWEEP)
    world.wait(lambda: len(throttled[ACTIVITIES]) >= len(instances) or throttled[COMPLETE], "the first refusals")
    world.jump(20)
    world.wait(lambda: set(throttled[COMPLETE]) == {each.id for each in instances}, "a try for each instance")
    world.jump(20)
    swept.result(60)
    world.heal()
    sweep(world)

    assert {each.state for each in instances} == {"Terminated"}
    assert outcomes(world) == ["timed-out"] * len(instances)


def test_deadlines_do_not_wait_for_a_lambda_endpoint_that_hangs(world, monkeypatch):
    monkeypatch.setattr("node_drainer.sweep.run.WORKERS", 2)
    monkeypatch.setattr("node_drainer.sweep.open_actions.STAND_IN_SECONDS", 0)
    world.configure(guard_rollouts=False)
    *waiting, overdue = sorted((world.node() for _ in range(5)), key=lambda instance: instance.id)
    hand_over_blocked(world, waiting)
    world.configure(drain_timeout="2m", on_timeout="continue")
    hand_over_blocked(world, [overdue])
    world.jump(120)
    hanging, answer = [], threading.Event()

    def hang(call):
        if call.action == "lambda:InvokeFunction":
            hanging.append(call)
            answer.wait(60)
            raise AwsError("Unavailable", "injected")

    world.box.gateway.fault = hang
    swept = world.start(SWEEP)
    try:
        world.wait(lambda: len(hanging) >= 2, "a dispatch in each worker")
        assert world.action(overdue).ended_by == "call"
    finally:
        answer.set()

    assert not swept.result(60)["ok"]
    assert outcomes(world) == ["timed-out"]
