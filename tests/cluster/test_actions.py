"""One action, whatever comes in between: repeated events, kills, faults, and people who change their minds."""

import json
import threading
from contextlib import contextmanager
from itertools import product

import pytest

from node_drainer.clock import from_text, to_text
from node_drainer.kube.cluster import ClusterError
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kube import KubeError, url
from world import Killed, metrics, sample, states

ANNOTATION = "node-drainer/drain"
EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"
LOCAL = {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}
# Of an invocation's time, the last minute is reserve. So this is about one second of work.
BRIEFLY = 61
ONE_LOOK = 60
GATE_PATIENCE = 20
# A request that a test holds back goes on after this long, in case the function waits for it before it returns.
HELD_SECONDS = 5


def command(name, instance):
    return {"command": name, "node": instance.node}


def stored(world, partition):
    """The records in the table, read without the function."""
    items = world.box.client("dynamodb").scan(TableName=world.deployed.settings["table"])["Items"]
    return [json.loads(each["data"]["S"]) for each in items if each["pk"] == {"S": partition}]


def outcomes(world):
    return [record["outcome"] for record in stored(world, "done")]


def published(world, instance, kind):
    ours = [each["detail"] for each in world.box.bus.events if each["detail-type"] == kind]
    return [detail for detail in ours if detail["instance_id"] == instance.id]


def sweep(world, seconds=900):
    """Run a sweep and the invocations that it asks for, and return all their results."""
    answer, sent = world.sweep()
    return answer["results"] + [world.handle(event, seconds) for event in sent]


def jump_to(world, moment):
    world.jump(max(moment - world.clock.now(), 0))


def serve(world, name, **spec):
    world.kube.create(workloads.service(world.namespace, name, **spec))


@contextmanager
def after_aws_calls(world, act):
    """Call `act(operation)` in the function's thread, after each of its calls to Auto Scaling or the table."""

    def called(model, **_):
        act(model.name)

    emitters = [world.aws()[service].meta.events for service in ("autoscaling", "dynamodb")]
    for emitter in emitters:
        emitter.register("after-call", called)
    try:
        yield
    finally:
        for emitter in emitters:
            emitter.unregister("after-call", called)


def is_table_write(operation):
    return operation in ("PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems")


# A Spot notice, and the hook that follows it

# The notice is issued first, and the hook opens 20 s later. These are the orders in which the function hears of them.
SPOT_ORDERS = [
    "notice, opens, hook",
    "notice, opens, hook, hook",
    "notice, opens, hook, notice, hook",
    "opens, notice, hook, hook",
    "opens, hook, notice, hook",
    "opens, hook, hook, notice",
]


def hear(world, order, hook_by):
    """Return the seconds that the drain had after each step from the notice on, and how its action ended."""
    instance = world.node()
    world.stuck(instance, f"stuck-{instance.id}")
    notice = sample("spot") | {"time": to_text(world.clock.now())}
    notice["detail"]["instance-id"] = instance.id
    issued = from_text(notice["time"])
    given = set()
    steps = order.split(", ")
    for position, step in enumerate(steps):
        if step == "opens":
            jump_to(world, issued + 20)
            world.terminate(instance)
        elif step == "notice":
            world.handle(notice, ONE_LOOK)
        elif hook_by == "its event":
            world.handle(world.event(instance), ONE_LOOK)
        else:
            sweep(world, ONE_LOOK)
        if position >= steps.index("notice"):
            [record] = [each for each in stored(world, "open") if each["instance_id"] == instance.id]
            given.add(record["deadline"] - issued)
    jump_to(world, issued + 120)
    sweep(world, ONE_LOOK)
    ends = [record["outcome"] for record in stored(world, "done") if record["instance_id"] == instance.id]
    return given, ends, instance.state


@pytest.mark.parametrize("hook_by", ["its event", "the sweep"])
def test_a_spot_deadline_stays_in_any_order_of_events(world, hook_by):
    heard = {order: hear(world, order, hook_by) for order in SPOT_ORDERS}
    assert heard == dict.fromkeys(SPOT_ORDERS, ({120}, ["timed-out"], "Terminated"))


