"""A scale-in takes turns too, but nothing is owed to it."""

import pytest
from rolling import FRAGILE, diagnosed, facts, gone, later, line, one_app_on_each, play, told

from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.machine import DEAD_IMAGE, LARGE
from world import metrics


def test_a_move_to_a_new_group_on_which_applications_crash_is_held(world):
    old = one_app_on_each(world, 3, **FRAGILE)
    world.fleet.add("batch", image="bad")
    world.fleet.scale(world.group, 0)
    assert "roll batch --undo" in diagnosed(world)["message"]
    later(world, 3600)
    assert (len(world.evictions()), sum(each.state == "Terminating:Wait" for each in old)) == (2, 3)
    world.ready(3)


@pytest.mark.parametrize("others", ["none", "tainted", "not selected"])
def test_a_group_whose_pods_have_nowhere_to_go_is_gone_at_once_with_one_event(world, monkeypatch, capsys, others):
    monkeypatch.setattr(world.fleet.groups[world.group], "labels", {"pool": "night"})
    old = one_app_on_each(world, 4, nodeSelector={"pool": "night"} if others == "not selected" else {})
    if others != "none":
        taints = ({"key": "CriticalAddonsOnly", "effect": "NoSchedule"},) if others == "tainted" else ()
        monkeypatch.setattr(world.fleet.groups["batch"], "taints", taints)
        world.fleet.add("batch")

    world.fleet.scale(world.group, 0)
    play(world, lambda: gone(old) and not world.records())
    later(world, 0.1)
    later(world, 301)

    assert ([each.killed for each in old], told(world), len(told(world, "Drain Not Recovered"))) == ([[]] * 4, [], 1)
    assert metrics(capsys).count(("NotRecovered", 1)) == 1


def test_pods_that_a_scale_in_leaves_no_room_are_reported_once_and_pause_nothing(world):
    old = one_app_on_each(world, 3, containers=[workloads.container("3")])
    world.fleet.add("batch", size=LARGE)
    world.fleet.scale(world.group, 0)
    play(world, lambda: len(world.evictions()) >= 2)
    play(world, lambda: (gone(old) and told(world, "Drain Not Recovered")) or later(world, 100))
    later(world, 100)
    assert (told(world), len(told(world, "Drain Not Recovered"))) == ([], 1)


@pytest.mark.parametrize("trouble", ["is short of capacity", "has a node that never joins"])
def test_a_scale_in_waits_for_no_replacement(world, trouble):
    world.pod("app", instance := world.node())
    world.node()
    if trouble == "is short of capacity":
        world.fleet.groups[world.group].desired += 2
    else:
        world.fleet.launch(world.group, image=DEAD_IMAGE).launched -= 2 * 3600
    assert world.drain(instance)["outcome"] == "drained"


def test_scaling_to_zero_ends_the_wait_for_a_replacement(world):
    old = one_app_on_each(world, 2)
    world.fleet.add("batch")
    world.replace(old[0])
    play(world, lambda: facts(world).status.lacking)
    later(world, 601)
    play(world, lambda: line(world).paused)

    world.fleet.scale(world.group, 0)

    play(world, lambda: gone(old) or later(world, 5))
    assert [each.killed for each in old] == [[], []]
