"""Trouble pauses a group, and its nodes keep their pods. All on default settings."""

import json

import pytest
from rolling import (
    FRAGILE,
    cordoned,
    facts,
    gone,
    later,
    leave_no_way_back,
    line,
    marked,
    one_app_on_each,
    play,
    stored,
    sweep,
    told,
    watching,
)
from steps import EXCLUDE

from node_drainer_sandbox.cluster.kubelet import CRASHES_ON_IMAGE
from node_drainer_sandbox.cluster.machine import DEAD_IMAGE
from world import metrics, states

HOUR = 3600


def paused_by_a_crash(world, nodes=3):
    """Returns the node that was emptied and opened again, and the others. No old node takes a pod, so none retreats."""
    old = one_app_on_each(world, nodes, **FRAGILE)
    leave_no_way_back(world, old)
    world.box.updates.start(world.group, "bad")
    play(world, lambda: line(world).paused and len(line(world).waiting) == nodes)
    world.wait(lambda: sum(each.in_line and each.handed_over for each in world.records()) == nodes)
    return old[0], old[1:]


def keep_their_pods(world, instances):
    nodes = [world.node_of(each) for each in instances]
    assert not any(each["spec"].get("unschedulable") or EXCLUDE in each["metadata"]["labels"] for each in nodes)
    return all(each.state == "Terminating:Wait" and len(world.pods(each)) == 1 for each in instances)


def test_a_crashing_image_costs_one_nodes_pods_and_the_others_are_still_held_20_hours_later(world, capsys):
    first, others = paused_by_a_crash(world, nodes=2)
    [event] = told(world)
    for fact in ("app-0 did not come back", "image bad", "aws cloudformation cancel-update-stack --stack-name nodes"):
        assert fact in event["message"]
    assert metrics(capsys).count(("RolloutStopped", 1)) == 1

    for _ in range(5):
        later(world, 4 * HOUR + 12)

    assert (keep_their_pods(world, others), first.state, len(world.evictions())) == (True, "Terminating:Wait", 1)
    assert (len(told(world)), "That is in 2" in told(world)[-1]["message"]) == (6, True)
    assert told(world, "Drain Blocked") == []


@pytest.mark.parametrize("image", ["bad", DEAD_IMAGE])
def test_reverting_the_image_lifts_the_pause_with_no_command_of_ours(world, image):
    old = one_app_on_each(world, 3, **FRAGILE)
    with watching(world) as seen:
        world.box.updates.start(world.group, image)
        # The emptied node may go, if its pod is back on another old node before it has opened again.
        play(world, lambda: len(line(world).waiting) == 3 or len(told(world)) == 2)
        play(world, lambda: image == DEAD_IMAGE or facts(world).trials)
        if image == DEAD_IMAGE:
            later(world, 590)
            assert told(world) == []
            later(world, 11)
            assert (world.evictions(), "no node has joined" in told(world)[0]["message"]) == ([], True)
        play(world, lambda: line(world).paused and world.box.updates.all[world.group].done)
        bad = world.fleet.members(world.group, "InService")
        world.jump(2)

        world.box.updates.start(world.group, "v1")
        play(world, lambda: gone(old + bad) or world.jump(1) or (int(world.clock.now()) % 20 == 0 and sweep(world)))

    world.ready(3)
    # The pod that moved back may share an old node with another.
    assert (max(seen.moving) <= 1 + (image == "bad"), seen.pods["app-1"], seen.pods["app-2"]) == (True, 2, 2)
    assert (len(told(world)) <= 2, len(told(world, "Rollout Resumed"))) == (True, 1)
    later(world, 301)
    assert (marked(world), stored(world)[0]) == (set(), [])


def test_a_node_that_was_ready_once_is_no_replacement(world):
    [instance] = one_app_on_each(world, 1)
    world.handle({"command": "pause", "group": world.group})
    event = world.replace(instance)
    new = world.fleet.launch(world.group)
    world.handle(event)
    world.box.kubelets.go_silent(new.node, since=world.clock.now())
    world.handle({"command": "unpause", "group": world.group})
    later(world, 601)
    assert (world.evictions(), "is not Ready" in line(world).paused) == ([], True)


def test_a_pause_stands_when_cluster_autoscaler_gives_up_on_instances_that_never_join(world):
    one_app_on_each(world, 2)
    world.box.updates.start(world.group, DEAD_IMAGE)
    play(world, lambda: len(line(world).waiting) == 2 and world.box.updates.all[world.group].done)
    later(world, 900)
    for instance in world.fleet.members(world.group, "InService"):
        world.fleet.terminate(instance)
    later(world, 60)
    assert (world.evictions(), bool(line(world).paused)) == ([], True)


