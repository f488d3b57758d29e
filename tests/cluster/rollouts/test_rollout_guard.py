"""When an instance refresh is cancelled, and when it is not. No terminal takes part in these tests."""

import io
import json
from functools import partial
from types import SimpleNamespace

import pytest
from rolling import (
    AS_TERRAFORM_DOES,
    FRAGILE,
    LAUNCH_FIRST,
    ONE_PASS,
    cancelled,
    diagnosed,
    either_way,
    gone,
    later,
    leave_no_way_back,
    line,
    old_nodes,
    one_app_on_each,
    play,
    prepare,
    start,
    started_event,
    stored,
    sweep,
    tainted,
    told,
    until_swept,
    watching,
)

from node_drainer import change_guard
from node_drainer.launch.fitness import STARTUP
from node_drainer_cli.reports import report
from node_drainer_sandbox.cluster.kubelet import CRASHES_ON_IMAGE
from node_drainer_sandbox.cluster.machine import DEAD_IMAGE
from world import metrics

SLOWLY = LAUNCH_FIRST | {"InstanceWarmup": 10**6}


def test_with_guard_rollouts_off_a_refresh_is_left_alone(world, monkeypatch):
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


@pytest.mark.parametrize("image", [DEAD_IMAGE, "is never Ready"])
def test_a_build_with_no_fit_node_after_launch_timeout_cancels_the_refresh(world, monkeypatch, capsys, image):
    old_nodes(world, 2)
    monkeypatch.setattr(world.fleet.groups[world.group], "ready_after", None)
    refresh = start(world, monkeypatch, image, SLOWLY)
    world.handle(started_event(world))
    later(world, 590)
    assert refresh.status == "InProgress"

    later(world, 11)

    cancelled(world, refresh)
    sweep(world)
    [event] = told(world)
    assert (event["outcome"], event["group"], event["refresh_id"]) == ("stopped", world.group, refresh.id)
    assert "was cancelled. New instance" in event["message"]
    assert (tainted(world), ("RolloutStopped", 1) in metrics(capsys)) == (set(), True)


@pytest.mark.parametrize("next_begins", [False, True])
def test_a_refresh_that_ends_before_its_nodes_have_joined_is_no_success(world, monkeypatch, next_begins):
    old = old_nodes(world, 1)
    refresh = start(world, monkeypatch, DEAD_IMAGE, AS_TERRAFORM_DOES)
    world.handle(started_event(world))
    play(world, lambda: gone(old) and refresh.status == "Successful")
    sweep(world)
    assert stored(world)[1] == []

    world.handle({"command": "roll", "step": "queue", "group": world.group}) if next_begins else later(world, 600)

    assert report(stored(world)[1][0], [])["ok"] is False
    assert ["nothing to cancel" in each["message"] for each in told(world)] == ([] if next_begins else [True])


def test_a_rejected_node_stops_the_refresh_before_any_old_node_goes(full, monkeypatch):
    old = old_nodes(full, 2)
    monkeypatch.setattr(full.fleet.groups[full.group], "taints", (STARTUP,))
    refresh = start(full, monkeypatch, DEAD_IMAGE)
    [new] = full.wait(lambda: full.fleet.members(full.group, "Pending:Wait"))
    event = full.event(new)
    full.jump(600)

    assert full.handle(event)["outcome"] == "rejected"

    cancelled(full, refresh)
    assert {each.state for each in old} == {"InService"}


def paused_by_a_crash(world, monkeypatch, waits=False):
    old = one_app_on_each(world, 4, **FRAGILE)
    leave_no_way_back(world, old)
    refresh = start(world, monkeypatch, "bad", AS_TERRAFORM_DOES, waits)
    play(world, lambda: line(world).paused)
    return refresh, old


