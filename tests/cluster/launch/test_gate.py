"""The launch gate, and what the sweep does for it."""

import pytest

from node_drainer.kube.cluster import ClusterError
from node_drainer.launch.fitness import STARTUP, UNHEALTHY
from node_drainer_sandbox.cluster.kubelet import CRASHES_AFTER, CRASHES_ON_IMAGE, ready_condition
from world import metrics

EVERY_TAINT = [{"operator": "Exists"}]
THEIRS = {"key": "theirs", "effect": "NoSchedule"}


@pytest.fixture
def world(full, monkeypatch):
    full.configure(required_daemon_sets=[f"{full.namespace}/cni"])
    monkeypatch.setattr(full.fleet.groups[full.group], "taints", (STARTUP, THEIRS))
    return full


def launch(world, destination="AutoScalingGroup"):
    instance = world.fleet.launch(world.group, destination)
    return instance, world.event(instance)


def set_ready(world, instance, ready):
    [pod] = world.wait(lambda: [each for each in world.pods(instance) if each["status"]["phase"] == "Running"])
    world.set_status(pod["metadata"]["name"], conditions=[ready_condition(str(ready))])

    def counted():
        status = world.kube.get("DaemonSet", world.namespace, "cni")["status"]
        return status["numberReady"] == sum(
            each["status"]["conditions"][0]["status"] == "True" for each in world.pods()
        )

    world.wait(counted)


def test_a_node_is_admitted_once_it_and_its_daemon_sets_are_ready(world, monkeypatch):
    monkeypatch.setattr(world.fleet.groups[world.group], "ready_after", None)
    world.workload("DaemonSet", "cni", tolerations=EVERY_TAINT, annotations={"sandbox/ready": "false"})
    instance, event = launch(world)
    assert "the node is not Ready" in world.handle(event, seconds=60)["message"]
    world.box.kubelets.become_ready(instance.node)
    assert (
        world.resume(seconds=60).result(60)["message"]
        == f"Not fit: DaemonSet {world.namespace}/cni has no ready pod on it."
    )
    assert instance.state == "Pending:Wait"
    set_ready(world, instance, True)

    result = world.resume().result(60)

    assert (result["outcome"], result["lifecycle_result"]) == ("admitted", "CONTINUE")
    assert (instance.state, world.taints(instance)) == ("InService", {"theirs"})


@pytest.mark.parametrize("crashes", [False, True])
def test_an_agent_with_no_probe_must_stay_ready_for_a_while(world, crashes):
    fragile = {CRASHES_ON_IMAGE: "v1", CRASHES_AFTER: "1"} if crashes else {}
    no_probe = [{"name": "main", "image": "example"}]
    world.workload("DaemonSet", "cni", tolerations=EVERY_TAINT, containers=no_probe, annotations=fragile)
    instance, event = launch(world)
    world.wait(lambda: [each for each in world.pods(instance) if each["status"]["phase"] == "Running"])
    assert world.handle(event, seconds=60)["outcome"] == "in-progress"
    if crashes:
        world.wait(lambda: "CrashLoopBackOff" in str(world.pods()), "the crash")
    world.jump(16)
    assert world.handle(event, seconds=60)["outcome"] == ("in-progress" if crashes else "admitted")


@pytest.mark.parametrize(
    "key",
    ["efs.csi.aws.com/agent-not-ready", "cni.istio.io/not-ready", "startup-taint.cluster-autoscaler.kubernetes.io/gpu"],
)
def test_another_tools_startup_taint_does_not_excuse_a_daemon_set(world, monkeypatch, key):
    monkeypatch.setattr(world.fleet.groups[world.group], "taints", (STARTUP, {"key": key, "effect": "NoSchedule"}))
    world.workload("DaemonSet", "cni", tolerations=[{"key": STARTUP["key"], "operator": "Exists"}])
    assert "cni has no ready pod on it" in world.handle(launch(world)[1], seconds=60)["message"]


def requiring(expression):
    terms = {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}


@pytest.mark.parametrize(
    "spec",
    [
        {"tolerations": EVERY_TAINT, "nodeSelector": {"gpu": "true"}},
        {"tolerations": EVERY_TAINT} | requiring({"key": "kubernetes.io/os", "operator": "NotIn", "values": ["linux"]}),
        {"tolerations": [{"key": STARTUP["key"], "operator": "Exists"}]},
    ],
)
def test_a_daemon_set_that_does_not_select_or_tolerate_the_node_is_not_required(world, spec):
    world.workload("DaemonSet", "cni", **spec)
    assert world.handle(launch(world)[1])["outcome"] == "admitted"


