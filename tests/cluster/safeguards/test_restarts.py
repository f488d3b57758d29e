"""A single replica is restarted where that is wanted, and a restart that cannot succeed is never left behind."""

from contextlib import closing

import pytest
from steps import BRIEFLY, command

from node_drainer.model.deployment import KEEP_AVAILABLE
from node_drainer.model.pod import RESTARTED
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kube import Follower
from node_drainer_sandbox.cluster.kubelet import READY
from node_drainer_sandbox.cluster.machine import ZONES
from node_drainer_sandbox.scenarios.observer import Observer
from world import states


@pytest.fixture
def world(world):
    """With no line and no wait for recovery, a drain starts and ends although its pod has no room."""
    world.configure(keep_available=True, guard_rollouts=False, recovery_timeout="0s")
    return world


def restarts(world):
    return [each for each in world.requests("patch", "deployments") if each["responseStatus"]["code"] == 200]


def elsewhere(world):
    """A node that takes no pod yet."""
    other = world.node()
    world.kube.patch("Node", None, other.node, {"spec": {"taints": [{"key": "full", "effect": "NoSchedule"}]}})
    return other


def open_up(world, other):
    world.kube.patch("Node", None, other.node, {"spec": {"taints": []}})


def solo(world, **options):
    """The node of a single replica, beside one that has room."""
    instance = world.node()
    world.workload("Deployment", "solo", 1, **options)
    world.ready(1)
    world.node()
    world.wait(lambda: deployment(world)["status"].get("availableReplicas"))
    return instance


def deployment(world):
    return world.kube.get("Deployment", world.namespace, "solo")


def change(world, patch):
    world.kube.patch("Deployment", world.namespace, "solo", patch)


@pytest.mark.parametrize(
    ("setting", "budget", "wish", "restarted"),
    [
        ("auto", False, None, False),
        ("auto", True, None, True),
        ("auto", False, "true", True),
        (True, False, "false", False),
        (False, False, "true", False),
    ],
)
def test_who_is_restarted(world, setting, budget, wish, restarted):
    world.configure(keep_available=setting)
    instance = solo(world)
    change(world, {"metadata": {"annotations": {KEEP_AVAILABLE: wish}}})
    if budget:
        world.budget("solo", minAvailable=1)
    world.wait(lambda: (now := deployment(world))["status"]["observedGeneration"] == now["metadata"]["generation"])
    assert world.drain(instance)["outcome"] == "drained"
    assert (len(restarts(world)), len(world.evictions())) == (restarted, not restarted)


def test_a_scale_in_that_leaves_the_pods_no_node_waits_for_no_spare(world):
    world.configure(guard_rollouts=True)
    instance = world.node()
    world.workload("Deployment", "web", 1)
    world.ready(1)
    assert (world.drain(instance)["outcome"], restarts(world)) == ("drained", [])


@pytest.mark.parametrize("budget", [False, True])
def test_a_single_replica_is_restarted_once_across_invocations(world, budget):
    instance, other = world.node(), elsewhere(world)
    world.workload("Deployment", "solo", 1, start=0.3)
    if budget:
        world.budget("solo", minAvailable=1)
    world.ready(1)
    observer = Observer(world.box, {"solo": 1}, 3600)
    assert [each["reason"] for each in world.handle({"command": "plan"})["problems"]] == ["no-room"]

    first = world.handle(world.terminate(instance), seconds=61)
    drain = world.resume()
    world.passes()
    open_up(world, other)

    assert list(states(first).values()) == [("waiting", "restarting")]
    assert drain.result(60)["outcome"] == "drained"
    observer.close()
    assert (observer.violations(), len(restarts(world)), world.evictions()) == ([], 1, [])


def test_a_restart_that_someone_undoes_is_not_made_again(world):
    instance, _ = world.node(), elsewhere(world)
    world.workload("Deployment", "solo", 1)
    world.ready(1)
    world.handle(world.terminate(instance), seconds=61)
    undone = {"metadata": {"annotations": {"node-drainer/restarted-for": None}}}
    world.kube.patch("Deployment", world.namespace, "solo", {"spec": {"template": undone}})

    [pod] = world.resume().result(60)["pods"]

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


def test_a_deployment_that_is_stuck_on_a_bad_release_is_not_restarted(world):
    instance = solo(world)
    change(world, {"spec": {"template": {"metadata": {"annotations": {READY: "false"}}}}})
    world.wait(lambda: deployment(world)["status"].get("replicas") == 2 and "ContainersNotReady" in str(world.pods()))

    result = world.drain(instance)

    assert (restarts(world), "middle of a rollout" in str(result["pods"])) == ([], True)
    assert deployment(world)["metadata"]["annotations"]["deployment.kubernetes.io/revision"] == "2"


