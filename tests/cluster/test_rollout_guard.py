"""The function guards a refresh by itself. No terminal takes part in these tests."""

import pytest
from rolling import (
    LAUNCH_FIRST,
    ONE_LOOK,
    TERMINATE_FIRST,
    WARM_UP,
    cancelled,
    crashing_rollout,
    either_way,
    next_to_go,
    old_nodes,
    start,
    started_event,
    stored,
    tainted,
    told,
    wait_for_a_crash,
)

from node_drainer.launch.fitness import STARTUP
from node_drainer_cli.rollouts import report
from node_drainer_sandbox.cluster.machine import DEAD_IMAGE
from world import metrics


@pytest.fixture(autouse=True)
def guarded(box, monkeypatch):
    monkeypatch.setattr(box.bus, "events", [])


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
