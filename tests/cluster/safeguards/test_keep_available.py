"""No workload that has several replicas drops to zero ready ones."""

import random

import pytest

from node_drainer_sandbox.cluster.kubelet import ready_condition
from node_drainer_sandbox.scenarios.observer import Observer
from world import states


@pytest.fixture
def world(world):
    """With no line, drains overlap as those of different groups do."""
    world.configure(guard_rollouts=False, recovery_timeout="0s")
    return world


def test_the_last_ready_replica_stays_until_another_is_ready_elsewhere(world):
    instance = world.node()
    world.workload("Deployment", "web", 3, start=0.3)
    world.ready(3)
    observer = Observer(world.box, {"web": 1}, 3600)
    drain = world.start(world.terminate(instance))
    [last] = world.wait(lambda: len(pods := world.pods(instance)) == 1 and pods)
    assert "has a ready replica" in world.wait_blocked(last["metadata"]["name"])

    world.node()

    assert drain.result(60)["outcome"] == "drained"
    observer.close()
    assert (observer.violations(), world.requests("patch", "deployments")) == ([], [])


@pytest.mark.parametrize("attempt", range(3))
def test_two_nodes_that_drain_at_once_do_not_count_on_each_other(world, attempt):
    instances = [world.node(), world.node()]
    apart = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    world.workload("Deployment", "web", 2, start=0.3, affinity=affinity)
    world.ready(2)
    observer = Observer(world.box, {"web": 1}, 3600)

    drains = [world.start(event) for event in [world.terminate(each) for each in instances]]
    for instance in instances:
        world.wait(lambda: instance.state == "Terminated" or world.taints(instance))  # noqa: B023
    world.node(), world.node()

    assert [each.result(60)["outcome"] for each in drains] == ["drained"] * 2
    observer.close()
    assert observer.violations() == []


@pytest.mark.parametrize("seed", range(4))
def test_no_mix_of_replicas_start_times_slow_webhooks_and_overlapping_drains_reaches_zero(world, webhook, seed):
    chance, apps = random.Random(seed), [f"app-{number}" for number in range(8)]
    old, replicas = [world.node() for _ in range(3)], {name: chance.randint(2, 4) for name in apps}
    for name in apps:
        kind = chance.choice(["Deployment", "Deployment", "StatefulSet"])
        world.workload(kind, name, replicas[name], start=chance.choice([0, 0.2, 0.6]))
    world.ready(sum(replicas.values()))
    observer = Observer(world.box, dict.fromkeys(apps, 1), 3600)
    webhook.code, webhook.seconds = 0, chance.choice([0, 0.3, 0.7])

    drains = []
    for instance in old:  # Pods land on the nodes that are drained next, and are still starting there.
        drains.append(world.start(world.terminate(instance)))
        asked = len(webhook.asked) + chance.randint(0, 4)
        world.wait(lambda: len(webhook.asked) >= asked or drains[-1].done() or len(drains) == 3)  # noqa: B023
    world.node()

    assert [each.result(60)["outcome"] for each in drains] == ["drained"] * 3
    observer.close()
    assert (observer.violations(), min(observer.fewest.values())) == ([], 1)


def two_replicas(world, kind="Deployment", **options):
    """A node for each."""
    apart = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    instances = world.node(), world.node()
    world.workload(kind, "web", 2, affinity=affinity, **options)
    world.ready(2)
    return [(each, world.pods(each)[0]["metadata"]["name"]) for each in instances]


def test_the_eviction_of_an_unready_pod_does_not_land_once_it_has_turned_ready(world):
    (first, unready), (second, other) = two_replicas(world)
    world.set_status(unready, conditions=[ready_condition("False")])
    turned = []

    def meanwhile(method, target):
        if target.endswith(f"{unready}/eviction") and not turned:
            turned.append(world.set_status(unready, conditions=[ready_condition("True")]))
            world.kube.patch("Node", None, second.node, {"spec": {"unschedulable": True}})
            world.kube.delete("Pod", world.namespace, other)

    world.before_request(meanwhile)
    world.start(world.terminate(first))

    assert "has a ready replica" in world.wait_blocked(unready)
    assert (world.evictions(), world.terminating(unready), second.state) == ([(unready, 409)], False, "InService")


def test_a_leader_does_not_wait_for_a_standby_that_is_never_ready_beside_it(world):
    (leader, name), (_, standby) = two_replicas(world)
    world.set_status(standby, conditions=[ready_condition("False", world.clock.now() - 3600)])
    world.jump(5)
    assert states(world.drain(leader)) == {name: ("evicted", "no-spare")}


def test_the_members_of_a_stateful_set_with_no_budget_move_one_at_a_time(world):
    shared = world.node()
    world.workload("StatefulSet", "web", 2, {"podManagementPolicy": "Parallel"}, start=0.4)
    world.ready(2)
    world.kube.patch("Node", None, shared.node, {"spec": {"unschedulable": True}})
    world.node()
    world.kube.patch("StatefulSet", world.namespace, "web", {"spec": {"replicas": 3}})
    world.ready(3)
    observer = Observer(world.box, {"web": 2}, 3600)
    assert world.drain(shared)["outcome"] == "drained"
    observer.close()
    assert (observer.violations(), observer.fewest) == ([], {"web": 2})


def test_the_annotation_exempts_a_workload(world):
    instance = world.node()
    world.workload("Deployment", "web", 2)
    world.kube.patch(
        "Deployment", world.namespace, "web", {"metadata": {"annotations": {"node-drainer/keep-available": "False"}}}
    )
    world.ready(2)
    assert list(states(world.drain(instance)).values()) == [("evicted", "evictable")] * 2


def test_the_last_replica_of_a_controller_that_we_cannot_restart_is_named(world):
    world.configure(keep_available=True)
    instance = world.node()
    world.workload("ReplicaSet", "plain", 1)
    world.workload("StatefulSet", "db", 1)
    world.ready(2)
    assert list(states(world.drain(instance)).values()) == [("evicted", "no-spare")] * 2


def test_with_no_room_in_time_the_last_pod_is_evicted_as_usual(world):
    world.configure(drain_timeout="2m")
    instance = world.node()
    world.workload("Deployment", "web", 2)
    world.ready(2)
    drain = world.start(world.terminate(instance))
    world.wait(lambda: len(world.pods()) - len(world.pods(instance)) == len(world.pods(instance)) == 1)
    world.passes()
    assert not drain.done()
    world.jump(85)

    result = drain.result(60)

    assert result["outcome"] == "drained"
    assert [each["reason"] for each in result["pods"] if "ready in time" in each["message"]] == ["no-spare"]
