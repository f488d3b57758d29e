"""Steps and readings that the tests of guarded rollouts share."""

import pytest

from node_drainer.rollouts.rollout import Rollouts
from node_drainer_sandbox.cluster.kubelet import CRASHES_ON_IMAGE
from world import sample

OUTGOING = "node-drainer/outgoing"
FRAGILE = {"annotations": {CRASHES_ON_IMAGE: "bad"}}
ONE_LOOK = 60
WARM_UP = 200
LAUNCH_FIRST = {"MinHealthyPercentage": 100, "InstanceWarmup": WARM_UP}
TERMINATE_FIRST = {"MinHealthyPercentage": 70, "InstanceWarmup": 0}
either_way = pytest.mark.parametrize("waits", [False, True], ids=["runs ahead", "waits for hooks"])


def old_nodes(world, count):
    return [world.node(age=60) for _ in range(count)]


def start(world, monkeypatch, image, preferences=LAUNCH_FIRST, waits=False, **desired):
    """As Terraform or CloudFormation would. Only guard_rollouts makes it ours."""
    world.configure(guard_rollouts=True)
    monkeypatch.setattr(world.box.refreshes, "waits_for_hooks", waits)
    monkeypatch.setattr(world.fleet.groups[world.group], "image", image)
    refresh = world.box.refreshes.start(world.group, preferences, desired or None)
    world.wait(lambda: refresh.warming)
    return refresh


def started_event(world):
    return sample("refresh") | {"detail": {"AutoScalingGroupName": world.group}}


def next_to_go(world, refresh):
    """Let the new node warm up, and return the old one that the hook then holds."""
    world.wait(lambda: refresh.warming and all(refresh.warming.values()))
    held = world.fleet.members(world.group, "Terminating:Wait")
    world.jump(WARM_UP)
    return world.wait(
        lambda: [each for each in world.fleet.members(world.group, "Terminating:Wait") if each not in held]
    )[0]


def tainted(world):
    return {each["metadata"]["name"] for each in world.kube.items("Node") if OUTGOING in str(each["spec"])}


def told(world):
    return [each["detail"] for each in world.box.bus.events if each["detail-type"] == "Rollout Stopped"]


def stored(world):
    rollouts = Rollouts(world.runtime.table)
    return list(rollouts.open.all(print)), list(rollouts.done.all(print))


def cancelled(world, refresh):
    assert refresh.status in ("Cancelling", "Cancelled")
    world.wait(lambda: refresh.status == "Cancelled")


def crashing_rollout(world, monkeypatch, waits, replicas=1):
    """The first node's app will crash on the new node. The second node's has yet to be moved."""
    world.configure(recovery_timeout="1m")
    [first] = old_nodes(world, 1)
    world.workload("Deployment", "first", replicas, **FRAGILE)
    world.ready(replicas)
    second, _ = old_nodes(world, 2)
    world.pod("second", second)
    refresh = start(world, monkeypatch, "bad", waits=waits)
    world.handle(started_event(world))
    assert next_to_go(world, refresh) is first
    return refresh, first, second


def wait_for_a_crash(world):
    world.wait(lambda: "CrashLoopBackOff" in str(world.pods()), "a crash")
    world.passes()
