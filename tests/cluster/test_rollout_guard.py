"""The function guards a refresh by itself. No terminal takes part in these tests."""

import time

import pytest

from node_drainer.clock import from_text
from node_drainer.launch.fitness import STARTUP
from node_drainer.rollouts.rollout import Rollouts
from node_drainer_cli.rollouts import report
from node_drainer_sandbox.cluster.kubelet import CRASHES_ON_IMAGE, ready_condition
from node_drainer_sandbox.cluster.machine import DEAD_IMAGE
from world import metrics, sample, states

OUTGOING = "node-drainer/outgoing"
FRAGILE = {"annotations": {CRASHES_ON_IMAGE: "bad"}}
ONE_LOOK = 60
WARM_UP = 200
LAUNCH_FIRST = {"MinHealthyPercentage": 100, "InstanceWarmup": WARM_UP}
TERMINATE_FIRST = {"MinHealthyPercentage": 70, "InstanceWarmup": 0}
either_way = pytest.mark.parametrize("waits", [False, True], ids=["runs ahead", "waits for hooks"])


@pytest.fixture(autouse=True)
def guarded(box, monkeypatch):
    monkeypatch.setattr(box.bus, "events", [])


def old_nodes(world, count):
    return [world.node(age=60) for _ in range(count)]


def start(world, monkeypatch, image, preferences=LAUNCH_FIRST, waits=False, **desired):
    """As Terraform or CloudFormation would. Only guard_rollouts makes it ours."""
    world.configure(guard_rollouts=True)
    monkeypatch.setattr(world.box.refreshes, "waits_for_hooks", waits)
    monkeypatch.setattr(world.fleet.groups[world.group], "image", image)
    refresh = world.box.refreshes.start(world.group, preferences, desired or None)
    world.wait(lambda: refresh.warming)
    return refresh


def started_event(world):
    return sample("refresh") | {"detail": {"AutoScalingGroupName": world.group}}


def next_to_go(world, refresh):
    """Let the new node warm up, and return the old one that the hook then holds."""
    world.wait(lambda: refresh.warming and all(refresh.warming.values()))
    held = world.fleet.members(world.group, "Terminating:Wait")
    world.jump(WARM_UP)
    return world.wait(
        lambda: [each for each in world.fleet.members(world.group, "Terminating:Wait") if each not in held]
    )[0]


def tainted(world):
    return {each["metadata"]["name"] for each in world.kube.items("Node") if OUTGOING in str(each["spec"])}


def told(world):
    return [each["detail"] for each in world.box.bus.events if each["detail-type"] == "Rollout Stopped"]


def stored(world):
    rollouts = Rollouts(world.runtime.table)
    return list(rollouts.open.all(print)), list(rollouts.done.all(print))


def cancelled(world, refresh):
    assert refresh.status in ("Cancelling", "Cancelled")
    world.wait(lambda: refresh.status == "Cancelled")


def test_a_refresh_is_left_alone_unless_guarding_is_on(world, monkeypatch):
    old_nodes(world, 1)
    start(world, monkeypatch, "v2")
    world.configure(guard_rollouts=False)
    assert world.handle(started_event(world))["outcome"] == "ignored"
    world.sweep()
    assert (stored(world), world.writes()) == (([], []), [])


@pytest.mark.parametrize("event_is_lost", [False, True])
def test_old_nodes_are_tainted_until_the_refresh_ends_however_it_ends(world, monkeypatch, event_is_lost):
    old = old_nodes(world, 2)
    refresh = start(world, monkeypatch, "v2")
    world.sweep() if event_is_lost else world.handle(started_event(world))
    assert tainted(world) == {each.node for each in old}

    world.box.refreshes.cancel(world.group)
    cancelled(world, refresh)
    world.sweep()

    [], [rollout] = stored(world)
    assert (tainted(world), told(world)) == (set(), [])
    assert (rollout.status, rollout.old_images, rollout.new_images) == ("Cancelled", ["v1"], ["v2"])