@pytest.mark.parametrize("by_the_sweep", [False, True])
def test_a_node_that_is_unfit_at_the_timeout_is_rejected(world, capsys, by_the_sweep):
    world.workload("DaemonSet", "cni", tolerations=EVERY_TAINT, annotations={"sandbox/ready": "false"})
    instance, event = launch(world)
    world.handle(event, seconds=60)
    world.jump(600)

    result = world.sweep()[0]["results"][0] if by_the_sweep else world.handle(event)

    assert (result["outcome"], result["lifecycle_result"], instance.state) == ("rejected", "ABANDON", "Terminated")
    assert "cni has no ready pod" in result["message"]
    assert ("Rejected", 1) in metrics(capsys)


def test_a_cluster_that_cannot_be_asked_does_not_stop_a_scale_up(world, monkeypatch):
    world.cut_route(monkeypatch)
    instance, event = launch(world)
    world.jump(620)
    world.clock.skips_waits = True
    result = world.handle(event)
    assert (result["outcome"], result["lifecycle_result"], instance.state) == ("unverified", "CONTINUE", "InService")


def test_one_failed_request_at_the_timeout_does_not_let_an_unfit_node_in(world):
    failures = [ClusterError("etcd is slow", 504)]

    @world.before_request
    def fail_once(*_):
        if failures:
            raise failures.pop()

    _, event = launch(world)
    world.jump(600)
    world.clock.skips_waits = True
    assert (world.handle(event)["outcome"], failures) == ("rejected", [])
    kind, detail = (published := world.box.bus.events[-1])["detail-type"], published["detail"]
    assert (kind, detail["outcome"]) == ("Launch Rejected", "rejected")


def test_a_function_that_never_runs_does_not_stop_a_scale_up(world):
    instance, _ = launch(world)
    world.jump(901)
    world.wait(lambda: instance.state == "InService")


def test_a_launch_into_the_warm_pool_passes_at_once_and_is_checked_when_it_leaves(world):
    instance, event = launch(world, "WarmPool")
    assert (world.handle(event)["lifecycle_result"], instance.state) == ("CONTINUE", "Warmed:Stopped")
    world.jump(3600)
    world.fleet.leave_pool(instance)
    assert "cni does not exist" in world.handle(world.event(instance), seconds=60)["message"]
    assert instance.state == "Pending:Wait"


def test_a_node_from_before_the_hook_is_untainted_by_the_sweep_once_fit(world):
    world.workload("DaemonSet", "cni", tolerations=EVERY_TAINT, annotations={"sandbox/ready": "false"})
    instance = world.node()
    world.sweep()
    assert STARTUP["key"] in world.taints(instance)
    set_ready(world, instance, True)
    world.sweep()
    assert world.taints(instance) == {"theirs"}
    world.forget()
    world.sweep()
    assert len(world.requests()) <= 5


def test_a_node_that_loses_a_daemon_set_is_tainted_but_never_more_than_a_third(world, capsys):
    instances = [world.node() for _ in range(7)]
    world.workload("DaemonSet", "cni", tolerations=EVERY_TAINT)
    world.ready(7)
    world.sweep()

    def tainted():
        return [each for each in instances if UNHEALTHY["key"] in world.taints(each)]

    for instance in instances[:4]:
        set_ready(world, instance, False)
    world.sweep()
    assert tainted() == []
    world.jump(120)
    assert world.sweep()[0]["ok"]
    assert len(tainted()) == 2
    assert ("UnhealthyNodes", 4) in metrics(capsys)

    for instance in instances[:4]:
        set_ready(world, instance, True)
    world.sweep()
    assert tainted() == []
    assert "node-drainer/unfit" not in str([each["metadata"]["labels"] for each in world.kube.items("Node")])


def test_the_taint_goes_when_the_daemon_set_is_no_longer_required(world):
    instance, *_ = [world.node() for _ in range(3)]
    world.workload("DaemonSet", "cni", tolerations=EVERY_TAINT)
    world.ready(3)
    world.sweep()
    set_ready(world, instance, False)
    world.sweep()
    world.jump(120)
    world.sweep()
    assert UNHEALTHY["key"] in world.taints(instance)
    world.configure(required_daemon_sets=[])
    world.sweep()
    assert world.taints(instance) == {"theirs"}


@pytest.mark.parametrize("command", ["check", "sweep"])
def test_a_daemon_set_that_is_missing_or_lacks_the_toleration_is_named(world, command):
    assert "There is no DaemonSet" in str(world.handle({"command": command}))
    world.workload("DaemonSet", "cni")
    assert f"Let it tolerate {STARTUP['key']}" in str(world.handle({"command": command}))