@either_way
def test_the_first_workload_that_does_not_come_back_suspends_the_refresh(world, monkeypatch, waits):
    refresh, _ = paused_by_a_crash(world, monkeypatch, waits)

    later(world, 3600)

    assert (refresh.status, refresh.group.suspended) == ("InProgress", {"InstanceRefresh"})
    [(pod, _)], message = world.evictions(), told(world)[-1]["message"]
    assert ("may be at fault" in message, f"{pod[:5]} did not come back" in message) == (True, True)
    *_, blocker = world.handle({"command": "roll", "step": "preflight", "group": world.group})["blockers"]
    assert f"{pod[:5]} down" in blocker
    world.kube.patch("Deployment", world.namespace, pod[:5], {"spec": {"replicas": 0}})
    world.wait(lambda: " down" not in str(world.handle({"command": "roll", "step": "preflight", "group": world.group})))


def test_a_refresh_is_suspended_while_a_bad_image_is_suspect_and_cancelled_after_its_second_trial(world, monkeypatch):
    old = old_nodes(world, 3)
    world.workload("Deployment", "web", 3, **FRAGILE)
    world.ready(3)
    refresh = start(world, monkeypatch, "bad", AS_TERRAFORM_DOES | {"MinHealthyPercentage": 90, "InstanceWarmup": 30})
    assert diagnosed(world)["image_at_fault"] is None
    later(world, 500)
    assert (refresh.status, refresh.group.suspended, len(refresh.old)) == ("InProgress", {"InstanceRefresh"}, 2)

    until_swept(world, lambda: refresh.status.startswith("Cancel"), every=30)

    [event] = world.wait(lambda: [each for each in told(world) if "was cancelled" in each["message"]])
    assert ("The image is at fault" in event["message"], event["image_at_fault"]) == (True, True)
    assert ([each.state for each in old], refresh.group.suspended) == (
        ["Terminating:Wait", "InService", "InService"],
        set(),
    )
    world.ready(3)


def test_uninstalling_resumes_a_refresh_that_we_suspended_even_if_the_cluster_is_away(world, monkeypatch):
    refresh, _ = paused_by_a_crash(world, monkeypatch)
    until_swept(world, lambda: refresh.group.suspended)
    world.cut_route(monkeypatch)
    world.configure()
    world.handle({"command": "tidy", "uninstalling": True})
    assert refresh.group.suspended == set()


def test_a_suspension_that_we_may_not_end_is_a_problem_of_each_sweep(world, monkeypatch):
    refresh, _ = paused_by_a_crash(world, monkeypatch)
    until_swept(world, lambda: refresh.group.suspended)
    with monkeypatch.context() as patch:
        world.revoke("autoscaling:ResumeProcesses", patch)
        world.box.refreshes.cancel(world.group, waits=False)
        for _ in range(2):
            world.jump(120)
            world.wait(lambda: "ResumeProcesses" in str(world.sweep()[0]["problems"]))
    until_swept(world, lambda: not refresh.group.suspended)


def test_uninstalling_stops_at_a_suspension_that_we_may_not_end_until_a_person_has(world, monkeypatch):
    refresh, _ = paused_by_a_crash(world, monkeypatch)
    until_swept(world, lambda: refresh.group.suspended)
    assert [each for each in world.handle({"command": "check"})["warnings"] if "suspended" in each["name"]] == []
    world.revoke("autoscaling:ResumeProcesses", monkeypatch)
    tidy = partial(world.handle, {"command": "tidy", "uninstalling": True})
    aws = SimpleNamespace(call=lambda *_, **__: {"Payload": io.BytesIO(json.dumps(tidy()).encode())})

    with pytest.raises(change_guard.StillHeld, match=f"resume-processes --auto-scaling-group-name {world.group}"):
        change_guard._take_marks_off(aws, "drainer", uninstalling=True)

    world.revoke("autoscaling:SuspendProcesses", monkeypatch)
    refresh.group.suspended.clear()
    assert tidy()["outcome"] == "uncordoned"


