"""New nodes are Ready but never pass a load balancer's checks, as when their launch template lacks a security group."""

import pytest
from rolling import later, prepare
from steps import BRIEFLY, EXCLUDE, LOCAL, published

from node_drainer.kube.cluster import ClusterError
from node_drainer_sandbox.cluster import workloads
from world import metrics

HOUR = 3600
CLUSTER = {"type": "LoadBalancer"}


@pytest.fixture
def world(world, monkeypatch):
    return prepare(world, monkeypatch)


def drain_the_last_healthy_target(world, spec=CLUSTER):
    """Returns its instance and its target group, once the drain waits for another target."""
    instance = world.node()
    if spec is LOCAL:
        world.workload("Deployment", "web", 2)
        world.ready(2)
    service = workloads.service(world.namespace, "web", **spec)
    group = world.box.balancers.add(service, "instance", registration_seconds=100 * HOUR)
    other = world.node()
    world.wait(lambda: other.id in group.targets)
    world.handle(world.terminate(instance), BRIEFLY)
    world.wait(lambda: "healthy target" in str(world.records()[0]) or not world.resume(BRIEFLY).result(60))
    return instance, group


def is_a_target(world, instance):
    return instance.state == "Terminating:Wait" and EXCLUDE not in world.node_of(instance)["metadata"]["labels"]


def test_an_empty_node_is_kept_past_drain_timeout_with_an_alarm_until_another_is_healthy(world, capsys):
    instance, group = drain_the_last_healthy_target(world)

    later(world, 2 * HOUR)

    assert is_a_target(world, instance)
    assert ("BlockedAtHalfTime", 1) in metrics(capsys)
    [event] = published(world, instance, "Drain Blocked")
    for part in (f"Service {world.namespace}/web", event["deadline"], f"node-drainer complete {instance.node}"):
        assert part in event["message"]
    assert "pod" not in event["message"]

    for target in group.targets.values():
        target.initial_until = 0
    world.wait(lambda: later(world, 200) or world.history())
    assert world.history()[0].outcome == "drained"


@pytest.mark.parametrize(("settings", "hours"), [({}, 47), ({"on_timeout": "force"}, 1)], ids=["wait", "force"])
def test_a_node_that_must_go_while_it_is_the_last_target_has_timed_out(world, capsys, settings, hours):
    world.configure(**settings)
    instance, _ = drain_the_last_healthy_target(world)
    later(world, hours * HOUR - 600)
    assert is_a_target(world, instance)

    later(world, 610)

    [record] = world.wait(world.history)
    assert (record.outcome, "healthy target" in record.message) == ("timed-out", True)
    assert {("BlockedAtHalfTime", 1), ("TimedOut", 1)} <= set(metrics(capsys))


@pytest.mark.parametrize(("spec", "failing"), [(CLUSTER, "ELB"), (LOCAL, "ELB"), (CLUSTER, "a list of nodes")])
def test_a_read_that_fails_does_not_let_the_last_target_go(world, spec, failing):
    instance, _ = drain_the_last_healthy_target(world, spec)
    later(world, 2 * HOUR)
    failed = []
    if failing == "ELB":
        failed = world.fail("elasticloadbalancing", code="Unavailable")
    else:
        each = world.runtime.cluster.each

        def fail(target, **query):
            if EXCLUDE in query.get("labelSelector", ""):
                failed.append(target)
                raise ClusterError("etcdserver: request timed out", 500)
            return each(target, **query)

        world.runtime.cluster.each = fail

    for _ in range(4):
        later(world, 300)

    assert (bool(failed), is_a_target(world, instance), world.records()[0].without) == (True, True, {})
    assert spec is CLUSTER or world.pods(instance)
