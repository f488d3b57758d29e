"""A drain says whether what it moved came back."""

import time

import pytest
from recovering import (
    EVERY_TAINT,
    LARGE,
    NO_PROBE,
    at_the_timeout,
    held_empty,
    one_node_with,
    outcomes_published,
    shown,
)

from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kubelet import CRASHES_AFTER, CRASHES_ON_IMAGE, timestamp
from node_drainer_sandbox.cluster.pod_status import crashed, running
from world import metrics


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_the_empty_node_is_held_until_its_workload_is_ready_elsewhere(world, capsys, kind):
    world.configure(keep_available=False)
    instance = one_node_with(world, kind, 2)
    drain = held_empty(world, instance)
    shown(world, f"{kind} {world.namespace}/web to come back")

    world.node()

    result = drain.result(60)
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


def waiting_for_a_pod_with_no_probe(world):
    instance = one_node_with(world, **NO_PROBE)
    world.node()
    drain = held_empty(world, instance)
    shown(world, "to stay ready")
    return drain


def test_a_replacement_with_no_probe_is_back_once_it_has_stayed_ready_for_a_while(world):
    drain = waiting_for_a_pod_with_no_probe(world)
    world.jump(15)
    assert drain.result(60)["recovered"] is True


def test_pods_that_come_once_the_workload_is_back_need_not_stay_ready(world):
    drain = waiting_for_a_pod_with_no_probe(world)
    [replacement] = world.pods()
    world.wait(lambda: timestamp(time.time()) > replacement["metadata"]["creationTimestamp"])
    world.kube.patch("Deployment", world.namespace, "web", {"spec": {"replicas": 2}})
    world.ready(2)
    [later] = [each for each in world.pods() if each["metadata"]["name"] != replacement["metadata"]["name"]]
    world.set_status(later["metadata"]["name"], **running(later, timestamp(time.time() + 300), True))
    world.passes()
    world.jump(15)
    assert drain.result(60)["recovered"] is True


def test_a_replacement_that_is_between_two_crashes_when_the_wait_ends_has_not_come_back(world):
    drain = waiting_for_a_pod_with_no_probe(world)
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
    result = world.start(world.terminate(instance)).result(60)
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
    assert drain.result(60)["recovered"] is False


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
    result = drain.result(60)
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
    world.wait(lambda: all(each.done() for each in drains) or world.jump(10))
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
    assert (drain.result(60) if replaced else at_the_timeout(world, drain))["recovered"] is replaced


def test_the_wait_survives_a_kill_before_anything_else_was_saved_and_keeps_its_start(world):
    instance = one_node_with(world)
    world.kill(held_empty(world, instance))
    world.jump(31)
    assert world.resume(seconds=60).result(60)["outcome"] == "in-progress"
    world.jump(300)
    assert world.resume().result(60)["recovered"] is False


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
    instance = one_node_with(world)
    drain = held_empty(world, instance, world.terminate_without_the_table(instance))
    world.jump(60)
    assert drain.result(60)["outcome"] == "in-progress"
    assert world.resume().result(60)["recovered"] is None


def test_under_a_spot_notice_nothing_is_judged(world):
    instance = one_node_with(world)
    drain = held_empty(world, instance)
    shown(world, "to come back")
    result = world.handle(world.notice(instance))
    assert (result["outcome"], result["recovered"], result["workloads"]) == ("drained", None, [])
    drain.result(60)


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
    assert (drain.result(60) if comes_back else at_the_timeout(world, drain))["recovered"] is comes_back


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