def paused_by_a_person(world, monkeypatch):
    old_nodes(world, 2)
    refresh = start(world, monkeypatch, "v2", SLOWLY)
    world.handle(started_event(world))
    return refresh, partial(world.handle, {"command": "pause", "group": world.group})


def test_a_pause_suspends_the_refresh_while_the_cluster_is_away(world, monkeypatch):
    refresh, pause = paused_by_a_person(world, monkeypatch)
    world.cut_route(monkeypatch)
    world.configure()
    assert (pause()["outcome"], refresh.group.suspended) == ("stopped", {"InstanceRefresh"})


def test_a_suspension_is_announced_every_four_hours_although_no_node_is_in_line(world, monkeypatch):
    _, pause = paused_by_a_person(world, monkeypatch)
    pause()
    later(world, 4 * 3600 + 60)
    assert len(told(world)) == 2


def test_a_disabled_stack_suspends_nothing(world, monkeypatch):
    refresh, pause = paused_by_a_person(world, monkeypatch)
    world.configure(enabled=False)
    pause()
    assert refresh.group.suspended == set()


def test_a_suspended_group_that_is_no_longer_ours_is_a_problem_and_can_be_let_go(world, monkeypatch):
    refresh, pause = paused_by_a_person(world, monkeypatch)
    pause()
    world.configure(auto_scaling_groups=["batch"])
    assert "resume-processes" in str(world.sweep()[0]["problems"])
    assert world.handle({"command": "unpause", "group": world.group})["outcome"] == "resumed"
    assert (refresh.group.suspended, "resume-processes" in str(world.sweep()[0]["problems"])) == (set(), False)


def test_a_cancellation_that_waits_for_the_nodes_of_a_pause_is_made_again_without_waiting(world, monkeypatch):
    refresh, _ = paused_by_a_crash(world, monkeypatch)
    world.box.refreshes.cancel(world.group)
    later(world, 1)
    assert refresh.status == "Cancelling"
    later(world, 61)
    world.wait(lambda: refresh.status == "Cancelled")
    assert world.fleet.open_actions()


def reverted(world, monkeypatch, refresh, preferences):
    world.box.refreshes.cancel(world.group, waits=False)
    cancelled(world, refresh)
    world.jump(2)
    monkeypatch.setattr(world.box.refreshes, "waits_for_hooks", False)
    world.fleet.groups[world.group].revise("v1")
    return world.box.refreshes.start(world.group, preferences)


def test_the_refresh_that_leads_back_is_not_cancelled_and_the_line_keeps_its_pace(world, monkeypatch):
    world.configure(max_draining="1")  # A share would depend on how far the bad refresh gets before it is suspended.
    refresh, old = paused_by_a_crash(world, monkeypatch)
    until_swept(world, lambda: refresh.group.suspended)
    bad = [each for each in world.fleet.members(world.group, "InService") if each not in old]

    with watching(world) as seen:
        back = reverted(world, monkeypatch, refresh, AS_TERRAFORM_DOES)
        until_swept(world, lambda: gone(old + bad))

    world.wait(lambda: back.status == "Successful")
    assert max(seen.moving) <= 1


def test_a_refresh_to_a_good_image_is_not_cancelled_even_if_its_nodes_fail_too(world, monkeypatch):
    refresh, _ = paused_by_a_crash(world, monkeypatch)
    monkeypatch.setattr(world.fleet.groups[world.group], "ready_after", None)
    back = reverted(world, monkeypatch, refresh, SLOWLY)
    until_swept(world, lambda: back.warming)
    later(world, 700)
    assert back.status == "InProgress"