@pytest.mark.parametrize("cure", ["fixed", "deleted", "scaled to zero"])
def test_the_pause_lifts_at_the_first_sweep_after_the_trouble_has_gone(world, cure):
    paused_by_a_crash(world, nodes=2)
    if cure == "deleted":
        world.kube.delete("Deployment", world.namespace, "app-0")
    else:
        mended = {"template": {"metadata": {"annotations": {CRASHES_ON_IMAGE: None}}}}
        world.kube.patch(
            "Deployment", world.namespace, "app-0", {"spec": mended if cure == "fixed" else {"replicas": 0}}
        )
    world.wait(lambda: "CrashLoopBackOff" not in str(world.pods()))
    sweep(world)
    assert len(told(world, "Rollout Resumed")) == 1
    world.wait(lambda: len(world.evictions()) == 2)


def test_when_nobody_comes_the_line_moves_on_in_order_before_aws_ends_the_hooks(world):
    _, others = paused_by_a_crash(world)
    later(world, 46 * HOUR - 120)
    assert keep_their_pods(world, others)

    later(world, 130)
    play(world, lambda: world.pods(others[0]) == [])
    assert "much longer" in told(world, "Rollout Resumed")[0]["message"]
    play(world, lambda: gone(others) or later(world, 600))

    assert [(world.action(each).ended_by, each.killed) for each in others] == [("call", [])] * 2


@pytest.mark.parametrize("cluster_too", [False, True])
def test_the_line_stands_while_the_table_is_down(world, monkeypatch, cluster_too):
    first, others = paused_by_a_crash(world)
    world.handle({"command": "complete", "node": first.node})
    later(world, 400)
    world.fail("dynamodb", code="Unavailable")
    if cluster_too:
        world.cut_route(monkeypatch)
        world.configure()
    world.jump(HOUR)
    results = [world.handle(event, 60) for event in world.sweep()[1]]
    assert ([each["outcome"] for each in results], keep_their_pods(world, others)) == (["in-progress"] * 2, True)


def test_a_node_that_could_not_be_stored_in_line_gets_its_whole_time_with_its_turn(world):
    [instance] = one_app_on_each(world, 1)
    world.handle({"command": "pause", "group": world.group})
    world.fail("dynamodb:PutItem", code="Unavailable")
    event = world.replace(instance)
    world.fleet.launch(world.group)
    assert world.handle(event, 60)["outcome"] == "in-progress"
    world.jump(HOUR + 600)
    world.heal()
    world.handle({"command": "unpause", "group": world.group})

    result = world.resume().result(60)

    assert (result["outcome"], result["recovered"], instance.killed) == ("drained", True, [])


def test_a_person_can_pause_a_group_before_anything_happens_and_let_it_go_on(world, cli):
    [instance] = one_app_on_each(world, 1)
    code, out, _ = cli("pause", world.group)
    assert (code, "paused by arn:aws:" in " ".join(out.split())) == (0, True)
    event = world.replace(instance)
    world.fleet.launch(world.group)
    assert list(states(world.handle(event)).values()) == [("waiting", "rollout")]
    later(world, 2 * HOUR)
    [shown] = json.loads(cli("status", "-o", "json")[1])["rollouts"]
    assert (shown["line"], shown["paused_until"] in shown["paused"], cordoned(world)) == ([instance.id], True, set())

    assert world.handle({"command": "unpause", "group": world.group})["outcome"] == "resumed"

    world.wait(lambda: gone([instance]))
    assert (len(told(world)), len(told(world, "Rollout Resumed")), instance.killed) == (1, 1, [])


def test_unpause_excuses_the_trouble_that_it_found_and_no_other(world):
    _, (second, third) = paused_by_a_crash(world)
    assert world.handle({"command": "unpause", "group": world.group})["outcome"] == "resumed"
    world.wait(lambda: "app-1" in line(world).paused)
    assert (world.pods(second), keep_their_pods(world, [third])) == ([], True)


def test_a_pause_takes_hold_while_the_cluster_is_down(world, monkeypatch):
    [instance] = one_app_on_each(world, 1)
    world.handle(world.replace(instance), 60)
    world.fleet.launch(world.group)
    world.cut_route(monkeypatch)
    world.configure()
    assert (world.handle({"command": "pause", "group": world.group})["outcome"], len(told(world))) == ("stopped", 1)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("pause wrokers", 2, "Did you mean workers"),
        ("unpause wrokers", 2, "none of our groups"),
        ("unpause workers", 1, "is not paused"),
    ],
)
def test_a_mistake_changes_nothing(world, cli, arguments, code, message):
    answer = cli(*arguments.split())
    assert (answer[0], message in answer[1] + answer[2], stored(world), told(world)) == (code, True, ([], []), [])