@either_way
def test_an_image_that_never_joins_is_stopped_at_launch_timeout_without_the_gate(world, monkeypatch, capsys, waits):
    world.configure(launch_timeout="5m")
    old_nodes(world, 4)
    refresh = start(world, monkeypatch, DEAD_IMAGE, waits=waits)
    world.handle(started_event(world))
    next_to_go(world, refresh)
    world.sweep()
    assert refresh.status == "InProgress"

    world.jump(300 - WARM_UP)
    world.sweep()

    cancelled(world, refresh)
    [event] = told(world)
    assert (event["outcome"], event["group"], event["refresh_id"]) == ("stopped", world.group, refresh.id)
    assert "was cancelled" in event["message"]
    assert "has not joined the cluster" in event["message"]
    assert (len(refresh.old), tainted(world), ("RolloutStopped", 1) in metrics(capsys)) == (3, set(), True)
    world.sweep()
    assert len(told(world)) == 1


def test_a_refresh_that_ends_before_its_nodes_have_joined_is_no_success(world, monkeypatch):
    old_nodes(world, 1)
    refresh = start(world, monkeypatch, DEAD_IMAGE)
    world.handle(started_event(world))
    world.handle(world.event(old := next_to_go(world, refresh)))
    world.wait(lambda: (old.state, refresh.status) == ("Terminated", "Successful"))
    world.sweep()
    assert stored(world)[1] == []

    world.jump(600)
    world.sweep()

    assert "has not joined" in stored(world)[1][0].trouble
    assert "nothing to cancel" in told(world)[0]["message"]


@either_way
def test_a_rejected_node_stops_the_refresh_before_any_old_node_goes(full, monkeypatch, waits):
    old = old_nodes(full, 2)
    monkeypatch.setattr(full.fleet.groups[full.group], "taints", (STARTUP,))
    refresh = start(full, monkeypatch, DEAD_IMAGE, waits=waits)
    [new] = full.wait(lambda: full.fleet.members(full.group, "Pending:Wait"))
    event = full.event(new)
    full.jump(600)

    assert full.handle(event)["outcome"] == "rejected"

    cancelled(full, refresh)
    assert ({each.state for each in old}, len(full.fleet.instances)) == ({"InService"}, 3)


def test_the_refresh_is_cancelled_before_the_hook_lets_it_take_the_next_node(world, monkeypatch):
    world.configure(drain_timeout="2m")
    first, *others = old_nodes(world, 3)
    world.stuck(first)
    refresh = start(world, monkeypatch, "v2", TERMINATE_FIRST, waits=True)
    world.wait(lambda: first.state == "Terminating:Wait")
    world.handle(event := world.event(first), ONE_LOOK)
    world.jump(120)

    assert world.handle(event)["outcome"] == "timed-out"

    order = [each.action for each in world.calls("autoscaling:C")]
    assert order == ["autoscaling:CancelInstanceRefresh", "autoscaling:CompleteLifecycleAction"]
    cancelled(world, refresh)
    assert ({each.state for each in others}, "ended as timed-out" in told(world)[0]["message"]) == ({"InService"}, True)


def crashing_rollout(world, monkeypatch, waits, replicas=1):
    """The first node's app will crash on the new node. The second node's has yet to be moved."""
    world.configure(recovery_timeout="1m")
    [first] = old_nodes(world, 1)
    world.workload("Deployment", "first", replicas, **FRAGILE)
    world.ready(replicas)
    second, _ = old_nodes(world, 2)
    world.pod("second", second)
    refresh = start(world, monkeypatch, "bad", waits=waits)
    world.handle(started_event(world))
    assert next_to_go(world, refresh) is first
    return refresh, first, second


def wait_for_a_crash(world):
    world.wait(lambda: "CrashLoopBackOff" in str(world.pods()), "a crash")
    world.passes()


