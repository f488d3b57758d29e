"""One action, whatever comes in between: repeated events, kills, faults, and people who change their minds."""

import threading

import pytest
from steps import (
    BRIEFLY,
    GATE_PATIENCE,
    HELD_SECONDS,
    ONE_PASS,
    after_aws_calls,
    command,
    is_table_write,
    jump_to,
    marks,
    outcomes,
    published,
    stored,
    sweep,
)

from node_drainer.kube.cluster import ClusterError
from node_drainer.model.clock import from_text, to_text
from stand_ins import Killed
from world import metrics, sample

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
            world.handle(notice, ONE_PASS)
        elif hook_by == "its event":
            world.handle(world.event(instance), ONE_PASS)
        else:
            sweep(world, ONE_PASS)
        if position >= steps.index("notice"):
            [record] = [each for each in stored(world, "open") if each["instance_id"] == instance.id]
            given.add(record["deadline"] - issued)
    jump_to(world, issued + 120)
    sweep(world, ONE_PASS)
    ends = [record["outcome"] for record in stored(world, "done") if record["instance_id"] == instance.id]
    return given, ends, instance.state


@pytest.mark.parametrize("hook_by", ["its event", "the sweep"])
def test_a_spot_deadline_stays_in_any_order_of_events(world, hook_by):
    heard = {order: hear(world, order, hook_by) for order in SPOT_ORDERS}
    assert heard == dict.fromkeys(SPOT_ORDERS, ({120}, ["timed-out"], "Terminated"))


# Between completing the action and closing its record


def overdue(world, ended_by):
    """A blocked drain whose time is up, and the event that is going to end it."""
    world.configure(drain_timeout="2m", on_timeout="continue")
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
        invocation.exception(60)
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
    world.clock.skips_waits = True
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
    world.clock.skips_waits = True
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
        assert drain.result(60)["outcome"] == "timed-out"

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
    def slow_read_of_the_other_replicas(_, target):
        if target.endswith(f"/namespaces/{full.namespace}/pods"):
            confirming.append(threading.current_thread())
            answer.wait(HELD_SECONDS)

    drain = full.start(command("drain", instance))
    full.wait(lambda: confirming, "the look for another replica")
    if ending == "hand-over":
        full.jump(840)
        assert drain.result(60)["outcome"] == "in-progress"
    assert full.handle(command("uncordon", instance))["outcome"] == "uncordoned"
    drain.result(60)
    answer.set()
    confirming[0].join(HELD_SECONDS)

    assert full.evictions() == []
    assert ["deletionTimestamp" in pod["metadata"] for pod in full.pods(instance)] == [False]
