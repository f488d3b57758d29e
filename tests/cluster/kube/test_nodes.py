"""Finding and marking the node, against the real API server."""

import itertools
import json
import time

import pytest

from node_drainer.kube import cluster as cluster_module
from node_drainer.kube.cluster import ClusterError
from node_drainer_sandbox.cluster.kubelet import node_manifest
from own_namespace import TAINT
from world import states


def scans(world):
    return [each for each in world.requests("list", "nodes") if "Selector" not in each["requestURI"]]


@pytest.mark.parametrize("name", [None, "{id}"])
def test_a_node_with_a_usual_name_is_found_without_a_scan(world, name):
    instance = world.node(node=name)
    assert world.drain(instance)["node"] == instance.node
    assert scans(world) == []


def test_any_other_name_takes_one_paged_scan(world, monkeypatch):
    world.configure(guard_rollouts=False)
    monkeypatch.setattr(cluster_module, "PAGE", 2)
    for number in range(4):
        world.node(node=f"a-{number}")
    world.pod("app", instance := world.node(node="z-custom"))

    result = world.drain(instance)

    assert (result["outcome"], result["node"]) == ("drained", "z-custom")
    assert len(scans(world)) == 3


def test_a_name_that_belongs_to_another_instance_is_left_alone(world):
    instance = world.node(joins=False)
    world.pod("app", world.node(node=instance.dns_name))
    world.clock.skips_waits = True

    assert world.drain(instance)["outcome"] == "node-not-found"
    assert world.writes() == []


@pytest.mark.parametrize("between_invocations", [False, True])
def test_a_name_that_passes_to_another_instance_mid_drain_is_left_alone(world, between_invocations):
    world.stuck(instance := world.node())
    drain = world.start(event := world.terminate(instance))
    world.wait_blocked("stuck")
    if between_invocations:
        world.kill(drain)
        world.jump(60)
    world.kube.delete("Node", None, instance.node)
    world.kube.create(node_manifest(instance.node, "i-0000000000000000f"))
    world.pod("newcomer", instance)
    world.clock.skips_waits = True

    result = world.handle(event) if between_invocations else drain.result(60)

    assert result["outcome"] == "node-not-found"
    assert "newcomer" not in dict(world.evictions())
    assert len(world.requests("patch", "nodes")) == 1


def test_a_taint_added_between_our_read_and_write_survives(world):
    world.stuck(instance := world.node())
    theirs = [{"key": "theirs", "effect": "NoSchedule"}]

    @world.before_request
    def race(method, _):
        if method == "PATCH" and theirs:
            world.kube.patch("Node", None, instance.node, {"spec": {"taints": [theirs.pop()]}})

    world.start(world.terminate(instance))
    world.wait_marked(instance)

    assert world.taints(instance) == {"theirs", TAINT}


def test_taint_cordon_and_annotation_are_one_write(world):
    world.stuck(instance := world.node())
    world.start(world.terminate(instance))
    world.wait_blocked("stuck")

    node = world.node_of(instance)
    mark = json.loads(node["metadata"]["annotations"]["node-drainer/drain"])
    assert node["spec"]["unschedulable"]
    assert node["spec"]["taints"] == [{"key": TAINT, "effect": each} for each in ("NoSchedule", "PreferNoSchedule")]
    assert (mark["cause"], mark["before"]) == ("termination", {"cordoned": False})
    assert len(world.requests("patch", "nodes")) == 1


def test_marks_that_someone_removes_mid_drain_are_put_back(world):
    world.stuck(instance := world.node())
    world.start(world.terminate(instance))
    world.wait_blocked("stuck")
    mangled = {"annotations": {"node-drainer/drain": "[oops"}}
    world.kube.patch("Node", None, instance.node, {"metadata": mangled, "spec": {"unschedulable": False, "taints": []}})

    world.wait_marked(instance)
    assert world.node_of(instance)["spec"]["unschedulable"]


def test_a_node_that_will_not_stay_cordoned_is_named_and_not_fought_over(world, monkeypatch):
    world.pod("app", instance := world.node())
    cluster = world.runtime.cluster
    send = cluster.request

    def uncordon_again(method, *rest, **query):
        answer = send(method, *rest, **query)
        if method == "PATCH":
            world.kube.patch("Node", None, instance.node, {"spec": {"unschedulable": False}})
        return answer

    monkeypatch.setattr(cluster, "request", uncordon_again)
    world.clock.skips_waits = True
    result = world.handle(world.terminate(instance), seconds=120)

    assert "keeps uncordoning" in result["message"]
    assert len(world.calls("autoscaling")) < 25


