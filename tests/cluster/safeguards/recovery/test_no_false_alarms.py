"""The wait for recovery raises no false alarm."""

import json

import pytest
from recovering import (
    LARGE,
    held_empty,
    one_node_with,
    shown,
)

from node_drainer.kube.cluster import ClusterError
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kubelet import READY, ready_condition
from world import metrics


def test_a_pod_that_is_as_slow_as_its_probe_allows_is_waited_for(world):
    probe = {"tcpSocket": {"port": 80}, "periodSeconds": 10, "failureThreshold": 60}
    instance = world.node()
    world.workload(
        "Deployment", "web", 1, annotations={READY: "false"}, containers=[workloads.SERVER | {"startupProbe": probe}]
    )

    def make_ready(on):
        [pod] = world.wait(lambda: [each for each in world.pods(on) if each["status"]["phase"] == "Running"])
        world.set_status(pod["metadata"]["name"], conditions=[ready_condition("True")])

    make_ready(instance)
    other = world.node()
    drain = held_empty(world, instance)
    world.jump(290)
    world.passes()
    world.jump(190)
    assert drain.result(60)["outcome"] == "in-progress"
    make_ready(other)
    assert world.resume().result(60)["recovered"] is True


def test_a_node_that_a_required_spread_counts_goes_before_its_workload_is_judged(world):
    instance, _ = world.node(), world.node()
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    world.workload("Deployment", "web", 2, topologySpreadConstraints=[spread])
    world.ready(2)
    assert world.drain(instance)["recovered"] is None

    def is_back():
        # The scheduler may try the pod again just before it forgets the node, and then not for five minutes.
        pods = world.pods()
        for pod in pods:
            if any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ())):
                world.kube.delete("Pod", world.namespace, pod["metadata"]["name"])
        return [pod["status"]["phase"] for pod in pods] == ["Running", "Running"]

    world.wait(is_back, "the pod to find a node")


@pytest.mark.parametrize("case", ["a placeholder", "a selector", "an affinity", "nodeName"])
def test_a_pod_that_is_not_meant_to_run_elsewhere_is_not_followed(world, case):
    instance = world.node()
    by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [instance.node]}]}
    spec = {
        "a placeholder": {"priorityClassName": world.namespace},
        "a selector": {"nodeSelector": {"kubernetes.io/hostname": instance.node}},
        "an affinity": {
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [by_name]}}
            }
        },
        "nodeName": {"nodeName": instance.node},
    }
    low = {"metadata": {"name": world.namespace}, "value": -10}
    world.kube.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", low)
    world.workload("Deployment", "web", 1, **spec[case])
    world.ready(1)
    assert world.drain(instance)["recovered"] is True


def test_an_agent_of_another_controller_is_left_as_a_daemon_sets_pod_is(world):
    instance = one_node_with(world, annotations={"cluster-autoscaler.kubernetes.io/daemonset-pod": "true"})
    result = world.drain(instance)
    assert ([each["reason"] for each in result["pods"]], result["recovered"]) == (["daemon-set"], True)


def test_what_is_not_meant_to_come_back_is_not_waited_for(world):
    instance = world.node()
    world.pod("bare", instance)
    world.workload("DaemonSet", "agent")
    job = {"template": workloads.template("job", restartPolicy="Never")}
    world.kube.create({"kind": "Job", "metadata": {"namespace": world.namespace, "name": "job"}, "spec": job})
    world.ready(3)
    assert world.start(world.terminate(instance)).result(60)["recovered"] is True
    world.kube.delete("Job", world.namespace, "job", propagationPolicy="Background")


def test_a_workload_that_was_not_ready_is_not_waited_for(world):
    instance = world.node()
    world.workload("Deployment", "web", 1, annotations={READY: "false"})
    world.wait(lambda: world.pods(instance))
    assert world.start(world.terminate(instance)).result(60)["recovered"] is True


def test_a_workload_that_was_short_of_ready_pods_need_only_get_back_to_that(world):
    world.configure(keep_available=False)
    instance = world.node()
    world.workload("Deployment", "web", 2, annotations={READY: "false"})

    def make_one_ready(on):
        running = world.wait(lambda: [each for each in world.pods(on) if each["status"]["phase"] == "Running"])
        world.set_status(running[0]["metadata"]["name"], conditions=[ready_condition("True")])

    make_one_ready(instance)
    other = world.node()
    drain = held_empty(world, instance)
    make_one_ready(other)
    assert drain.result(60)["recovered"] is True


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize("change", ["scaled to zero", "deleted"])
def test_a_workload_that_is_no_longer_wanted_is_not_waited_for(world, kind, change):
    drain = held_empty(world, one_node_with(world, kind))
    if change == "deleted":
        world.kube.delete(kind, world.namespace, "web")
    else:
        world.kube.patch(kind, world.namespace, "web", {"spec": {"replicas": 0}})
    world.wait(lambda: not world.pods())
    world.jump(6)
    assert drain.result(60)["recovered"] is True


