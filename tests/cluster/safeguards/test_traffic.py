"""Load balancers: the exclusion label, the hold, and the order that Local traffic needs."""

import pytest

from node_drainer.kube.cluster import ClusterError
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kube import is_ready
from world import states

EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"
LOCAL = {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}


def serve(world, name, annotations=None, **spec):
    manifest = workloads.service(world.namespace, name, **spec)
    manifest["metadata"]["annotations"] = annotations or {}
    world.kube.create(manifest)


def serve_locally(world, name, other):
    """A Local Service that has a target on another node, and so can afford a hold."""
    serve(world, name, **LOCAL, selector={"serves": name})
    world.pod(f"{name}-elsewhere", other, metadata={"labels": {"serves": name}})
    return {"labels": {"app": name, "serves": name}}


def excluded(world, instance):
    return EXCLUDE in world.node_of(instance)["metadata"]["labels"]


@pytest.mark.parametrize("pods", [0, 1])
def test_the_node_is_labelled_and_held_alongside_the_evictions_even_when_empty(world, pods):
    instance, _ = world.node(), world.node()
    serve(world, "web", type="NodePort")
    for _ in range(pods):
        world.pod("web", instance)
    drain = world.start(world.terminate(instance))
    world.wait(lambda: excluded(world, instance) and not world.pods())
    world.jump(55)
    world.passes()
    assert not drain.done()
    world.jump(5)
    assert drain.result(60)["outcome"] == "drained"


def test_one_hold_spans_invocations_and_the_label_goes_with_our_marks(world):
    instance, _ = world.node(), world.node()
    serve(world, "web", type="LoadBalancer")
    first = world.handle(world.terminate(instance, "AutoScalingGroup"), seconds=61)
    assert "load balancers" in first["message"]
    world.jump(60)
    assert world.resume().result(60)["outcome"] == "drained"
    world.sweep()
    assert not excluded(world, instance)


def test_a_label_that_was_there_before_stays(world):
    instance, _ = world.node(), world.node()
    world.kube.patch("Node", None, instance.node, {"metadata": {"labels": {EXCLUDE: ""}}})
    serve(world, "web", type="NodePort")
    drain = world.start({"command": "drain", "node": instance.node})
    world.wait(lambda: "excluded_at" in str(world.node_of(instance)["metadata"].get("annotations")))
    world.jump(60)
    assert drain.result(60)["outcome"] == "drained"
    world.handle({"command": "uncordon", "node": instance.node})
    assert world.node_of(instance)["metadata"]["labels"][EXCLUDE] == ""


def test_a_hold_that_the_deadline_cuts_short_is_no_timeout(world):
    world.configure(drain_timeout="30s")
    instance, _ = world.node(), world.node()
    serve(world, "web", type="NodePort")
    drain = world.start(world.terminate(instance))
    world.wait(lambda: excluded(world, instance))
    world.jump(25)
    world.passes()
    assert not drain.done()
    world.jump(5)
    assert drain.result(60)["outcome"] == "drained"


def test_services_that_cannot_route_through_nodes_cause_no_hold(world):
    instance, _ = world.node(), world.node()
    serve(world, "inner")
    serve(world, "no-ports", type="LoadBalancer", allocateLoadBalancerNodePorts=False)
    serve(world, "direct", {"service.beta.kubernetes.io/aws-load-balancer-nlb-target-type": "ip"}, type="LoadBalancer")
    assert world.start(world.terminate(instance)).result(60)["outcome"] == "drained"
    assert len(world.requests("patch", "nodes")) == 1


def test_a_local_pod_keeps_its_traffic_until_it_may_go_and_goes_after_the_hold(world):
    instance, other = world.node(), world.node()
    world.stuck(instance, metadata=serve_locally(world, "stuck", other))
    world.pod("other", instance)
    drain = world.start(world.terminate(instance))
    world.wait(lambda: world.get("other") is None)
    world.passes()
    assert not excluded(world, instance)

    world.unstick()
    world.wait(lambda: excluded(world, instance))
    world.jump(55)
    world.passes()
    assert not world.terminating("stuck")
    world.jump(5)

    assert states(drain.result(60))["stuck"] == ("evicted", "no-owner")


def test_a_local_pod_whose_budget_closes_during_the_hold_gets_its_traffic_back(world):
    instance, other = world.node(), world.node()
    world.pod("web", instance, metadata=serve_locally(world, "web", other))
    world.start(world.terminate(instance))
    world.wait(lambda: excluded(world, instance))
    world.budget("web", minAvailable=1)
    world.wait(lambda: not excluded(world, instance))
    assert not world.terminating("web")


def test_a_blocked_local_pod_holds_up_only_other_local_pods_and_the_invocation_does_not_wait(world):
    instance, other = world.node(), world.node()
    world.stuck(instance, metadata=serve_locally(world, "stuck", other))
    world.pod("web", instance, metadata=serve_locally(world, "web", other))
    world.pod("dns", instance, priorityClassName="system-cluster-critical")
    first = world.start(world.terminate(instance))
    assert f"waits for {world.namespace}/stuck" in world.wait_blocked("web")
    world.wait(lambda: world.get("dns") is None)
    world.clock.skips_waits = True
    assert states(first.result(60))["web"] == ("blocked", "load-balancer")
    assert (excluded(world, instance), world.clock.now() - world.action(instance).started < 400) == (False, True)

    world.clock.skips_waits = False
    world.unstick()
    drain = world.resume()
    world.wait(lambda: excluded(world, instance))
    assert not world.terminating("web")
    world.jump(60)

    assert (drain.result(60)["outcome"], instance.killed) == ("drained", [])


