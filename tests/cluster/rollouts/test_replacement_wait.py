"""A node's turn waits for a fit replacement, if one is owed."""

import time

import pytest
from rolling import facts, later, line

from node_drainer.launch.fitness import STARTUP
from node_drainer_sandbox.cluster import workloads
from world import states

WAITING = {"app": ("waiting", "replacement")}
GPU = {"nvidia.com/gpu": "1"}


def replaced(world, **options):
    """An instance with a pod, terminated first as in a rolling update, and its event."""
    world.pod("app", instance := world.node(**options))
    return instance, world.replace(instance)


def still_waits(world, drain, words):
    world.wait(lambda: words in facts(world).status.lacking or drain.done() or world.jump(0.2), words)
    return not drain.done() and world.evictions() == []


def ends_drained(world, drain):
    world.wait(lambda: drain.done() or world.jump(0.2))
    return drain.result()["outcome"] == "drained"


@pytest.mark.parametrize("name", [None, "custom-{id}"])
def test_nothing_is_evicted_until_the_replacement_is_launched_and_ready(world, monkeypatch, name):
    instance, event = replaced(world, node=name)
    drain = world.start(event)
    assert still_waits(world, drain, "launched none")
    monkeypatch.setattr(world.fleet.groups[world.group], "ready_after", None)
    new = world.fleet.launch(world.group)
    assert still_waits(world, drain, f"{new.id} is not fit: the node is not Ready")

    world.box.kubelets.become_ready(new.node)

    assert (ends_drained(world, drain), instance.killed) == (True, [])


@pytest.mark.parametrize("key", ["ebs.csi.aws.com/agent-not-ready", "nidhogg.uswitch.com/kube-system.kiam"])
def test_a_replacement_is_not_fit_while_it_has_a_hard_taint_that_the_old_node_lacks(world, key):
    _, event = replaced(world)
    new = world.fleet.launch(world.group)
    world.kube.patch("Node", None, new.node, {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}})
    drain = world.start(event)
    assert still_waits(world, drain, key)
    world.kube.patch("Node", None, new.node, {"spec": {"taints": None}})
    assert ends_drained(world, drain)


def test_a_replacement_is_not_fit_until_it_offers_the_gpu_that_a_pod_asks_for(world):
    def install_the_driver(instance):
        world.kube.patch("Node", None, f"{instance.node}/status", {"status": {"allocatable": GPU, "capacity": GPU}})

    install_the_driver(instance := world.node())
    world.pod("app", instance, containers=[workloads.SERVER | {"resources": {"limits": GPU}}])
    event, new = world.replace(instance), world.fleet.launch(world.group)
    drain = world.start(event)
    assert still_waits(world, drain, "offers no nvidia.com/gpu")
    install_the_driver(new)
    assert ends_drained(world, drain)


def test_with_the_gate_the_replacement_must_be_admitted(full, monkeypatch):
    _, event = replaced(full)
    monkeypatch.setattr(full.fleet.groups[full.group], "taints", (STARTUP,))
    new = full.fleet.launch(full.group)
    drain = full.start(event)
    assert still_waits(full, drain, "not in service")
    assert full.handle(full.event(new))["outcome"] == "admitted"
    assert ends_drained(full, drain)


def test_a_replacement_that_is_late_pauses_the_group_until_it_comes(world):
    instance, event = replaced(world)
    assert states(world.handle(event, seconds=60)) == WAITING
    later(world, 2 * 3600)
    assert (world.evictions(), "No replacement is fit after 10m" in line(world).paused) == ([], True)
    world.fleet.launch(world.group)
    later(world, 60)
    world.wait(lambda: instance.state == "Terminated")


def test_with_no_replacement_wait_none_is_waited_for(world):
    world.configure(replacement_wait="0s")
    assert world.handle(replaced(world)[1])["outcome"] == "drained"


@pytest.mark.parametrize("came", ["first", "for another broken node too"])
def test_a_replacement_that_is_there_is_not_waited_for(world, came):
    world.pod("app", instance := world.node())
    if came == "first":
        world.fleet.launch(world.group, surge=True).launched -= 60
    else:
        world.node(ready_after=None)
    event = world.replace(instance)
    if came != "first":
        world.fleet.launch(world.group)
    assert world.handle(event)["outcome"] == "drained"


def test_a_node_that_is_not_ready_does_not_wait(world):
    instance, event = replaced(world)
    world.box.kubelets.go_silent(instance.node, since=time.time())
    world.start(event)
    assert world.wait(world.evictions) == [("app", 201)]


def test_a_group_that_cannot_be_described_does_not_open_the_line(world):
    instance, event = replaced(world)
    world.fleet.launch(world.group)
    world.fail("autoscaling:DescribeAutoScalingGroups", code="Unavailable")
    assert states(world.handle(event, 60)) == {"app": ("waiting", "rollout")}
    world.jump(3700)
    assert (world.handle(event, 60)["outcome"], world.evictions()) == ("in-progress", [])
    world.heal()
    world.jump(15)
    assert (world.handle(event)["outcome"], instance.killed) == ("drained", [])


@pytest.mark.parametrize(
    "action",
    ["autoscaling:DescribeScalingActivities", "autoscaling:DescribeInstanceRefreshes"],
)
def test_a_call_that_only_gives_a_hint_holds_no_node(world, monkeypatch, action):
    world.revoke(action, monkeypatch)
    _, event = replaced(world)
    world.fleet.launch(world.group)
    assert world.handle(event)["outcome"] == "drained"


def test_an_instance_that_gets_a_new_root_volume_does_not_wait_for_itself(world):
    world.pod("app", instance := world.node())
    assert world.start(world.terminate(instance, "AutoScalingGroup")).result(60)["outcome"] == "drained"
