"""Node objects and instances that do not pair one to one."""

import pytest
from steps import fast_forward

from node_drainer.aws import ec2
from node_drainer.kube import nodes
from node_drainer_sandbox.cluster.kubelet import node_manifest, ready_condition
from node_drainer_sandbox.cluster.machine import NodeSpec
from world import states

HOUR = 3600


def register(world, name, instance_id=None, ready="True", addresses=None):
    """Make a Node as its kubelet would. Without an id, no cloud controller has filled in its providerID yet."""
    manifest = node_manifest(name, instance_id)
    if instance_id is None:
        del manifest["spec"]["providerID"]
    manifest["status"]["conditions"] = [ready_condition(ready)]
    manifest["status"]["addresses"] = [{"type": kind, "address": each} for kind, each in (addresses or {}).items()]
    world.kube.create(manifest)


def run_a_pod(world, instance):
    world.box.kubelets.power_on(instance.node, instance.id, 0, (), NodeSpec())
    world.pod("app", instance)


def touched(world):
    return {each["objectRef"]["name"] for each in world.requests("patch", "nodes")}


@pytest.mark.parametrize("stale", ["{dns_name}", "{id}", "a-stale"])
def test_of_two_nodes_with_the_instances_id_the_ready_one_is_drained(world, stale):
    world.pod("app", instance := world.node(node="z-live"))
    register(world, stale.format(**vars(instance)), instance.id, ready="Unknown")

    planned = world.handle({"command": "plan", "instance_id": instance.id})
    result = world.drain(instance)

    assert (result["outcome"], result["node"], instance.killed) == ("drained", "z-live", [])
    assert (planned["node"], touched(world)) == ("z-live", {"z-live"})


def test_the_plan_of_a_group_and_the_check_go_by_the_ready_node_too(world):
    world.pod("app", instance := world.node(node="a-live"))
    register(world, "z-stale", instance.id, ready="Unknown")

    [planned] = world.handle({"command": "plan", "group": world.group})["results"]
    world.handle({"command": "check"})

    assert (planned["node"], list(states(planned)), touched(world)) == ("a-live", ["app"], {"a-live"})


def test_a_rollout_that_asks_for_nodes_by_name_in_a_large_cluster_gets_the_ready_one(world, monkeypatch):
    monkeypatch.setattr(nodes, "SPARE_NODES", 0)
    monkeypatch.setattr(nodes, "NODES_PER_REQUEST", 0)
    instance = world.node(node="z-live")
    register(world, instance.dns_name, instance.id, ready="Unknown")

    found = nodes.of_machines(world.runtime.cluster, [ec2.machine(world.aws(), instance.id)], known={})

    assert found[instance.id].name == "z-live"


@pytest.mark.parametrize(
    ("name", "known_by", "ready", "launched"),
    [
        pytest.param("{id}", None, "False", HOUR, id="named for the id"),
        pytest.param(None, None, "True", HOUR, id="named for the address, and ready"),
        pytest.param(None, None, "False", -HOUR, id="named for the address, and made after the launch"),
        pytest.param("custom", "InternalIP", "True", -HOUR, id="with the address"),
    ],
)
def test_a_node_without_a_provider_id_is_drained_if_it_is_the_instances(world, name, known_by, ready, launched):
    instance = world.node(node=name, joins=False)
    instance.launched = world.clock.now() + launched
    register(world, instance.node, ready=ready, addresses={known_by: instance.address} if known_by else None)
    run_a_pod(world, instance)

    result = fast_forward(world, world.start(world.terminate(instance)))

    assert (result["outcome"], result["node"], instance.killed) == ("drained", instance.node, [])
    assert states(result) == {"app": ("evicted", "no-owner")}


@pytest.mark.parametrize("whose", ["an earlier instance's", "a stranger's", "another instance's"])
def test_a_node_that_only_looks_like_the_instances_is_left_alone(world, whose):
    instance = world.node(joins=False)
    if whose == "an earlier instance's":
        instance.launched = world.clock.now() + HOUR
        register(world, instance.dns_name, ready="Unknown")
    elif whose == "a stranger's":
        register(world, "on-premises", addresses={"InternalIP": "192.0.2.1"})
    else:
        register(world, instance.id, "i-0000000000000000f", addresses={"InternalIP": instance.address})
    world.clock.skips_waits = True

    assert (world.drain(instance)["outcome"], world.writes()) == ("node-not-found", [])


def test_a_node_with_the_instances_id_comes_before_one_that_only_has_its_name(world):
    world.pod("app", instance := world.node(node="z-live"))
    register(world, instance.dns_name)

    assert (world.drain(instance)["node"], instance.killed, touched(world)) == ("z-live", [], {"z-live"})


def test_a_drain_goes_on_when_the_provider_id_is_filled_in(world):
    instance = world.node(joins=False)
    register(world, instance.node)
    run_a_pod(world, instance)
    world.stuck(instance)
    drain = world.start(world.terminate(instance))
    world.wait_blocked("stuck")

    world.kube.patch("Node", None, instance.node, {"spec": {"providerID": f"aws:///us-east-1a/{instance.id}"}})
    world.unstick()

    assert (drain.result(60)["outcome"], instance.killed) == ("drained", [])


def test_a_manual_drain_of_a_node_without_a_provider_id_can_be_undone(world):
    instance = world.node(joins=False)
    register(world, instance.node)
    run_a_pod(world, instance)

    assert world.handle({"command": "drain", "instance_id": instance.id})["outcome"] == "drained"
    assert world.handle({"command": "uncordon", "instance_id": instance.id})["outcome"] == "uncordoned"
    assert (world.pods(), world.taints(instance)) == ([], set())
