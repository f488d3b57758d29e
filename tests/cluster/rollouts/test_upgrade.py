"""Rollouts that c689f22 left in the table go on. Its items get this test's names, and its times are moved to now."""

import json
import re

import pytest
from rolling import FRAGILE, ONE_PASS, gone, later, line, old_nodes, stored, told, until_swept

from node_drainer.rollouts.store import Store
from node_drainer.rollouts.stored import Line
from released import load


def put(world, item):
    world.box.client("dynamodb").put_item(TableName=world.deployed.settings["table"], Item=item)


def upgraded(world, name, image, on_new=()):
    """Two old nodes, their replacements, and an application for each. Those in `on_new` have been moved."""
    state, group = load("lines")[name], world.fleet.groups[world.group]
    old = old_nodes(world, 2)
    group.revise(image)
    for instance in old:
        world.replace(instance)
    new = [world.fleet.launch(world.group) for _ in old]
    world.wait(lambda: all(each.state == "InService" and world.node_of(each) for each in new))
    for number in range(2):
        home = (new if number in on_new else old)[number]
        for each in (*old, *new):
            world.kube.patch("Node", None, each.node, {"spec": {"unschedulable": each is not home or None}})
        world.workload("Deployment", f"app-{number}", 1, **FRAGILE)
        world.wait(lambda: world.pods(home))  # noqa: B023
    for each in (*old, *new):
        world.kube.patch("Node", None, each.node, {"spec": {"unschedulable": None}})
    world.ready(2 - len(on_new) * (image == "bad"))

    sets = sorted(world.kube.items("ReplicaSet", world.namespace), key=lambda each: each["metadata"]["name"])
    today = [(each.id, each.node) for each in (*old, *new)]
    today += [(each["metadata"]["uid"], each["metadata"]["labels"]["pod-template-hash"]) for each in sets]
    names = {state["namespace"]: world.namespace, state["template"]: group.template_id}
    for theirs, ours in zip((*state["instances"], *state["replica_sets"]), today, strict=True):
        names |= dict(zip(theirs, ours, strict=True))
    text = re.sub("|".join(map(re.escape, names)), lambda found: names[found[0]], json.dumps(state["items"]))
    began = min(json.loads(each["data"]["S"])["started"] for each in state["items"])
    shift = int(world.action(old[0]).started - began)
    for item in json.loads(re.sub(r"\b1[78]\d{8}\b", lambda found: str(int(found[0]) + shift), text)):
        put(world, item)
    world.jump(max(state["now"] + shift - world.clock.now(), 0))
    return old


@pytest.mark.parametrize("was_upgraded_before", [False, True])
def test_a_persons_pause_stands_until_it_is_lifted(world, was_upgraded_before):
    if was_upgraded_before:
        Store(world.runtime.table).lines.put(world.group, Line(world.group))
    old = upgraded(world, "paused by a person", "v2")
    later(world, 3600)
    assert (line(world).paused_by, len(line(world).waiting), world.evictions(), told(world)) == ("ann", 2, [], [])

    world.handle({"command": "unpause", "group": world.group})
    until_swept(world, lambda: gone(old))
    assert [code for _, code in world.evictions()] == [201, 201]


def test_a_pause_for_a_crash_stands_and_its_pod_is_moved_back(world):
    old = upgraded(world, "paused by a crash", "bad", on_new=[0])
    world.fleet.end(world.action(old[0]), "CONTINUE", "call")

    until_swept(world, lambda: "may be at fault" in line(world).paused and len(world.pods(old[1])) == 2)

    # An eviction is refused if the pod has crashed again since it was read.
    evicted = [name[:5] for name, code in world.evictions() if code == 201]
    assert (evicted, told(world, "Rollout Resumed")) == (["app-0"], [])


def test_an_image_that_was_blamed_keeps_its_group_paused(world):
    old = upgraded(world, "retreated", "bad")
    later(world, 3600)
    assert ("may be at fault" in line(world).paused, world.evictions()) == (True, [])
    assert [each.state for each in old] == ["Terminating:Wait"] * 2


def test_a_rollout_that_was_under_way_ends_with_one_report(world):
    old = upgraded(world, "under way", "v2", on_new=[0])

    until_swept(world, lambda: gone(old), every=31)
    until_swept(world, lambda: not stored(world)[0], every=301)

    [report] = stored(world)[1]
    assert ([name[:5] for name, _ in world.evictions()], report.old_images) == (["app-1"], ["v1"])


@pytest.mark.parametrize("partition", ["rolling", "lines"])
def test_a_damaged_line_holds_its_nodes_and_is_named(world, partition):
    world.pod("app", instance := world.node())
    key = {"pk": {"S": partition}, "sk": {"S": world.group}}
    put(world, key | {"version": {"N": "1"}, "revision": {"S": "1"}, "data": {"S": '{"group": "workers", "tur'}})
    event = world.replace(instance)
    world.fleet.launch(world.group)
    world.handle(event, ONE_PASS)

    for _ in range(3):
        world.jump(3600)
        answer, events = world.sweep()
        assert [world.handle(each, ONE_PASS)["outcome"] for each in events] == ["in-progress"]

    [problem] = [each for each in answer["problems"] if "wait meanwhile" in each]
    assert (partition in problem, "Delete" in problem, world.evictions()) == (True, True, [])

    world.box.client("dynamodb").delete_item(TableName=world.deployed.settings["table"], Key=key)
    until_swept(world, lambda: gone([instance]), every=61)
    assert world.evictions() == [("app", 201)]