def test_a_workload_that_is_scaled_up_beyond_the_room_raises_no_alarm(world):
    instance = one_node_with(world, **LARGE)
    drain = held_empty(world, instance)
    world.kube.patch("Deployment", world.namespace, "web", {"spec": {"replicas": 3}})
    world.node()
    assert drain.result(60)["recovered"] is True


@pytest.mark.parametrize("new_version_works", ["true", "false"])
def test_a_workload_that_is_updated_meanwhile_raises_no_alarm(world, new_version_works):
    drain = held_empty(world, one_node_with(world))
    update = {"metadata": {"annotations": {READY: new_version_works}}}
    world.kube.patch("Deployment", world.namespace, "web", {"spec": {"template": update}})
    world.node()
    world.ready(1)
    world.jump(6)
    assert drain.result(60)["recovered"] is True


def test_replicas_on_another_draining_node_are_not_ours_to_wait_for(world):
    world.configure(keep_available=False)
    other = one_node_with(world)
    world.kube.patch("Node", None, other.node, {"spec": {"unschedulable": True}})
    instance = world.node()
    world.kube.patch("Deployment", world.namespace, "web", {"spec": {"replicas": 2}})
    world.ready(2)
    mark = {"labels": {"node-drainer/marked": "true"}}
    world.kube.patch("Node", None, other.node, {"metadata": mark})
    world.node()
    assert world.drain(instance)["recovered"] is True


def test_with_the_rules_of_the_first_release_a_drain_still_recovers(world):
    rules = world.kube.get("ClusterRole", None, world.name)["rules"]
    old = [rule for rule in rules if rule["resources"] not in (["replicasets"], ["statefulsets"], ["deployments"])]
    world.kube.patch("ClusterRole", None, world.name, {"rules": old})
    try:
        instance = one_node_with(world)
        world.node()
        assert world.drain(instance)["recovered"] is True
    finally:
        world.kube.patch("ClusterRole", None, world.name, {"rules": rules})


def test_the_command_line_says_plainly_what_did_not_come_back(world, cli, monkeypatch):
    world.redeploy(monkeypatch, recovery_timeout="2s")
    # A probe would give the new pod half a minute to start.
    instance = one_node_with(world, containers=[{"name": "main", "image": "example"}])
    code, out, _ = cli("drain", instance.node)
    assert (code, "not-recovered" in out) == (1, True)
    assert f"Deployment {world.namespace}/web: 1 pod did not come back" in out
    assert "node-drainer uncordon" in out
    assert "nodes are available" in cli("history")[1]
    assert json.loads(cli("history", "-o", "json")[1])["results"][0]["recovered"] is False


def test_a_workload_that_could_not_be_counted_is_not_called_recovered(world):
    world.node()
    instance = world.node()
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    world.workload("Deployment", "web", 2, topologySpreadConstraints=[spread], **LARGE)
    world.ready(2)
    failures = [ClusterError("etcd is slow", 504)]

    @world.before_request
    def fail_the_count(method, target):
        if target.endswith(f"{world.namespace}/pods") and failures:
            raise failures.pop()

    assert (world.drain(instance)["recovered"], failures) == (None, [])


def test_a_replacement_that_is_only_starting_when_the_wait_is_cut_short_raises_no_alarm(world, capsys):
    instance = one_node_with(world)
    world.kube.patch("Deployment", world.namespace, "web", {"spec": {"paused": True}})
    [replicas] = world.kube.items("ReplicaSet", world.namespace)
    slow = {"template": {"metadata": {"annotations": {"sandbox/start-seconds": "600"}}}}
    world.kube.patch("ReplicaSet", world.namespace, replicas["metadata"]["name"], {"spec": slow})
    world.node()
    held_empty(world, instance)
    shown(world, "to come back")

    result = world.handle({"command": "complete", "node": instance.node})

    assert (result["outcome"], result["recovered"], result["workloads"]) == ("released", None, [])
    assert "NotRecovered" not in dict(metrics(capsys))
