"""A drain says whether what it moved came back, and raises no false alarm."""

import json
import time

import pytest

from node_drainer.kube.cluster import ClusterError
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kubelet import CRASHES_AFTER, CRASHES_ON_IMAGE, READY, ready_condition, timestamp
from node_drainer_sandbox.cluster.pod_status import crashed, running
from world import metrics

EVERY_TAINT = [{"operator": "Exists"}]
LARGE = {"containers": [workloads.container("60")]}
NO_PROBE = {"containers": [{"name": "main", "image": "example"}]}


@pytest.fixture
def world(world):
    """With no line, a drain neither waits for a replacement nor leaves its report to the group."""
    world.configure(guard_rollouts=False)
    return world


@pytest.fixture
def full(full):
    full.configure(guard_rollouts=False)
    return full


def one_node_with(world, kind="Deployment", replicas=1, **options):
    instance = world.node()
    world.workload(kind, "web", replicas, **options)
    world.ready(replicas)
    return instance


def held_empty(world, instance, event=None):
    """Start the drain, and return it once the node is empty and still held."""
    drain = world.start(event or world.terminate(instance))
    world.wait(lambda: not world.pods(instance))
    world.passes()
    assert not drain.done()
    return drain


def shown(world, words):
    return world.wait(lambda: any(words in record.message for record in world.records()) or world.jump(0.5), words)


def at_the_timeout(world, drain):
    world.jump(301)
    return drain.result(10)


def outcomes_published(world, instance):
    details = [each["detail"] for each in world.box.bus.events if each["source"] == "node-drainer"]
    return [each["outcome"] for each in details if each["instance_id"] == instance.id]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_the_empty_node_is_held_until_its_workload_is_ready_elsewhere(world, capsys, kind):
    world.configure(keep_available=False)
    instance = one_node_with(world, kind, 2)
    drain = held_empty(world, instance)
    shown(world, f"{kind} {world.namespace}/web to come back")

    world.node()

    result = drain.result(20)
    assert (result["outcome"], result["recovered"], result["workloads"]) == ("drained", True, [])
    assert outcomes_published(world, instance) == ["drained"]
    assert "NotRecovered" not in dict(metrics(capsys))
    assert all(
        f"/{world.namespace}/" in each["requestURI"] or "spec.nodeName" in each["requestURI"]
        for each in world.requests("list", "pods")
    )


def test_a_replacement_with_no_room_is_reported_in_the_schedulers_words(world, capsys):
    instance = one_node_with(world, **LARGE)
    world.pod("filler", world.node(), **LARGE)
    drain = held_empty(world, instance)
    shown(world, "Insufficient cpu")

    result = at_the_timeout(world, drain)

    [workload] = result["workloads"]
    assert (result["outcome"], result["recovered"], instance.state) == ("drained", False, "Terminated")
    assert (workload["kind"], workload["name"], workload["ready"], workload["wanted"]) == ("Deployment", "web", 0, 1)
    assert "Insufficient cpu" in workload["pods"][0]["trouble"]
    assert f"Did not come back: Deployment {world.namespace}/web" in result["message"]
    assert outcomes_published(world, instance) == ["drained", "not-recovered"]
    assert ("NotRecovered", 1) in metrics(capsys)
    assert world.history()[0].workloads == [workload]


def test_a_replacement_that_crash_loops_is_reported_in_the_containers_words(world):
    instance = one_node_with(world, annotations={"sandbox/crashes-on-image": "bad"})
    world.node(image="bad")
    drain = held_empty(world, instance)
    shown(world, "CrashLoopBackOff")
    assert at_the_timeout(world, drain)["recovered"] is False


@pytest.mark.parametrize("case", ["evicted", "beside a sidecar with a probe", "restarted by keep_available"])
def test_a_replacement_with_no_probe_that_is_ready_and_then_crashes_has_not_come_back(full, case):
    world, sidecars = full, [workloads.SERVER | {"name": "proxy"}] if "sidecar" in case else []
    world.configure(keep_available="keep_available" in case)
    fragile = {CRASHES_ON_IMAGE: "bad", CRASHES_AFTER: "2"}
    instance = one_node_with(world, annotations=fragile, containers=NO_PROBE["containers"] + sidecars)
    world.node(image="bad")
    drain = world.start(world.terminate(instance))
    world.wait(lambda: "CrashLoopBackOff" in str(world.pods()), "a crash")
    world.passes()
    assert not drain.done()
    assert at_the_timeout(world, drain)["recovered"] is False


def test_a_replacement_with_no_probe_is_back_once_it_has_stayed_ready_for_a_while(world):
    instance = one_node_with(world, **NO_PROBE)
    world.node()
    drain = held_empty(world, instance)
    shown(world, "to stay ready")
    world.jump(15)
    assert drain.result(10)["recovered"] is True