def test_a_deployment_that_a_controller_owns_is_not_restarted(world):
    instance = solo(world)
    owner = world.kube.create({"kind": "ConfigMap", "metadata": {"namespace": world.namespace, "name": "operator"}})
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "operator", "controller": True}
    change(world, {"metadata": {"ownerReferences": [reference | {"uid": owner["metadata"]["uid"]}]}})
    [pod] = world.drain(instance)["pods"]
    assert (restarts(world), pod["reason"], "ConfigMap operator owns it" in pod["message"]) == ([], "no-spare", True)


def limit(world, **hard):
    metadata = {"namespace": world.namespace, "name": "team"}
    world.kube.create({"kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}})
    world.wait(lambda: world.kube.get("ResourceQuota", world.namespace, "team").get("status", {}).get("used"))


@pytest.mark.parametrize(("obstacle", "named"), [("quota", "quota team has no pods left"), ("alone", "no other node")])
def test_no_restart_is_made_if_no_spare_can_come_and_the_plan_names_the_obstacle(world, obstacle, named):
    instance = solo(world)
    if obstacle == "quota":
        limit(world, pods="1")
    else:
        [other] = [each for each in world.fleet.members(world.group) if each is not instance]
        world.kube.patch("Node", None, other.node, {"spec": {"unschedulable": True}})
    assert named in str(world.handle(command("plan", instance))["problems"])
    [pod] = world.drain(instance)["pods"]
    assert (restarts(world), pod["reason"], named in pod["message"]) == ([], "no-spare", True)


@pytest.mark.parametrize(("obstacle", "named"), [("quota", "exceeded quota"), ("anti-affinity", "anti-affinity")])
def test_a_restart_whose_pod_cannot_be_made_or_placed_is_taken_back(world, obstacle, named):
    if obstacle == "quota":
        instance = solo(world, containers=[workloads.SERVER | {"resources": {"limits": {"cpu": "1"}}}])
        limit(world, **{"limits.cpu": "1"})
    else:
        apart = {"labelSelector": {"matchLabels": {"app": "solo"}}, "topologyKey": "topology.kubernetes.io/zone"}
        instance = solo(
            world, affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
        )
    drain = world.start(world.terminate(instance))
    if obstacle != "quota":
        world.wait(lambda: named in str([each.pods for each in world.records()]) or world.jump(1))
        world.jump(300)

    [pod] = drain.result(60)["pods"]

    assert (pod["state"], pod["reason"], named in pod["message"]) == ("evicted", "no-spare", True)
    assert RESTARTED not in str(deployment(world)["spec"])
    world.ready(1)


def test_a_pod_that_is_ready_only_without_the_old_one_does_not_blame_the_image(world):
    world.configure(recovery_timeout="5m", guard_rollouts=True)
    instance = world.node()
    world.workload("Deployment", "solo", 1)
    world.ready(1)
    world.fleet.launch(world.group, surge=True, image="v2")
    report = world.box.kubelets._report

    def without_the_lease(host, pod, status):
        report(host, pod, status | {"conditions": [{"type": "Ready", "status": "False"}]})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(world.box.kubelets, "_report", without_the_lease)
        world.handle(world.replace(instance), BRIEFLY + 1)
        for _ in range(2):
            world.jump(400)
            world.resume(BRIEFLY).result(60)
    [event] = [each["detail"] for each in world.box.bus.events if each["detail-type"] == "Rollout Stopped"][-1:]
    assert ("old ones still serve" in event["message"], KEEP_AVAILABLE in event["message"]) == (True, True)
    assert "v2" not in event["message"]

    change(world, {"metadata": {"annotations": {KEEP_AVAILABLE: "false"}}})
    world.resume(BRIEFLY + 2).result(60)
    assert RESTARTED not in str(deployment(world)["spec"])


def test_a_generic_ephemeral_volume_is_no_obstacle(world):
    def provision(pod, deleted):
        """As the ephemeral volume controller and a driver would."""
        metadata = pod["metadata"]
        volume, claim = workloads.zonal_volume(world.namespace, f"{metadata['name']}-scratch", ZONES[0])
        owner = {
            "apiVersion": "v1",
            "kind": "Pod",
            "name": metadata["name"],
            "uid": metadata["uid"],
            "controller": True,
        }
        claim["metadata"]["ownerReferences"] = [owner]
        if not (deleted or world.kube.get("PersistentVolume", None, volume["metadata"]["name"])):
            list(map(world.kube.create, (volume, claim)))

    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": workloads.CLAIM}}}
    with closing(Follower(world.kube, "Pod", provision, fieldSelector=f"metadata.namespace={world.namespace}")):
        instance = solo(world, volumes=[scratch])
        assert (world.drain(instance)["outcome"], len(restarts(world)), world.evictions()) == ("drained", 1, [])