# Between completing the action and closing its record


def overdue(world, ended_by):
    """A blocked drain whose time is up, and the event that is going to end it."""
    world.configure(drain_timeout="2m")
    instance = world.node()
    world.stuck(instance)
    event = world.terminate(instance)
    world.handle(event, BRIEFLY)
    world.jump(120)
    return instance, event if ended_by == "an invocation" else {"command": "sweep"}


def assert_reported_as_timed_out(world, instance, capsys):
    assert instance.state == "Terminated"
    world.jump(60)
    sweep(world)
    reported = {
        "history": outcomes(world),
        "events": {detail["outcome"] for detail in published(world, instance, "Drain Finished")},
        "alarm": ("TimedOut", 1) in metrics(capsys),
    }
    assert reported == {"history": ["timed-out"], "events": {"timed-out"}, "alarm": True}
    assert stored(world, "open") == []


@pytest.mark.parametrize("ended_by", ["an invocation", "the sweep"])
@pytest.mark.parametrize("moment", ["the completion", "the next write"])
def test_a_timed_out_drain_is_reported_as_such_after_a_kill(world, capsys, ended_by, moment):
    instance, event = overdue(world, ended_by)

    def kill(operation):
        if world.action(instance).ended and (moment == "the completion" or is_table_write(operation)):
            raise Killed

    with after_aws_calls(world, kill):
        invocation = world.start(event)
        invocation.exception(20)
    world.kill(invocation)

    assert_reported_as_timed_out(world, instance, capsys)


@pytest.mark.parametrize("ended_by", ["an invocation", "the sweep"])
def test_a_timed_out_drain_is_reported_as_such_after_the_table_failed(world, capsys, ended_by):
    instance, event = overdue(world, ended_by)
    world.fail("dynamodb", code="Unavailable")
    fail, refused = world.box.gateway.fault, []

    def fail_once_completed(call):
        if call.role and call.action.startswith("dynamodb") and world.action(instance).ended:
            refused.append(call)
            fail(call)

    world.box.gateway.fault = fail_once_completed
    world.clock.hurry = True
    world.handle(event)
    world.heal()

    assert refused
    assert_reported_as_timed_out(world, instance, capsys)


# An overdue launch that the sweep finds


def overdue_launch(world, lease):
    """A launch at its deadline. The node is unfit, since its required DaemonSet does not exist."""
    world.configure(required_daemon_sets=[f"{world.namespace}/cni"])
    instance = world.fleet.launch(world.group)
    deadline = from_text(world.handle(world.event(instance), BRIEFLY)["deadline"])
    if lease == "live":
        jump_to(world, deadline - 10)
        holder = world.resume()
        world.wait(lambda: stored(world, "open")[0]["lease_until"] > deadline, "the lease")
        world.kill(holder)
    jump_to(world, deadline)
    return instance, deadline


def sweep_until_decided(world, instance):
    world.clock.hurry = True
    for _ in range(3):
        sweep(world)
        if world.action(instance).ended:
            return
        world.jump(15)


@pytest.mark.parametrize("lease", ["lapsed", "live"])
def test_one_failed_request_does_not_make_the_sweep_let_an_unfit_node_in(full, lease):
    instance, _ = overdue_launch(full, lease)
    failures = [ClusterError("etcd is slow", 504)]

    @full.before_request
    def fail_once(_, target):
        if target.endswith(f"/nodes/{instance.node}") and failures:
            raise failures.pop()

    sweep_until_decided(full, instance)

    assert failures == []
    assert (outcomes(full), full.action(instance).result, instance.state) == (["rejected"], "ABANDON", "Terminated")


@pytest.mark.parametrize("lease", ["lapsed", "live"])
def test_the_sweep_has_the_gates_patience_with_a_cluster_that_cannot_be_asked(full, lease):
    instance, deadline = overdue_launch(full, lease)

    @full.before_request
    def fail(*_):
        raise ClusterError("etcd is slow", 504)

    sweep_until_decided(full, instance)

    assert (outcomes(full), instance.state) == (["unverified"], "InService")
    assert GATE_PATIENCE <= full.action(instance).ended - deadline <= 60