@either_way
def test_the_first_workload_that_does_not_come_back_stops_the_refresh(world, monkeypatch, waits):
    refresh, first, second = crashing_rollout(world, monkeypatch, waits)
    drain = world.start(world.event(first))
    wait_for_a_crash(world)
    assert refresh.status == "InProgress"

    world.jump(61)

    assert drain.result(20)["recovered"] is False
    cancelled(world, refresh)
    [event] = told(world)
    assert f"Deployment {world.namespace}/first did not come back" in event["message"]
    assert (second.state, "CrashLoopBackOff" in event["message"]) == ("InService", True)
    [blocker] = world.handle({"command": "roll", "step": "preflight", "group": world.group})["blockers"]
    assert f"{world.namespace}/first down" in blocker
    world.kube.patch("Deployment", world.namespace, "first", {"spec": {"replicas": 0}})
    world.wait(lambda: not world.handle({"command": "roll", "step": "preflight", "group": world.group})["blockers"])


@pytest.mark.parametrize("held_by", ["a budget", "keep_available"])
def test_a_drain_that_a_crashing_replacement_holds_up_stops_the_refresh_long_before_its_deadline(
    full, monkeypatch, held_by
):
    full.configure(launch_gate=False, keep_available=held_by == "keep_available", on_timeout="continue")
    monkeypatch.delitem(full.fleet.groups[full.group].hooks, f"{full.name}-launch")
    refresh, first, _ = crashing_rollout(full, monkeypatch, False, replicas=2 if held_by == "a budget" else 1)
    if held_by == "a budget":
        full.budget("first", maxUnavailable=1)
    # Kubernetes stamps pods in real time, which the warm-up has left behind.
    full.action(first).started -= WARM_UP
    full.box.clock.offset = 0
    full.start(full.event(first))
    wait_for_a_crash(full)
    full.sweep()
    assert refresh.status == "InProgress"

    full.jump(62)
    full.sweep()

    cancelled(full, refresh)
    assert [each["name"] for each in told(full)[0]["workloads"]] == ["first"]
    assert (first.state, len(full.pods(first))) == ("Terminating:Wait", 1)


def test_a_drain_evicts_nothing_while_an_earlier_one_waits_for_recovery_or_has_failed_it(world, monkeypatch):
    refresh, first, second = crashing_rollout(world, monkeypatch, waits=False)
    world.configure(recovery_timeout="10m")
    earlier = world.start(world.event(first))
    wait_for_a_crash(world)
    assert next_to_go(world, refresh) is second
    world.wait(lambda: world.records()[0].emptied)
    event = world.event(second)

    waiting = world.handle(event, ONE_LOOK)
    assert (states(waiting), first.node in waiting["pods"][0]["message"]) == ({"second": ("waiting", "rollout")}, True)
    world.jump(600 - WARM_UP)
    assert earlier.result(20)["recovered"] is False
    assert "The rollout was stopped" in world.handle(event, ONE_LOOK)["pods"][0]["message"]
    world.handle({"command": "roll", "step": "queue", "group": world.group})
    assert "A later rollout" in world.handle(event, ONE_LOOK)["pods"][0]["message"]

    world.jump(1800)
    assert world.handle(event)["outcome"] == "drained"


def test_a_drain_goes_on_once_the_earlier_one_has_recovered(world, monkeypatch):
    refresh, first, second = crashing_rollout(world, monkeypatch, waits=False)
    world.configure(recovery_timeout="10m")
    earlier = world.start(world.event(first))
    wait_for_a_crash(world)
    next_to_go(world, refresh)
    world.wait(lambda: world.records()[0].emptied)
    later = world.start(world.event(second))
    world.passes()
    assert not world.terminating("second")

    [crashing] = [each for each in world.pods() if each["metadata"]["labels"]["app"] == "first"]
    world.kube.patch("Deployment", world.namespace, "first", {"spec": {"replicas": 0}})
    world.wait(lambda: world.get(crashing["metadata"]["name"]) is None)
    world.wait(lambda: later.done() or world.jump(2))

    assert (earlier.result(20)["recovered"], later.result()["outcome"], told(world)) == (True, "drained", [])