@pytest.mark.parametrize("held_by", ["a budget", "keep_available"])
def test_a_drain_that_a_crashing_replacement_holds_up_suspends_the_refresh_long_before_its_deadline(
    full, monkeypatch, held_by
):
    prepare(full, monkeypatch).configure(
        launch_gate=False, keep_available=held_by == "keep_available", on_timeout="continue"
    )
    monkeypatch.delitem(full.fleet.groups[full.group].hooks, f"{full.name}-launch")
    first, replicas = full.node(), 2 if held_by == "a budget" else 1
    full.workload("Deployment", "first", replicas, **FRAGILE)
    full.ready(replicas)
    leave_no_way_back(full, [first])
    if held_by == "a budget":
        full.budget("first", maxUnavailable=1)
    refresh = start(full, monkeypatch, "bad", AS_TERRAFORM_DOES)
    play(full, lambda: "'restartCount': 3" in str(full.pods()))
    sweep(full)
    later(full, 301)

    assert refresh.group.suspended == {"InstanceRefresh"}
    assert [each["name"] for each in told(full)[0]["workloads"]] == ["first"]
    assert (first.state, len(full.pods(first))) == ("Terminating:Wait", 1)


def test_a_broken_release_of_an_application_cancels_nothing_and_pauses_nothing(world, monkeypatch):
    first, _ = one_app_on_each(world, 2, spec={"strategy": {"type": "Recreate"}})
    refresh = start(world, monkeypatch, "v2", SLOWLY)
    assert world.handle(world.replace(first))["recovered"] is True
    broken = {"metadata": {"annotations": {CRASHES_ON_IMAGE: "v2"}}}
    world.kube.patch("Deployment", world.namespace, "app-0", {"spec": {"template": broken}})
    world.wait(lambda: "'restartCount': 3" in str(world.pods()))
    sweep(world)
    later(world, 900)
    assert (refresh.status, told(world)) == ("InProgress", [])


def test_a_drain_that_times_out_cancels_nothing(world, monkeypatch):
    world.configure(on_timeout="continue")
    first, _ = old_nodes(world, 2)
    world.stuck(first)
    refresh = start(world, monkeypatch, "v2", SLOWLY)
    world.wait(lambda: all(refresh.warming.values()))
    event = world.replace(first)
    world.wait(lambda: world.handle(event, ONE_PASS) and world.records()[0].mark, "its turn")
    world.jump(3600)
    assert (world.handle(event)["outcome"], refresh.status, told(world)) == ("timed-out", "InProgress", [])


def test_a_rollback_is_only_watched(world, monkeypatch):
    old_nodes(world, 2)
    version = world.fleet.groups[world.group].version_of(DEAD_IMAGE)
    refresh = start(world, monkeypatch, "v1", SLOWLY, LaunchTemplate={"Version": str(version)})
    world.handle(started_event(world))
    monkeypatch.setattr(refresh.group, "suspended", {"InstanceRefresh"})
    world.box.refreshes.roll_back(world.group)
    later(world, 700)

    refusal = world.handle({"command": "roll", "step": "cancel", "group": world.group})

    assert (refresh.status, tainted(world), told(world)) == ("RollbackInProgress", set(), [])
    assert "rolling back" in refusal["message"]


def test_a_cancellation_that_fails_is_reported_and_tried_again(world, monkeypatch):
    old_nodes(world, 1)
    refresh = start(world, monkeypatch, DEAD_IMAGE, SLOWLY)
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
    world.configure(guard_rollouts=False)
    old_nodes(world, 1)
    world.handle({"command": "roll", "group": world.group, "step": "queue", "by": "ann"})
    refresh = start(world, monkeypatch, DEAD_IMAGE, SLOWLY)
    world.jump(601)
    world.sweep()
    cancelled(world, refresh)
    world.sweep()
    assert [each.asked_by for each in stored(world)[1]] == ["ann"]


def test_a_person_can_cancel_while_the_cluster_and_the_table_are_down(world, monkeypatch):
    old_nodes(world, 1)
    refresh = start(world, monkeypatch, "v2")
    world.cut_route(monkeypatch)
    world.fail("dynamodb")
    assert world.handle({"command": "roll", "step": "cancel", "group": world.group})["outcome"] == "stopped"
    cancelled(world, refresh)