# A drain that has ended


def marks(world, instance):
    node = world.node_of(instance)
    return {
        "cordoned": node["spec"].get("unschedulable", False),
        "taints": world.taints(instance),
        "labels": node["metadata"]["labels"],
        "annotated": ANNOTATION in node["metadata"].get("annotations", {}),
    }


@pytest.mark.parametrize("method", ["GET", "PATCH"], ids=["before the node is read", "before the node is marked"])
def test_an_uncordon_between_the_claim_and_the_mark_leaves_the_node_and_its_pods_alone(world, method):
    instance = world.node()
    world.pod("app", instance)
    untouched = marks(world, instance)
    called_off = threading.Event()

    @world.before_request
    def uncordon(sent, target):
        if sent == method and "/nodes" in target and not called_off.is_set() and stored(world, "open"):
            called_off.set()
            world.handle(command("uncordon", instance))
            world.forget()

    world.handle(command("drain", instance))

    assert called_off.is_set()
    assert (marks(world, instance), world.evictions()) == (untouched, [])
    assert (outcomes(world), stored(world, "open")) == (["uncordoned"], [])
    if method == "GET":  # A PATCH that was already on its way can only be refused or undone.
        assert world.writes() == []


def test_an_eviction_that_is_still_queued_when_the_drain_ends_is_not_sent(world):
    world.configure(drain_timeout="2m")
    instance, pods = world.node(), 24
    for number in range(pods):
        world.pod(f"app-{number}", instance)
    begun, begun_in_time, answer = [], [], threading.Event()

    @world.before_request
    def slow_evictions(_, target):
        if target.endswith("/eviction"):
            begun.append(target)
            answer.wait(HELD_SECONDS)

    def answer_once_ended(operation):
        if is_table_write(operation) and not answer.is_set() and stored(world, "done"):
            begun_in_time.extend(begun)
            answer.set()
            world.wait(lambda: len(world.evictions()) >= len(begun_in_time), "the evictions in flight")

    with after_aws_calls(world, answer_once_ended):
        drain = world.start(command("drain", instance))
        world.wait(lambda: len(begun) >= 16, "as many evictions as are sent at once")
        world.jump(120)
        assert drain.result(30)["outcome"] == "timed-out"

    assert 0 < len(begun_in_time) < pods
    assert len(begun) == len(begun_in_time)


@pytest.mark.parametrize("ending", ["uncordon", "hand-over"])
def test_an_eviction_that_is_being_confirmed_when_the_invocation_ends_is_not_sent(full, ending):
    full.configure(keep_available=True)
    instance, _ = full.node(), full.node()
    apart = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    full.workload("Deployment", "web", 2, affinity=affinity)
    full.ready(2)
    confirming, answer = [], threading.Event()

    @full.before_request
    def slow_look_for_another_replica(_, target):
        if target.endswith(f"/namespaces/{full.namespace}/pods"):
            confirming.append(threading.current_thread())
            answer.wait(HELD_SECONDS)

    drain = full.start(command("drain", instance))
    full.wait(lambda: confirming, "the look for another replica")
    if ending == "hand-over":
        full.jump(840)
        assert drain.result(20)["outcome"] == "in-progress"
    assert full.handle(command("uncordon", instance))["outcome"] == "uncordoned"
    drain.result(20)
    answer.set()
    confirming[0].join(HELD_SECONDS)

    assert full.evictions() == []
    assert ["deletionTimestamp" in pod["metadata"] for pod in full.pods(instance)] == [False]


# Safeguards that fail