def test_a_rollback_is_only_watched(world, monkeypatch):
    world.configure(drain_timeout="2m")
    old_nodes(world, 2)
    version = world.fleet.groups[world.group].version_of("v2")
    refresh = start(world, monkeypatch, "v1", LaunchTemplate={"Version": str(version)})
    world.handle(started_event(world))
    world.stuck(first := next_to_go(world, refresh))
    world.handle(event := world.event(first), ONE_LOOK)
    world.box.refreshes.roll_back(world.group)
    world.jump(120)

    assert world.handle(event)["outcome"] == "timed-out"
    world.sweep()
    refusal = world.handle({"command": "roll", "step": "cancel", "group": world.group})

    assert (refresh.status, tainted(world), told(world)) == ("RollbackInProgress", set(), [])
    assert "rolling back" in refusal["message"]


def test_only_the_rollouts_own_nodes_count(world, monkeypatch):
    world.configure(drain_timeout="1m")
    _, spot = old_nodes(world, 2)
    refresh = start(world, monkeypatch, "v2")
    world.handle(started_event(world))
    world.stuck(spot)
    world.stuck(new := world.node(), "on-new")
    drains = [world.start(world.notice(spot)), world.start(world.terminate(new))]
    world.passes()
    world.jump(121)

    assert [each.result(20)["outcome"] for each in drains] == ["timed-out"] * 2
    world.sweep()

    assert (refresh.status, told(world)) == ("InProgress", [])


def test_a_cancellation_that_fails_is_reported_and_tried_again(world, monkeypatch):
    old_nodes(world, 1)
    refresh = start(world, monkeypatch, DEAD_IMAGE, LAUNCH_FIRST | {"InstanceWarmup": 3600})
    world.handle(started_event(world))
    world.fail("autoscaling:CancelInstanceRefresh")
    world.jump(601)
    assert "Cannot guard the rollout" in world.sweep()[0]["problems"][0]
    assert "yourself" in told(world)[0]["message"]
    world.heal()
    world.sweep()
    cancelled(world, refresh)


def test_a_queued_groups_taints_go_once_its_terminal_is_silent(world):
    [old] = old_nodes(world, 1)
    command = {"command": "roll", "group": world.group}
    world.handle(command | {"step": "queue"})
    for _ in range(2):
        world.jump(200)
        world.handle(command | {"step": "follow"})
        world.sweep()
    assert tainted(world) == {old.node}
    world.jump(300)
    world.sweep()
    assert (tainted(world), stored(world)) == (set(), ([], []))


def test_a_refresh_whose_terminal_died_just_after_starting_it_is_guarded(world, monkeypatch):
    old_nodes(world, 1)
    world.handle({"command": "roll", "group": world.group, "step": "queue", "by": "ann"})
    refresh = start(world, monkeypatch, DEAD_IMAGE, LAUNCH_FIRST | {"InstanceWarmup": 3600})
    world.configure(guard_rollouts=False)
    world.jump(601)
    world.sweep()
    cancelled(world, refresh)
    world.sweep()
    assert [each.asked_by for each in stored(world)[1]] == ["ann"]


def test_a_drain_does_not_wait_for_an_earlier_one_that_waits_for_it(world, monkeypatch):
    """The first node's pod has moved to the second, which is leaving too."""

    def running(instance):
        pods = world.wait(lambda: [each for each in world.pods(instance) if each["status"]["phase"] == "Running"])
        return pods[0]["metadata"]["name"]

    world.configure(recovery_timeout="10m")
    [first] = old_nodes(world, 1)
    world.workload("Deployment", "web", 1, annotations={"sandbox/ready": "false"})
    world.set_status(running(first), conditions=[ready_condition("True")])
    # Kubernetes stamps pods in whole seconds, and the replacement must be the younger.
    created = from_text(world.pods(first)[0]["metadata"]["creationTimestamp"])
    world.wait(lambda: time.time() >= created + 1)
    [second] = old_nodes(world, 1)
    refresh = start(world, monkeypatch, DEAD_IMAGE, LAUNCH_FIRST | {"InstanceWarmup": 3600})
    world.handle(started_event(world))
    earlier = world.start(world.terminate(first))
    world.wait(lambda: world.pods(second) and world.records()[0].emptied)
    third, moved = world.node(), running(second)
    world.jump(2)
    world.start(world.terminate(second))
    world.wait_marked(second)

    world.set_status(moved, conditions=[ready_condition("True")])

    world.wait(lambda: world.pods(third) or earlier.done() or world.jump(1))
    assert not earlier.done()
    world.set_status(running(third), conditions=[ready_condition("True")])
    assert (earlier.result(20)["recovered"], refresh.status) == (True, "InProgress")


