"""No Deployment drops to zero ready replicas."""

import pytest

from node_drainer_sandbox.scenarios.observer import Observer
from world import states


@pytest.fixture
def world(full):
    """With no line, drains overlap as those of different groups do."""
    full.configure(keep_available=True, on_timeout="continue", guard_rollouts=False, recovery_timeout="0s")
    return full


def restarts(world):
    return world.requests("patch", "deployments")


def test_the_rights_exist_only_when_the_option_is_on(box, plain, complete):
    def resources(deployed):
        rules = box.kube.get("ClusterRole", None, deployed.settings["name"])["rules"]
        return {each for rule in rules for each in rule["resources"] if "patch" in rule["verbs"]}

    assert resources(complete) - resources(plain) == {"deployments"}
    assert list(box.fleet.groups["workers"].hooks) == [plain.settings["name"]]


def test_a_scale_in_that_leaves_the_pods_no_node_waits_for_no_spare(world):
    world.configure(guard_rollouts=True)
    instance = world.node()
    world.workload("Deployment", "web", 1)
    world.ready(1)
    assert (world.drain(instance)["outcome"], restarts(world)) == ("drained", [])


def test_the_last_ready_replica_stays_until_another_is_ready_elsewhere(world):
    instance = world.node()
    world.workload("Deployment", "web", 3, start=0.3)
    world.ready(3)
    observer = Observer(world.box, {"web": 1}, 3600)
    drain = world.start(world.terminate(instance))
    [last] = world.wait(lambda: len(pods := world.pods(instance)) == 1 and pods)
    assert "has a ready replica" in world.wait_blocked(last["metadata"]["name"])

    world.node()

    assert drain.result(10)["outcome"] == "drained"
    observer.close()
    assert (observer.violations(), restarts(world)) == ([], [])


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

    assert [each.result(10)["outcome"] for each in drains] == ["drained"] * 2
    observer.close()
    assert observer.violations() == []


@pytest.mark.parametrize("budget", [False, True])
def test_a_single_replica_is_restarted_once_across_invocations(world, budget):
    instance = world.node()
    world.workload("Deployment", "solo", 1, start=0.3)
    if budget:
        world.budget("solo", minAvailable=1)
    world.ready(1)
    observer = Observer(world.box, {"solo": 1}, 3600)
    assert [each["reason"] for each in world.handle({"command": "plan"})["problems"]] == ["no-room"]

    first = world.handle(world.terminate(instance), seconds=61)
    drain = world.resume()
    world.passes()
    world.node()

    assert list(states(first).values()) == [("waiting", "restarting")]
    assert drain.result(10)["outcome"] == "drained"
    observer.close()
    assert (observer.violations(), len(restarts(world)), world.evictions()) == ([], 1, [])


def test_a_restart_that_someone_undoes_is_not_made_again(world):
    instance = world.node()
    world.workload("Deployment", "solo", 1)
    world.ready(1)
    world.handle(world.terminate(instance), seconds=61)
    undone = {"metadata": {"annotations": {"node-drainer/restarted-for": None}}}
    world.kube.patch("Deployment", world.namespace, "solo", {"spec": {"template": undone}})

    [pod] = world.resume().result(10)["pods"]

    assert (pod["state"], pod["reason"], len(restarts(world))) == ("evicted", "no-spare", 1)
    assert "undone" in pod["message"]


@pytest.mark.parametrize(
    ("spec", "why"),
    [
        ({"strategy": {"type": "Recreate", "rollingUpdate": None}}, "Recreate"),
        ({"paused": True}, "paused"),
        ({"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}, "maxSurge is 0"),
        ({"strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}}}, "old pod go first"),
        ({}, "ReadWriteOnce"),
    ],
)
def test_a_single_replica_that_cannot_be_restarted_is_evicted_with_the_reason(world, spec, why):
    instance = world.node()
    claim = {"accessModes": ["ReadWriteMany" if spec else "ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}}
    volume = {"accessModes": claim["accessModes"], "capacity": {"storage": "1"}, "hostPath": {"path": "/data"}}
    world.kube.create({"kind": "PersistentVolume", "metadata": {"name": world.namespace}, "spec": volume})
    metadata = {"namespace": world.namespace, "name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    world.kube.create(
        {"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim | {"volumeName": world.namespace}}
    )
    world.workload("Deployment", "solo", 1, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    world.ready(1)
    world.kube.patch("Deployment", world.namespace, "solo", {"spec": spec})

    [pod] = world.drain(instance)["pods"]

    assert (pod["state"], pod["reason"], restarts(world)) == ("evicted", "no-spare", [])
    assert why in pod["message"]


@pytest.mark.parametrize("replicas", [1, 2])
def test_with_no_room_in_time_the_last_pod_is_evicted_as_usual(world, replicas):
    world.configure(drain_timeout="2m")
    instance = world.node()
    world.workload("Deployment", "web", replicas)
    world.ready(replicas)
    drain = world.start(world.terminate(instance))
    world.wait(lambda: len(world.pods()) - len(world.pods(instance)) == len(world.pods(instance)) == 1)
    world.passes()
    assert not drain.done()
    world.jump(85)

    result = drain.result(10)

    assert result["outcome"] == "drained"
    assert [each["reason"] for each in result["pods"] if "ready in time" in each["message"]] == ["no-spare"]