def test_a_restarted_local_pod_keeps_its_traffic_until_its_replacement_is_ready(full):
    full.configure(keep_available=True)
    instance = full.node()
    serve(full, "solo", **LOCAL)
    full.workload("Deployment", "solo", 1, start=1)
    full.ready(1)
    other = full.node()
    drain = full.start(full.terminate(instance))
    full.wait(lambda: full.pods(other))
    assert not excluded(full, instance)
    assert (drain.result(60)["outcome"], [is_ready(each) for each in full.pods(other)]) == ("drained", [True])


def test_the_last_eligible_node_is_not_taken_out_early(world):
    first, last = world.node(), world.node()
    serve(world, "web", type="NodePort")
    world.stuck(last)
    world.start(world.terminate(first))
    world.wait(lambda: excluded(world, first))
    world.start(world.terminate(last))
    world.wait_blocked("stuck")
    assert not excluded(world, last)

    world.node()
    world.jump(15)
    world.wait(lambda: excluded(world, last))


def test_local_pods_that_take_turns_keep_their_traffic_until_the_last_may_go(world):
    instance = world.node()
    serve(world, "web", **LOCAL)
    world.workload("Deployment", "web", 2)
    world.budget("web", maxUnavailable=1)
    world.ready(2)
    other = world.node()
    world.kube.patch("Node", None, other.node, {"spec": {"unschedulable": True}})
    world.start(world.terminate(instance))
    world.wait(lambda: len(world.pods(instance)) == 1)
    world.passes()
    assert "excluded" not in str(world.node_of(instance)["metadata"]["annotations"])

    world.kube.patch("Node", None, other.node, {"spec": {"unschedulable": False}})

    world.wait(lambda: excluded(world, instance))
    assert len(world.pods(instance)) == 1


def test_critical_pods_outlast_the_hold_and_do_not_keep_it_from_starting(world):
    instance, other = world.node(), world.node()
    critical = {"priorityClassName": "system-cluster-critical"}
    world.pod("web", instance, metadata=serve_locally(world, "web", other), stop=30)
    world.pod("ingress", instance, metadata=serve_locally(world, "ingress", other), **critical)
    world.pod("dns", instance, **critical)
    drain = world.start(world.terminate(instance))
    world.wait(lambda: excluded(world, instance))
    assert not any(world.terminating(name) for name in ("web", "ingress", "dns"))
    world.jump(60)
    world.wait(lambda: world.terminating("web"))
    assert not world.terminating("ingress")
    world.finish_stopping("web")
    assert drain.result(60)["outcome"] == "drained"


def test_a_critical_last_target_and_a_held_pod_do_not_wait_for_each_other(world):
    instance, other = world.node(), world.node()
    world.pod("web", instance, metadata=serve_locally(world, "web", other))
    serve(world, "ingress", **LOCAL)
    world.pod("ingress", instance, priorityClassName="system-cluster-critical")
    world.start(world.terminate(instance))
    world.wait(lambda: excluded(world, instance) and world.get("ingress") is None)
    assert not world.terminating("web")


def test_a_node_stays_in_load_balancers_while_its_daemon_set_pod_is_the_last_target(world):
    instance, _ = world.node(), world.node()
    serve(world, "ingress", **LOCAL)
    world.workload("DaemonSet", "ingress", nodeSelector={"kubernetes.io/hostname": instance.node})
    world.ready(1)
    assert world.start({"command": "drain", "node": instance.node}).result(60)["outcome"] == "drained"
    assert not excluded(world, instance)


@pytest.mark.parametrize("setting", ["evict_last", "skip_pods"])
def test_no_pod_waits_for_a_hold_that_cannot_start_before_it_has_gone(world, setting):
    world.configure(**{setting: "app=ingress"})
    instance, other = world.node(), world.node()
    world.pod("web", instance, metadata=serve_locally(world, "web", other))
    serve(world, "ingress", **LOCAL)
    world.pod("ingress", instance)
    world.start(world.terminate(instance))
    world.wait(lambda: world.get("web") is None)


def test_a_missing_right_for_a_courtesy_stops_no_eviction(world, rights):
    rights(lambda rule: "deployments" not in rule["resources"])
    world.configure(keep_available=True)
    instance = world.node()
    world.workload("Deployment", "app", 1)
    world.ready(1)
    world.node()
    assert (world.drain(instance)["outcome"], instance.killed) == ("drained", [])
    assert [each["responseStatus"]["code"] for each in world.requests("list", "deployments")] == [403]


def test_services_that_cannot_be_listed_hold_evictions_up_only_until_half_time(world):
    world.configure(drain_timeout="4m")
    world.pod("app", instance := world.node())

    @world.before_request
    def no_services(_, target):
        if target.endswith("/services"):
            raise ClusterError("etcd is slow", 504)

    drain = world.start(world.terminate(instance))
    world.wait_marked(instance)
    world.jump(110)
    world.passes()
    assert world.evictions() == []
    world.jump(10)
    assert (drain.result(60)["outcome"], instance.killed) == ("drained", [])