def test_a_held_drain_stays_held_although_calls_fail(world, monkeypatch):
    refresh, first, second = crashing_rollout(world, monkeypatch, waits=False)
    world.configure(recovery_timeout="10m")
    earlier = world.start(world.event(first))
    wait_for_a_crash(world)
    next_to_go(world, refresh)
    world.wait(lambda: world.records()[0].emptied)
    world.handle(event := world.event(second), ONE_LOOK)
    world.fail("autoscaling:DescribeInstanceRefreshes")
    world.jump(600 - WARM_UP)
    assert (earlier.result(20)["recovered"], told(world)) == (False, [])

    assert states(world.handle(event, ONE_LOOK)) == {"second": ("waiting", "rollout")}
    world.fail("dynamodb:Query")
    assert states(world.handle(event, ONE_LOOK)) == {"second": ("waiting", "rollout")}


def test_a_rollout_that_the_next_one_cuts_short_is_no_success(world, monkeypatch):
    old_nodes(world, 1)
    refresh = start(world, monkeypatch, DEAD_IMAGE)
    world.handle(started_event(world))
    world.handle(world.event(old := next_to_go(world, refresh)))
    world.wait(lambda: (old.state, refresh.status) == ("Terminated", "Successful"))

    world.handle({"command": "roll", "step": "queue", "group": world.group})

    [cut_short] = stored(world)[1]
    assert (report(cut_short, [])["ok"], "Successful" in report(cut_short, [])["message"]) == (False, False)


def test_a_person_can_cancel_while_the_cluster_and_the_table_are_down(world, monkeypatch):
    old_nodes(world, 1)
    refresh = start(world, monkeypatch, "v2")
    world.cut_route(monkeypatch)
    world.fail("dynamodb")
    assert world.handle({"command": "roll", "step": "cancel", "group": world.group})["outcome"] == "stopped"
    cancelled(world, refresh)


def test_the_preflight_refuses_while_a_workload_that_was_left_down_gets_no_pod(world):
    world.configure(recovery_timeout="1m")
    instance = world.node()
    world.workload("Deployment", "web", 1)
    world.ready(1)
    world.node()
    quota = {"metadata": {"namespace": world.namespace, "name": "none"}, "spec": {"hard": {"pods": "0"}}}
    world.kube.call("POST", f"/api/v1/namespaces/{world.namespace}/resourcequotas", quota)
    full = {"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}  # No quota controller runs.
    world.kube.call("PATCH", f"/api/v1/namespaces/{world.namespace}/resourcequotas/none/status", full)
    drain = world.start(world.terminate(instance))
    world.wait(lambda: drain.done() or world.jump(1))
    assert drain.result()["recovered"] is False

    [blocker] = world.handle({"command": "roll", "step": "preflight", "group": world.group})["blockers"]

    assert f"{world.namespace}/web down" in blocker


@pytest.mark.parametrize(("launch_timeout", "warned"), [("2m", True), ("10m", False)])
def test_the_preflight_warns_if_the_warm_up_that_roll_sends_is_short(world, launch_timeout, warned):
    world.configure(launch_timeout=launch_timeout, recovery_timeout="5m")
    answer = world.handle({"command": "roll", "step": "preflight", "group": world.group})
    assert ("warm-up is only 1m" in " ".join(answer["warnings"])) == warned