@pytest.fixture
def refuse_the_label(world):
    """Have a real admission policy refuse the load balancer label."""
    policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
    bindings = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"
    metadata, probe = {"name": world.namespace}, f"probe-{world.namespace}"

    def is_refused():
        node = {"kind": "Node", "metadata": {"name": probe, "labels": {EXCLUDE: "true"}}}
        try:
            world.kube.call("POST", url("Node"), node, dryRun="All")
        except KubeError as error:
            return "label is reserved" in str(error)
        return False

    def refuse(reason):
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["nodes"]}
        expression = f"!has(object.metadata.labels) || !('{EXCLUDE}' in object.metadata.labels)"
        validation = {"expression": expression, "message": "that label is reserved", "reason": reason}
        policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
        binding = {"policyName": world.namespace, "validationActions": ["Deny"]}
        world.kube.call("POST", policies, {"metadata": metadata, "spec": policy})
        world.kube.call("POST", bindings, {"metadata": metadata, "spec": binding})
        world.wait(is_refused, "the policy to apply")

    yield refuse
    for collection in (bindings, policies):
        world.kube.call("DELETE", collection)
    world.wait(lambda: not is_refused(), "the policy to go")


def hurry_to_the_end(world, invocation):
    """The result that ends the drain, in this invocation or after later sweeps."""
    world.clock.hurry = True
    result = invocation.result(60)
    for _ in range(30):
        if result["outcome"] != "in-progress":
            break
        world.jump(60)
        result = sweep(world)[-1]
    return result


def assert_drained_without(safeguard, result, instance):
    assert (result["outcome"], result["lifecycle_result"], instance.killed) == ("drained", "CONTINUE", [])
    assert "without" in result["message"]
    assert safeguard in result["message"]


def seconds_held(world, instance):
    action = world.action(instance)
    return action.ended - action.started


@pytest.mark.parametrize(("reason", "status"), [("Invalid", 422), ("Forbidden", 403)])
@pytest.mark.parametrize("node", ["empty", "with a Local pod"])
def test_a_drain_goes_on_without_a_load_balancer_label_that_admission_refuses(
    world, refuse_the_label, reason, status, node
):
    world.configure(drain_timeout="20m")
    instance, _ = world.node(), world.node()
    serve(world, "web", **LOCAL)
    if node != "empty":
        world.pod("web", instance)
    refuse_the_label(reason)
    drain = world.start(world.terminate(instance))
    world.wait(
        lambda: status in [each["responseStatus"]["code"] for each in world.requests("patch", "nodes")], "the refusal"
    )

    assert_drained_without("load balancer", hurry_to_the_end(world, drain), instance)
    if node == "empty":
        assert seconds_held(world, instance) < 180


@pytest.mark.parametrize("status", [403, 504])
@pytest.mark.parametrize("timeout", ["20m", "1m"], ids=["with time to spare", "with the deadline inside the wait"])
def test_a_drain_goes_on_without_attachments_that_cannot_be_read(world, status, timeout):
    world.configure(drain_timeout=timeout)
    instance = world.node()
    world.pod_with_volume("db", instance)
    refused = []

    @world.before_request
    def no_attachments(_, target):
        if target.endswith("/volumeattachments"):
            refused.append(target)
            raise ClusterError("attachments cannot be listed", status)

    drain = world.start(world.terminate(instance))
    world.wait(lambda: refused and not world.pods(), "an empty node, and the refusal")

    assert_drained_without("volume", hurry_to_the_end(world, drain), instance)
    assert seconds_held(world, instance) < 180


# The plan and the drain


def reasons(result):
    return {pod["name"]: pod["reason"] for pod in result["pods"]}


@pytest.mark.parametrize("other_node", ["none", "not ready", "excluded"])
def test_the_plan_foresees_that_the_last_eligible_node_evicts_a_local_pod_at_once(world, other_node):
    instance = world.node()
    if other_node == "not ready":
        world.node(ready_after=None)
    if other_node == "excluded":
        world.kube.patch("Node", None, world.node().node, {"metadata": {"labels": {EXCLUDE: "true"}}})
    serve(world, "web", **LOCAL)
    world.pod("web", instance)

    of_the_node = world.handle(command("plan", instance))
    [of_all] = [each for each in world.handle({"command": "plan"})["results"] if each["node"] == instance.node]
    drained = world.start(world.terminate(instance)).result(20)

    assert states(drained) == {"web": ("evicted", "no-owner")}
    assert states(of_the_node) == states(of_all) == {"web": ("evict", "no-owner")}