def test_pods_that_come_once_the_workload_is_back_need_not_stay_ready(world):
    instance = one_node_with(world, **NO_PROBE)
    world.node()
    drain = held_empty(world, instance)
    shown(world, "to stay ready")
    [replacement] = world.pods()
    world.wait(lambda: timestamp(time.time()) > replacement["metadata"]["creationTimestamp"])
    world.kube.patch("Deployment", world.namespace, "web", {"spec": {"replicas": 2}})
    world.ready(2)
    [later] = [each for each in world.pods() if each["metadata"]["name"] != replacement["metadata"]["name"]]
    world.set_status(later["metadata"]["name"], **running(later, timestamp(time.time() + 300), True))
    world.passes()
    world.jump(15)
    assert drain.result(10)["recovered"] is True


def test_a_replacement_that_is_between_two_crashes_when_the_wait_ends_has_not_come_back(world):
    instance = one_node_with(world, **NO_PROBE)
    world.node()
    drain = held_empty(world, instance)
    shown(world, "to stay ready")
    [pod] = world.pods()
    world.set_status(pod["metadata"]["name"], **crashed(pod, timestamp(time.time()), restarts=5))
    world.passes()
    world.set_status(pod["metadata"]["name"], **running(pod, timestamp(time.time() + 300), True, restarts=6))
    world.passes()
    result = at_the_timeout(world, drain)
    assert (result["recovered"], "restarted 6 times" in result["workloads"][0]["message"]) == (False, True)


def test_a_pod_that_was_between_two_crashes_when_it_was_evicted_is_not_waited_for(world):
    instance = one_node_with(world)
    [pod] = world.pods()
    world.set_status(pod["metadata"]["name"], **running(pod, timestamp(time.time() + 60), True, restarts=400))
    result = world.start(world.terminate(instance)).result(10)
    assert (result["outcome"], result["workloads"]) == ("drained", [])


@pytest.mark.parametrize("seconds", [300, 120], ids=["at recovery_timeout", "at an earlier deadline"])
def test_a_replacement_that_a_quota_refuses_is_reported(world, seconds):
    world.configure(drain_timeout="1h" if seconds == 300 else "2m")
    instance = one_node_with(world)
    world.node()
    world.kube.create(
        {
            "kind": "ResourceQuota",
            "metadata": {"namespace": world.namespace, "name": "q"},
            "spec": {"hard": {"pods": "0"}},
        }
    )
    # The sandbox runs no controller that would work the quota's status out.
    world.kube.patch(
        "ResourceQuota", world.namespace, "q/status", {"status": {"hard": {"pods": "0"}, "used": {"pods": "1"}}}
    )
    drain = held_empty(world, instance)
    shown(world, "exceeded quota")
    world.jump(seconds)
    assert drain.result(10)["recovered"] is False


def test_what_keep_available_gives_up_on_is_reported(full):
    full.configure(keep_available=True, drain_timeout="2m")
    instance = one_node_with(full)
    full.node(ready_after=None)
    drain = full.start(full.terminate(instance))
    full.wait(lambda: len(full.pods()) == 2)
    full.jump(85)
    full.wait(lambda: not full.pods(instance))
    full.passes()
    full.jump(35)
    result = drain.result(10)
    assert (result["outcome"], result["recovered"]) == ("drained", False)


def test_a_restart_by_keep_available_is_a_recovery(full):
    full.configure(keep_available=True)
    instance = one_node_with(full)
    full.node()
    assert full.drain(instance)["recovered"] is True


def test_a_pod_on_a_node_that_is_leaving_is_no_recovery(world):
    world.configure(keep_available=False)
    instances = [world.node(), world.node()]
    apart = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    world.workload("Deployment", "web", 2, tolerations=EVERY_TAINT, affinity=affinity, start=0.3, stop=0.5)
    world.ready(2)
    originals = [each["metadata"]["name"] for each in world.pods()]
    drains = [world.start(event) for event in [world.terminate(each) for each in instances]]
    world.wait(lambda: not any(map(world.get, originals)))
    world.wait(lambda: all(each.done() for each in drains) or world.jump(1))
    assert True not in [each.result()["recovered"] for each in drains]


def test_a_pod_that_tolerates_every_hard_taint_still_prefers_another_node(world):
    instance = one_node_with(world, tolerations=[{"operator": "Exists", "effect": "NoSchedule"}])
    world.pod("filler", other := world.node(), **LARGE)
    assert (world.drain(instance)["recovered"], len(world.pods(other))) == (True, 2)


@pytest.mark.parametrize("replaced", [True, None])
def test_a_workload_of_any_controller_is_followed_and_is_unknown_if_no_replacement_shows(world, replaced):
    owner = world.kube.create({"kind": "ConfigMap", "metadata": {"namespace": world.namespace, "name": "kafka"}})
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "kafka", "uid": owner["metadata"]["uid"]}
    owned = {"ownerReferences": [reference | {"controller": True}]}
    instance, other = world.node(), world.node()
    world.pod("broker-0", instance, metadata=owned)
    world.pod("broker-1", other, metadata=owned)
    drain = held_empty(world, instance)
    if replaced:
        world.pod("broker-0", other, metadata=owned)
    assert (drain.result(10) if replaced else at_the_timeout(world, drain))["recovered"] is replaced


