"""Which events start a drain, and which touch nothing."""

import pytest
from steps import published

from node_drainer.settings import InvalidInput
from node_drainer_sandbox.aws.groups import LifecycleHook
from own_namespace import TAINT
from world import sample, states


def test_a_termination_drains_the_node_and_completes_the_action(world):
    world.pod("app", instance := world.node(), stop=30)
    drain = world.start(world.terminate(instance))
    world.wait(lambda: world.terminating("app"))
    assert TAINT in world.taints(instance)
    assert instance.state == "Terminating:Wait"

    world.finish_stopping("app")
    result = drain.result(60)

    assert (result["outcome"], result["lifecycle_result"]) == ("drained", "CONTINUE")
    assert (result["instance_id"], result["node"]) == (instance.id, instance.node)
    assert set(result["pods"][0]) == {"namespace", "name", "state", "reason", "message"}
    assert (instance.state, instance.killed) == ("Terminated", [])


def test_at_the_deadline_the_instance_goes_and_what_was_left_is_named(world):
    world.configure(drain_timeout="2m", on_timeout="continue")
    world.stuck(instance := world.node())
    drain = world.start(world.terminate(instance))
    world.wait_blocked("stuck")
    world.jump(115)
    world.passes()
    assert instance.state == "Terminating:Wait"
    world.jump(5)

    result = drain.result(60)

    assert (result["outcome"], result["lifecycle_result"]) == ("timed-out", "CONTINUE")
    assert states(result) == {"stuck": ("blocked", "budget-never-allows")}
    assert not world.requests("delete")


def test_a_test_event_for_an_instance_in_service_touches_nothing(world):
    world.pod("app", instance := world.node())
    event = sample("terminate")
    event["detail"] |= {"EC2InstanceId": instance.id, "LifecycleHookName": world.name}

    result = world.deployed.invoke(event)

    assert (result["outcome"], result["node"], result["lifecycle_result"]) == (
        "no-action",
        instance.node,
        None,
    )
    assert states(result) == {"app": ("evict", "no-owner")}
    assert world.writes() == []
    assert instance.state == "InService"


def test_an_event_of_another_hook_on_our_group_is_ignored(world, monkeypatch):
    monkeypatch.setitem(world.fleet.groups[world.group].hooks, "theirs", LifecycleHook("theirs"))
    world.terminate(instance := world.node())
    [theirs] = [each for each in world.fleet.open_actions(instance) if each.hook.name == "theirs"]

    assert world.handle(theirs.event)["outcome"] == "ignored"
    assert world.calls() == []


def test_spaces_around_a_name_change_nothing(world):
    event = world.terminate(world.node())
    for field in ("AutoScalingGroupName", "LifecycleHookName", "EC2InstanceId"):
        event["detail"][field] = f" {event['detail'][field]} "
    assert world.handle(event)["outcome"] == "drained"


def test_an_event_of_another_group_is_ignored(world):
    event = world.terminate(world.node())
    event["detail"]["AutoScalingGroupName"] = "another"
    assert world.handle(event)["outcome"] == "ignored"
    assert world.calls() == []


@pytest.mark.parametrize("event", [{"Event": "autoscaling:TEST_NOTIFICATION"}, {"detail-type": "AWS Health Event"}])
def test_events_that_are_not_for_us_are_ignored(world, event):
    assert world.handle(event)["outcome"] == "ignored"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda event: event["detail"].pop("EC2InstanceId"), "detail.EC2InstanceId is required"),
        (
            lambda event: event["detail"].update(EC2InstanceId="../nodes"),
            "EC2InstanceId: '../nodes' is not an instance",
        ),
        (lambda event: event["detail"].update(LifecycleActionToken="short"), "detail.LifecycleActionToken"),
        (lambda event: event.update(time="yesterday"), "time: "),
        (lambda event: event.pop("detail"), "detail is required"),
        (lambda event: event.pop("detail-type"), "detail-type or command is required"),
        (lambda event: event.update(command="dance"), "'dance' is unknown"),
    ],
)
def test_a_malformed_event_names_the_field_and_touches_nothing(world, change, message):
    change(event := world.terminate(world.node()))
    with pytest.raises(InvalidInput, match=message):
        world.handle(event)
    assert world.calls() == []


def test_each_event_has_a_message_that_can_be_posted_as_it_is(world, webhook):
    webhook.message = 'Ask <!channel>\nabout "C:\\db"'
    world.pod("db", instance := world.node())
    drain = world.start(world.terminate(instance))
    world.wait_blocked("db")
    world.jump(3)
    world.wait(lambda: published(world, instance, "Drain Blocked"))
    world.jump(3600)
    drain.result(60)

    [blocked], [finished] = (published(world, instance, kind) for kind in ("Drain Blocked", "Drain Finished"))

    assert blocked["message"].startswith(f"Cluster sandbox: The drain of {instance.node} of group workers is blocked")
    assert f"{world.namespace}/db" in blocked["message"]
    assert "Ask (!channel) about 'C:/db'" in blocked["message"]
    assert finished["message"].startswith(
        f"Cluster sandbox: The drain of {instance.node} of group workers ended as timed-out."
    )


def test_a_drain_that_only_waits_is_announced_along_with_its_half_time_alarm(full):
    full.configure(keep_available=True, recovery_timeout="0s")
    instance = full.node()
    full.workload("Deployment", "web", 1)
    full.ready(1)
    full.box.kubelets.go_silent(full.node().node, since=full.clock.now())
    full.start(event := full.terminate(instance))
    full.wait(lambda: len(full.pods()) == 2, "the restart")
    full.passes()
    assert published(full, instance, "Drain Blocked") == []

    full.jump(1801)
    full.passes()
    full.handle(event, 60)

    [blocked] = published(full, instance, "Drain Blocked")
    assert f"Pod {full.namespace}/web-" in blocked["message"]