def test_the_plan_and_the_drain_agree_with_every_feature_on(full):
    full.configure(keep_available=True, skip_pods="app=skipped", required_daemon_sets=[f"{full.namespace}/cni"])
    instance = full.node()
    full.workload("DaemonSet", "cni", tolerations=[{"operator": "Exists"}])
    full.workload("Deployment", "solo", 1)
    full.ready(2)
    for name in ("web", "solo", "stuck"):
        serve(full, name, **LOCAL)
    full.pod("web", instance)
    full.pod("skipped", instance)
    full.pod_with_volume("db", instance)
    full.stuck(instance)

    planned = full.handle(command("plan", instance))
    drain = full.start(full.terminate(instance))
    full.wait(lambda: full.get("web") is None and full.get("db") is None, "the evictions")
    full.jump(840)
    seen = reasons(drain.result(20))

    assert set(seen.values()) == {"daemon-set", "restarting", "no-owner", "skipped", "budget-never-allows"}
    assert reasons(planned) == seen


# An annotation that is stripped

# What someone else had set on the node before the drain.
THEIRS = {
    "nothing": {},
    "a cordon": {"spec": {"unschedulable": True}},
    "the label": {"metadata": {"labels": {EXCLUDE: "theirs"}}},
    "both": {"spec": {"unschedulable": True}, "metadata": {"labels": {EXCLUDE: "theirs"}}},
}


def blocked_behind_a_load_balancer(world, theirs):
    instance, _ = world.node(), world.node()
    world.kube.patch("Node", None, instance.node, THEIRS[theirs])
    serve(world, "web", type="NodePort")
    world.stuck(instance)
    return instance, marks(world, instance)


def wait_for_the_hold(world, instance):
    def has_begun():
        return "excluded_at" in world.node_of(instance)["metadata"].get("annotations", {}).get(ANNOTATION, "")

    world.wait(has_begun, "the hold in our annotation")


def strip(world, instance):
    world.kube.patch("Node", None, instance.node, {"metadata": {"annotations": {ANNOTATION: None}}})


@pytest.mark.parametrize(
    ("moment", "theirs"),
    [
        *product(["during an invocation", "between invocations"], ["nothing", "a cordon", "the label"]),
        *product(["just before uncordon"], ["nothing", "a cordon", "both"]),
    ],
)
def test_uncordon_restores_the_node_although_our_annotation_was_stripped(world, theirs, moment):
    instance, before = blocked_behind_a_load_balancer(world, theirs)
    drain = world.start(command("drain", instance))
    wait_for_the_hold(world, instance)
    if moment != "during an invocation":
        world.jump(840)
        assert drain.result(20)["outcome"] == "in-progress"
    strip(world, instance)
    if moment == "between invocations":
        drain = world.resume()
    if moment != "just before uncordon":
        wait_for_the_hold(world, instance)

    assert world.handle(command("uncordon", instance))["outcome"] == "uncordoned"

    drain.result(20)
    assert marks(world, instance) == before


@pytest.mark.parametrize("theirs", ["nothing", "a cordon", "the label"])
def test_a_node_that_returns_to_service_is_restored_although_our_annotation_was_stripped(world, theirs):
    instance, before = blocked_behind_a_load_balancer(world, theirs)
    drain = world.start(world.terminate(instance, "AutoScalingGroup"))
    wait_for_the_hold(world, instance)
    strip(world, instance)
    wait_for_the_hold(world, instance)
    world.unstick()
    world.wait(lambda: world.get("stuck") is None, "the eviction")
    world.jump(60)
    assert (drain.result(20)["outcome"], instance.state) == ("drained", "InService")

    world.sweep()

    assert marks(world, instance) == before
