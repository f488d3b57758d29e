"""Where AWS does not say what it does, a rollout is right either way."""

import pytest

from node_drainer_dev.simulation.scenario import NEW_IMAGE, OLD_IMAGE, App, AwsBehaviour, Flaw, Limit, ReplacementMethod
from simulated import HOUR, after, at, drained, fewest_ready, group, held, images_under, paused, rollout, to_the_end


@pytest.mark.parametrize("limit", list(Limit))
@pytest.mark.parametrize("method", [ReplacementMethod.TERMINATIONS, ReplacementMethod.ROLLING_UPDATE])
def test_nodes_go_one_at_a_time_where_held_instances_keep_their_replacements_out(limit, method):
    world = rollout(App("web", 5, has_budget=True), method=method, aws=AwsBehaviour(limit=limit), room=1)
    fewest = fewest_ready(world)
    at(world, HOUR)
    assert (held(world), images_under(world), fewest, world.judge.outcome.was_paused) == ([], {NEW_IMAGE}, [4], False)
    to_the_end(world)


def test_making_room_for_an_image_that_never_joins_costs_one_node():
    world = at(rollout(flaw=Flaw.NEVER_JOINS, aws=AwsBehaviour(limit=Limit.QUOTA)), 3 * HOUR)
    assert (len(drained(world)), len(held(world)), bool(paused(world))) == (1, 4, True)


@pytest.mark.parametrize("flaw", [Flaw.CRASHES, Flaw.HANGS])
@pytest.mark.parametrize("takes_a_second", [True, False])
@pytest.mark.parametrize("waits", [True, False])
def test_a_revert_during_a_pause_is_under_way_within_15_minutes(flaw, takes_a_second, waits):
    aws = AwsBehaviour(
        refresh_waits_for_hooks=waits, cancellation_waits=True, takes_a_second_cancellation=takes_a_second
    )
    world = at(
        rollout(App("web", 1, is_fragile=True), method=ReplacementMethod.REFRESH, batch=2, flaw=flaw, aws=aws), HOUR
    )
    old = held(world)
    assert (bool(old), bool(paused(world))) == (True, True)

    world.fleet.roll(group(world), OLD_IMAGE, ReplacementMethod.REFRESH)
    after(world, 14 * 60)

    assert (set(old) & set(held(world)), group(world).after_cancellation) == (set(), None)
    assert images_under(to_the_end(world)) == {OLD_IMAGE}


def test_a_cancellation_with_no_revert_replaces_nothing():
    aws = AwsBehaviour(cancellation_waits=True, takes_a_second_cancellation=False)
    world = at(
        rollout(App("web", 1, is_fragile=True), method=ReplacementMethod.REFRESH, flaw=Flaw.CRASHES, aws=aws), HOUR
    )
    before = held(world)
    world.fleet.roll(group(world), None, ReplacementMethod.NOTHING)
    assert held(after(world, HOUR)) == before


def test_a_second_drainer_leaves_no_mark_and_no_suspension_behind():
    world = to_the_end(rollout(method=ReplacementMethod.REFRESH, has_a_second_drainer=True))
    assert (held(world), group(world).is_suspended, images_under(world)) == ([], False, {NEW_IMAGE})