def test_the_wait_survives_a_kill_before_anything_else_was_saved_and_keeps_its_start(world):
    instance = one_node_with(world)
    world.kill(held_empty(world, instance))
    world.jump(31)
    assert world.resume(seconds=60).result(10)["outcome"] == "in-progress"
    world.jump(300)
    assert world.resume().result(10)["recovered"] is False


def test_a_wait_that_the_deadline_cuts_short_is_reported_by_the_sweep(world):
    world.configure(drain_timeout="2m")
    instance = one_node_with(world)
    drain = held_empty(world, instance)
    shown(world, "to come back")
    world.kill(drain)
    world.jump(120)
    [result] = world.sweep()[0]["results"]
    assert (result["outcome"], result["recovered"]) == ("drained", False)


def test_without_the_table_a_later_invocation_claims_no_recovery(world):
    world.fail("dynamodb", code="Unavailable")
    instance = one_node_with(world)
    drain = held_empty(world, instance)
    world.jump(60)
    assert drain.result(10)["outcome"] == "in-progress"
    assert world.resume().result(10)["recovered"] is None


def test_under_a_spot_notice_nothing_is_judged(world):
    instance = one_node_with(world)
    drain = held_empty(world, instance)
    shown(world, "to come back")
    result = world.handle(world.notice(instance))
    assert (result["outcome"], result["recovered"], result["workloads"]) == ("drained", None, [])
    drain.result(10)


@pytest.mark.parametrize("comes_back", [True, None])
def test_a_stateful_set_of_another_api_group_is_not_taken_for_a_deleted_one(world, comes_back):
    owner = {
        "apiVersion": "apps.kruise.io/v1beta1",
        "kind": "StatefulSet",
        "name": "db",
        "uid": "1",
        "controller": True,
    }
    owned = {"ownerReferences": [owner], "labels": {"app": "db", "statefulset.kubernetes.io/pod-name": "db-0"}}
    world.pod("db-0", instance := world.node(), metadata=owned)
    drain = held_empty(world, instance)
    if comes_back:
        world.pod("db-0", world.node(), metadata=owned)
    assert (drain.result(10) if comes_back else at_the_timeout(world, drain))["recovered"] is comes_back


def test_a_deployment_that_is_recreated_mid_drain_is_judged_by_its_new_pods(world):
    drain = held_empty(world, one_node_with(world, spec={"strategy": {"type": "Recreate"}}))
    [before] = world.pods()
    world.kube.patch("Deployment", world.namespace, "web", {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})
    world.wait(lambda: world.get(before["metadata"]["name"]) is None and world.pods())
    world.passes()
    assert at_the_timeout(world, drain)["recovered"] is False


def test_a_stranded_pod_is_reported_with_its_zone_and_what_that_lacks(world):
    for manifest in workloads.zonal_volume(world.namespace, "disk", "us-east-1a"):
        world.kube.create(manifest)
    instance = one_node_with(world, volumes=[{"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}], **LARGE)
    world.pod("filler", world.node(), **LARGE)
    drain = held_empty(world, instance)
    shown(world, "Insufficient cpu")
    assert "is in us-east-1a" in at_the_timeout(world, drain)["workloads"][0]["message"]


# No false alarms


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
    assert drain.result(10)["outcome"] == "in-progress"
    make_ready(other)
    assert world.resume().result(10)["recovered"] is True


def test_a_node_that_a_required_spread_counts_goes_before_its_workload_is_judged(world):
    instance, _ = world.node(), world.node()
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    world.workload("Deployment", "web", 2, topologySpreadConstraints=[spread])
    world.ready(2)
    assert world.drain(instance)["recovered"] is None
    world.ready(2)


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
    assert world.start(world.terminate(instance)).result(10)["recovered"] is True
    world.kube.delete("Job", world.namespace, "job", propagationPolicy="Background")


def test_a_workload_that_was_not_ready_is_not_waited_for(world):
    instance = world.node()
    world.workload("Deployment", "web", 1, annotations={READY: "false"})
    world.wait(lambda: world.pods(instance))
    assert world.start(world.terminate(instance)).result(10)["recovered"] is True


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
    assert drain.result(10)["recovered"] is True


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
    assert drain.result(10)["recovered"] is True


def test_a_workload_that_is_scaled_up_beyond_the_room_raises_no_alarm(world):
    instance = one_node_with(world, **LARGE)
    drain = held_empty(world, instance)
    world.kube.patch("Deployment", world.namespace, "web", {"spec": {"replicas": 3}})
    world.node()
    assert drain.result(10)["recovered"] is True


@pytest.mark.parametrize("new_version_works", ["true", "false"])
def test_a_workload_that_is_updated_meanwhile_raises_no_alarm(world, new_version_works):
    drain = held_empty(world, one_node_with(world))
    update = {"metadata": {"annotations": {READY: new_version_works}}}
    world.kube.patch("Deployment", world.namespace, "web", {"spec": {"template": update}})
    world.node()
    world.ready(1)
    world.jump(6)
    assert drain.result(10)["recovered"] is True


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
    code, out, _ = cli("drain", one_node_with(world).node)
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
