"""Evictions wait for capacity that is on its way, and only for that."""

import time

import pytest

from node_drainer.launch.fitness import STARTUP
from world import states

WAITING = {"app": ("waiting", "replacement")}


@pytest.fixture
def world(world):
    world.configure(replacement_wait="10m")
    return world


def replaced(world):
    """An instance with a pod, terminated first as in a rolling update, and its event."""
    world.pod("app", instance := world.node())
    world.fleet.terminate(instance, replace=True)
    return instance, world.event(instance)


def still_waits(world, drain):
    world.jump(16)
    world.passes()
    return not drain.done() and world.evictions() == []


@pytest.mark.parametrize("name", [None, "custom-{id}"])
def test_nothing_is_evicted_until_the_replacement_is_launched_and_ready(world, name):
    world.pod("app", instance := world.node(node=name))
    world.fleet.terminate(instance, replace=True)
    drain = world.start(world.event(instance))
    assert still_waits(world, drain)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(world.fleet.groups[world.group], "ready_after", None)
        new = world.fleet.launch(world.group)
    assert still_waits(world, drain)
    world.wait(lambda: any(new.id in pod["message"] for pod in world.records()[0].pods) or world.jump(1))

    world.box.kubelets.become_ready(new.node)
    world.jump(15)

    assert (drain.result(10)["outcome"], instance.killed) == ("drained", [])


def test_a_replacement_is_waited_for_while_it_has_another_tools_startup_taint(world):
    _, event = replaced(world)
    new = world.fleet.launch(world.group)
    taint = {"key": "ebs.csi.aws.com/agent-not-ready", "effect": "NoExecute"}
    world.kube.patch("Node", None, new.node, {"spec": {"taints": [taint]}})
    drain = world.start(event)
    assert still_waits(world, drain)
    world.kube.patch("Node", None, new.node, {"spec": {"taints": None}})
    world.jump(15)
    assert drain.result(10)["outcome"] == "drained"


def test_a_scale_in_does_not_wait_for_a_new_node_that_a_person_has_drained(world):
    world.pod("app", instance := world.node())
    new = world.fleet.launch(world.group)
    assert world.handle({"command": "drain", "node": new.node})["outcome"] == "drained"
    assert world.start(world.terminate(instance)).result(10)["outcome"] == "drained"


def test_with_the_gate_the_replacement_must_be_admitted(full, monkeypatch):
    full.configure(replacement_wait="10m")
    _, event = replaced(full)
    monkeypatch.setattr(full.fleet.groups[full.group], "taints", (STARTUP,))
    new = full.fleet.launch(full.group)
    drain = full.start(event)
    assert still_waits(full, drain)
    assert full.handle(full.event(new))["outcome"] == "admitted"
    full.jump(15)
    assert drain.result(10)["outcome"] == "drained"


@pytest.mark.parametrize(("drain_timeout", "ends"), [("1h", 600), ("10m", 300)])
def test_the_wait_spans_invocations_and_ends_at_its_limit_or_at_half_time(world, drain_timeout, ends):
    world.configure(drain_timeout=drain_timeout)
    _, event = replaced(world)
    assert states(world.handle(event, seconds=60)) == WAITING
    world.jump(ends - 30)
    assert states(world.resume(seconds=60).result(10)) == WAITING
    world.jump(30)
    assert world.resume().result(10)["outcome"] == "drained"


def test_a_scale_in_does_not_wait_even_beside_an_old_node_that_is_not_ready(world):
    world.node(ready_after=None)
    world.pod("app", instance := world.node())
    assert world.start(world.terminate(instance)).result(10)["outcome"] == "drained"


def test_a_replacement_that_came_first_is_not_waited_for(world):
    world.pod("app", instance := world.node())
    world.fleet.launch(world.group)
    event = world.terminate(instance)
    assert world.start(event).result(10)["outcome"] == "drained"


def test_a_node_that_is_not_ready_does_not_wait(world):
    instance, event = replaced(world)
    world.box.kubelets.go_silent(instance.node, since=time.time())
    world.start(event)
    assert world.wait(world.evictions) == [("app", 201)]


def test_an_empty_node_does_not_wait(world):
    world.fleet.terminate(instance := world.node(), replace=True)
    assert world.start(world.event(instance)).result(10)["outcome"] == "drained"


def test_a_spot_notice_ends_the_wait(world):
    instance, event = replaced(world)
    assert states(world.handle(event, seconds=60)) == WAITING
    assert world.start(world.notice(instance)).result(10)["outcome"] == "drained"


def test_a_group_that_cannot_be_described_delays_no_longer_than_the_wait_itself(world):
    _, event = replaced(world)
    refused = world.fail("autoscaling:DescribeAutoScalingGroups", code="Unavailable")
    drain = world.start(event)
    assert still_waits(world, drain)
    world.jump(600)
    assert (drain.result(10)["outcome"], bool(refused)) == ("drained", True)


def test_a_call_that_is_forbidden_ends_the_wait_at_once_and_is_named(world, monkeypatch):
    world.revoke("autoscaling:DescribeScalingActivities", monkeypatch)
    world.pod("app", instance := world.node())
    assert "without the wait for a replacement" in world.start(world.terminate(instance)).result(10)["message"]


def test_an_instance_that_gets_a_new_root_volume_does_not_wait_for_itself(world):
    world.pod("app", instance := world.node())
    assert world.start(world.terminate(instance, "AutoScalingGroup")).result(10)["outcome"] == "drained"
