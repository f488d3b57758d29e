"""A rollout's drains wait for the earlier ones."""

import time

import pytest
from rolling import (
    LAUNCH_FIRST,
    ONE_LOOK,
    WARM_UP,
    crashing_rollout,
    next_to_go,
    old_nodes,
    start,
    started_event,
    told,
    wait_for_a_crash,
)

from node_drainer.clock import from_text
from node_drainer_sandbox.cluster.kubelet import ready_condition
from node_drainer_sandbox.cluster.machine import DEAD_IMAGE
from world import states


@pytest.fixture(autouse=True)
def guarded(box, monkeypatch):
    monkeypatch.setattr(box.bus, "events", [])


def overtaken_drain(world, monkeypatch):
    """The first node's drain waits for a pod that crashes, and the refresh has taken the second node meanwhile."""
    refresh, first, second = crashing_rollout(world, monkeypatch, waits=False)
    world.configure(recovery_timeout="10m")
    earlier = world.start(world.event(first))
    wait_for_a_crash(world)
    assert next_to_go(world, refresh) is second
    world.wait(lambda: world.records()[0].emptied)
    return earlier, first, second


def test_a_drain_evicts_nothing_while_an_earlier_one_waits_for_recovery_or_has_failed_it(world, monkeypatch):
    earlier, first, second = overtaken_drain(world, monkeypatch)
    event = world.event(second)

    waiting = world.handle(event, ONE_LOOK)
    assert (states(waiting), first.node in waiting["pods"][0]["message"]) == ({"second": ("waiting", "rollout")}, True)
    world.jump(600 - WARM_UP)
    assert earlier.result(20)["recovered"] is False
    assert "The rollout was stopped" in world.handle(event, ONE_LOOK)["pods"][0]["message"]
    world.handle({"command": "roll", "step": "queue", "group": world.group})
    assert "A later rollout" in world.handle(event, ONE_LOOK)["pods"][0]["message"]

    world.jump(1800)
    assert world.handle(event)["outcome"] == "drained"


def test_a_drain_goes_on_once_the_earlier_one_has_recovered(world, monkeypatch):
    earlier, _, second = overtaken_drain(world, monkeypatch)
    later = world.start(world.event(second))
    world.passes()
    assert not world.terminating("second")

    [crashing] = [each for each in world.pods() if each["metadata"]["labels"]["app"] == "first"]
    world.kube.patch("Deployment", world.namespace, "first", {"spec": {"replicas": 0}})
    world.wait(lambda: world.get(crashing["metadata"]["name"]) is None)
    world.wait(lambda: later.done() or world.jump(2))

    assert (earlier.result(20)["recovered"], later.result()["outcome"], told(world)) == (True, "drained", [])


def test_a_drain_does_not_wait_for_an_earlier_one_that_waits_for_it(world, monkeypatch):
    """The first node's pod has moved to the second, which is leaving too."""

    def running(instance):
        pods = world.wait(lambda: [each for each in world.pods(instance) if each["status"]["phase"] == "Running"])
        return pods[0]["metadata"]["name"]

    world.configure(recovery_timeout="10m")
    [first] = old_nodes(world, 1)
    world.workload("Deployment", "web", 1, annotations={"sandbox/ready": "false"})
    world.set_status(running(first), conditions=[ready_condition("True")])
    # Kubernetes stamps pods in whole seconds, and the replacement must be the younger.
    created = from_text(world.pods(first)[0]["metadata"]["creationTimestamp"])
    world.wait(lambda: time.time() >= created + 1)
    [second] = old_nodes(world, 1)
    refresh = start(world, monkeypatch, DEAD_IMAGE, LAUNCH_FIRST | {"InstanceWarmup": 3600})
    world.handle(started_event(world))
    earlier = world.start(world.terminate(first))
    world.wait(lambda: world.pods(second) and world.records()[0].emptied)
    third, moved = world.node(), running(second)
    world.jump(2)
    world.start(world.terminate(second))
    world.wait_marked(second)

    world.set_status(moved, conditions=[ready_condition("True")])

    world.wait(lambda: world.pods(third) or earlier.done() or world.jump(1))
    assert not earlier.done()
    world.set_status(running(third), conditions=[ready_condition("True")])
    assert (earlier.result(20)["recovered"], refresh.status) == (True, "InProgress")


def test_a_held_drain_stays_held_although_calls_fail(world, monkeypatch):
    earlier, _, second = overtaken_drain(world, monkeypatch)
    world.handle(event := world.event(second), ONE_LOOK)
    world.fail("autoscaling:DescribeInstanceRefreshes")
    world.jump(600 - WARM_UP)
    assert (earlier.result(20)["recovered"], told(world)) == (False, [])

    assert states(world.handle(event, ONE_LOOK)) == {"second": ("waiting", "rollout")}
    world.fail("dynamodb:Query")
    assert states(world.handle(event, ONE_LOOK)) == {"second": ("waiting", "rollout")}