def test_an_instance_that_never_joined_is_let_go_after_a_second_look(world):
    world.clock.skips_waits = True
    result = world.drain(world.node(joins=False))
    assert (result["outcome"], result["lifecycle_result"]) == ("node-not-found", "CONTINUE")
    assert len(scans(world)) == 2


def test_an_instance_that_ec2_has_terminated_is_not_waited_for(world):
    event = world.terminate(instance := world.node())
    instance.power = "terminated"

    result = world.handle(event)

    assert (result["outcome"], result["lifecycle_result"]) == ("instance-gone", "CONTINUE")
    assert world.writes() == []


def test_a_dead_kubelet_is_not_waited_for(world):
    world.stuck(instance := world.node())
    world.pod("app", instance)
    world.box.kubelets.go_silent(instance.node, since=time.time() - 60)
    drain = world.start(world.terminate(instance))
    world.wait(lambda: world.terminating("app"))
    world.passes()
    assert not drain.done()
    world.jump(60)

    result = drain.result(60)

    assert (result["outcome"], result["lifecycle_result"]) == ("node-unreachable", "CONTINUE")
    assert states(result) == {"app": ("left", "node-unreachable"), "stuck": ("blocked", "budget-never-allows")}


def test_on_a_node_that_is_dead_already_what_may_be_evicted_is_even_if_the_first_try_fails(world):
    world.pod("app", instance := world.node())
    world.box.kubelets.go_silent(instance.node, since=time.time() - 130)
    failures = [ClusterError("Too many requests", 429)]

    @world.before_request
    def overloaded(_, target):
        if target.endswith("/eviction") and failures:
            raise failures.pop()

    assert (world.drain(instance)["outcome"], world.evictions()) == ("node-unreachable", [("app", 201)])


def test_an_instance_that_ec2_terminates_mid_drain_is_not_waited_for(world):
    world.stuck(instance := world.node())
    drain = world.start(world.terminate(instance))
    world.wait_blocked("stuck")
    instance.power = "terminated"
    world.jump(30)
    assert drain.result(60)["outcome"] == "instance-gone"


def test_a_scan_that_breaks_off_is_no_proof_that_the_node_is_missing(world, monkeypatch):
    monkeypatch.setattr(cluster_module, "PAGE", 1)
    world.node(node="a")
    world.pod("app", instance := world.node(node="z"))
    pages = itertools.count(1)

    @world.before_request
    def lose_the_second_page(_, target):
        if target == "/api/v1/nodes" and next(pages) in (2, 4, 6):
            raise ClusterError("The provided continue parameter is too old", 410)

    world.clock.skips_waits = True
    assert (world.drain(instance)["outcome"], instance.killed) == ("drained", [])


@pytest.mark.parametrize("detaches", [True, False])
def test_an_evicted_pods_volume_is_waited_for_up_to_two_minutes(world, detaches):
    world.configure(skip_pods="app=stays")
    instance = world.node()
    world.pod_with_volume("db", instance)
    world.pod_with_volume("stays", instance)
    world.pod_with_volume("elsewhere", world.node())
    drain = world.start(world.terminate(instance))
    world.wait(lambda: world.requests("watch", "volumeattachments"))
    world.jump(110)
    world.passes()
    assert not drain.done()

    world.kube.delete("VolumeAttachment", None, "db") if detaches else world.jump(10)

    assert drain.result(60)["outcome"] == "drained"


def test_an_eviction_that_was_in_flight_when_the_marks_were_lost_is_sent_again(world):
    world.pod("app", instance := world.node())
    lost = []

    @world.before_request
    def lose_the_first_eviction(_, target):
        if target.endswith("/eviction") and not lost:
            lost.append(world.kube.patch("Node", None, instance.node, {"spec": {"unschedulable": False}}))
            world.wait(lambda: world.node_of(instance)["spec"].get("unschedulable"))
            raise ClusterError("etcd is slow", 504)

    assert (world.start(world.terminate(instance)).result(60)["outcome"], instance.killed) == ("drained", [])
