"""The reconciler keeps its promises when reads fail, across groups, and however slowly a rollout goes."""

import pytest

from node_drainer.model.clock import to_text
from node_drainer.rollouts import steering
from node_drainer.rollouts.decide.cluster import decide
from node_drainer.rollouts.observe import SnapshotReader
from node_drainer.rollouts.stored import Departure, Phase, Stage
from node_drainer_dev.simulation.scenario import OLD_IMAGE, App, Faults, Flaw, GroupPlan, ReplacementMethod, Trouble
from node_drainer_dev.simulation.timeline import START
from simulated import (
    GROUP,
    HOUR,
    after,
    at,
    drained,
    evictions,
    fail,
    group,
    held,
    images_under,
    new_nodes,
    paused,
    ready,
    refresh_status,
    reports,
    rollout,
    to_the_end,
    told,
    until,
)

READS = ["open_records", "groups", "machines", "nodes", "evidence"]
SINGLE = App("web", 1, is_fragile=True)
OTHER = App("other", 4)


def test_nodes_wait_for_a_table_that_is_throttled_as_they_are_held():
    world = at(rollout(flaw=Flaw.CRASHES, faults=Faults(outages=[("table", 0, 4)])), HOUR)
    assert (len(drained(world)), ready(world), "is paused" in told(world)[0]) == (1, 5, True)


def test_a_node_that_was_never_in_line_waits_for_the_table_until_its_drain_timeout():
    world = at(rollout(faults=Faults(outages=[("table", 0, HOUR + 100)])), HOUR - 5)
    assert drained(world) == []
    assert len(drained(after(world, 60))) == 5


def test_a_node_that_was_in_line_waits_for_the_table_beyond_that():
    world = at(rollout(SINGLE, OTHER, flaw=Flaw.CRASHES, faults=Faults(outages=[("table", 600, 3 * HOUR)])), 3 * HOUR)
    assert (len(held(world)), len(drained(world))) == (5, 1)


@pytest.mark.parametrize("read", READS)
def test_a_read_that_fails_as_a_retreated_pod_turns_ready_changes_nothing(read):
    world = rollout(SINGLE, OTHER, flaw=Flaw.CRASHES)
    failures = fail(world, read, times=1, when=lambda: evictions(world).get("web") == 2 and ready(world) == 1)
    at(world, 5 * HOUR)
    assert (len(failures), told(world, "Rollout Resumed")) == (1, [])
    assert (evictions(world), images_under(world), bool(paused(world))) == ({"web": 2}, {OLD_IMAGE}, True)


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("seconds", [0, 30, 70, 100, 130, 200, 800, 900])
def test_while_a_read_fails_no_turn_is_given_no_pause_lifts_and_no_trial_moves_on(read, seconds):
    world = at(rollout(flaw=Flaw.CRASHES, method=ReplacementMethod.REFRESH, batch=2), seconds)
    lines = world.outside.memory.memory_lines.items
    before = world.line()
    fail(world, read)

    snapshot = SnapshotReader(world.outside).snapshot(lines, [GROUP], ())
    decision = decide(snapshot, lines, world.outside.settings, world.timeline.time + 700)

    line = decision.lines[GROUP] or before
    if read != "evidence" or before.watches:
        assert (line.turns, line.trials, line.proven, line.watches) == (
            before.turns,
            before.trials,
            before.proven,
            before.watches,
        )
        assert (line.status.paused, decision.effects) == (before.status.paused, [])


def test_why_a_node_leaves_is_asked_again_if_the_activities_cannot_be_read():
    world = rollout(App("web", 5, cpu=8), method=ReplacementMethod.SCALE_IN)
    failures = fail(world, "departures", times=1)
    until(world, lambda: drained(world))
    after(world, 120)
    assert (len(failures), {each.departure for each in world.line().watches}) == (1, {Departure.SCALE_IN})
    after(world, HOUR)
    assert (told(world), len(told(world, "Drain Not Recovered"))) == ([], 1)


def test_nodes_that_all_turn_unknown_stay_in_line_and_a_single_one_does_not():
    world = until(world := rollout(SINGLE, OTHER, flaw=Flaw.CRASHES), lambda: "ready again" in paused(world))
    world.bring(Trouble.PARTITION, 900)
    assert len(held(after(world, 1000))) == 5

    world.set_readiness(world.cluster.machines[held(world)[-1].id], "Unknown")
    assert len(held(after(world, 110))) == 5
    assert len(held(after(world, 400))) == 4


def test_pods_that_begin_to_crash_between_two_slow_batches_pause_the_group():
    apps = [App(f"app-{number}", 1, is_fragile=True) for number in range(4)]
    world = rollout(
        *apps, nodes=4, method=ReplacementMethod.ROLLING_UPDATE, pause=900, flaw=Flaw.CRASHES_LATE, crashes_after=480
    )
    at(world, 2 * HOUR)
    assert (len(drained(world)), "is paused" in told(world)[0]) == (1, True)


def test_a_retreated_pod_keeps_off_another_groups_nodes_of_the_same_image():
    groups = [
        GroupPlan(GROUP, 2, ReplacementMethod.TERMINATIONS),
        GroupPlan("group-1", 3, ReplacementMethod.TERMINATIONS),
    ]
    world = at(rollout(SINGLE, OTHER, groups=groups, flaw=Flaw.CRASHES), HOUR)
    assert (images_under(world), ready(world), evictions(world)["web"]) == ({OLD_IMAGE}, 1, 2)
    assert (bool(paused(world)), bool(paused(world, "group-1"))) == (True, True)
    assert not any("not the cause" in each for each in told(world))


def test_of_two_groups_with_the_same_new_image_only_one_node_goes_first():
    groups = [
        GroupPlan(GROUP, 3, ReplacementMethod.TERMINATIONS),
        GroupPlan("group-1", 3, ReplacementMethod.TERMINATIONS),
    ]
    world = at(rollout(App("web", 6, is_fragile=True), groups=groups, flaw=Flaw.CRASHES), HOUR)
    assert (len(drained(world)), ready(world)) == (1, 6)


def test_a_pod_that_a_scale_in_moves_to_an_old_node_proves_nothing_of_the_new_image():
    world = rollout(
        App("web", 10, is_fragile=True),
        nodes=10,
        method=ReplacementMethod.NOTHING,
        flaw=Flaw.CRASHES,
        settings={"max_draining": "5"},
    )
    fleet, workers = world.fleet, group(world)
    workers.image, workers.version, workers.desired = "v2", 2, 11
    fleet.launch(workers, "zone-0")
    at(world, 2 * HOUR)
    [new] = new_nodes(world)
    new.room, workers.desired = 0, 10
    fleet.terminate(workers.staying[0], Departure.SCALE_IN, is_replaced=False)
    after(world, 120)
    assert (len(drained(world)), images_under(world), world.line().proven) == (1, {OLD_IMAGE}, None)

    for instance in workers.staying[:5]:
        fleet.replace(instance)
    assert len(drained(after(world, 300))) == 2


def test_an_instance_that_was_launched_long_before_the_hook_and_never_joined_is_no_replacement():
    world = rollout(method=ReplacementMethod.NOTHING)
    world.fleet.duds = 1
    world.fleet.launch(group(world), "zone-0")
    at(world, 900).fleet.terminate(group(world).staying[0])
    after(world, HOUR)
    assert (drained(world), "no node has joined" in paused(world)) == ([], True)


def test_a_new_node_that_registers_again_cancels_nothing():
    world = at(rollout(method=ReplacementMethod.SURGING_REFRESH, pause=2 * HOUR), 700)
    world.bring(Trouble.BLIP, 45)
    after(world, HOUR)
    assert (refresh_status(world), told(world)) == ("InProgress", [])


def test_unpause_does_not_excuse_a_replacement_that_is_still_owed():
    world = rollout(SINGLE, OTHER, method=ReplacementMethod.NOTHING, flaw=Flaw.CRASHES)
    workers = group(world)
    workers.image, workers.version = "v2", 2
    first, second = workers.staying[:2]
    world.fleet.replace(first)
    world.fleet.terminate(second)
    at(world, HOUR).command(GROUP, steering.unpause)
    after(world, 500)
    assert (set(drained(world)), world.line().status.lacking) == ({first.id}, "The group has launched none.")


def test_a_pause_announces_the_time_at_which_maintenance_ends_it():
    world = at(
        rollout(SINGLE, OTHER, method=ReplacementMethod.ROLLING_UPDATE, pause=10 * HOUR, flaw=Flaw.CRASHES), 1000
    )
    world.bring(Trouble.MAINTENANCE, 0)
    [doomed] = [each for each in held(world) if each.maintenance_at]
    ends = doomed.maintenance_at - 1800
    assert f"maintenance for {doomed.id}, so it keeps its pods only until {to_text(ends)}" in told(after(world, 70))[-1]
    assert doomed.id not in drained(at(world, ends - START - 1))
    assert doomed.id in drained(after(world, 65))


def test_a_refresh_back_to_the_good_image_with_one_instance_that_never_joins_is_reported_and_ends():
    world = at(rollout(SINGLE, OTHER, method=ReplacementMethod.REFRESH, batch=5, flaw=Flaw.CRASHES), HOUR)
    world.fleet.roll(group(world), OLD_IMAGE, ReplacementMethod.REFRESH)
    world.fleet.duds = 1
    to_the_end(world)
    assert any("is not fit" in each or "has not been fit" in each for each in told(world)[2:])
    assert (refresh_status(world), "has not been fit" in reports(world)[-1].trouble) == ("Successful", True)


def test_at_hour_46_one_message_says_what_goes_when_and_why():
    world = at(rollout(SINGLE, OTHER, flaw=Flaw.CRASHES), 46 * HOUR - 60)
    before = len(world.judge.outcome.events)
    until(world, lambda: not held(world))
    [event] = [
        each
        for each in world.judge.outcome.events[before:]
        if "Nodes in line" in each.message or "goes on" in each.message
    ]
    assert (event.kind, "unpause" in event.message) == ("Rollout Resumed", False)
    for fact in (
        "cannot be held much longer",
        "may be at fault",
        f"all have begun to evict by {to_text(START + 46.75 * HOUR)}",
    ):
        assert fact in event.message


def test_a_pause_is_announced_every_four_hours_and_pages_each_time():
    world = at(rollout(flaw=Flaw.NEVER_JOINS), 21 * HOUR)
    assert [each.metric for each in world.judge.outcome.events] == ["RolloutStopped"] * 6


def test_a_turn_that_has_not_begun_is_taken_back_by_a_pause():
    world = at(rollout(), 30)
    fail(world, "wake")
    for drain in world.drains.values():
        drain.stop(rests_for=HOUR)
    until(world, lambda: Phase.GRANTED in [each.phase for each in world.line().turns.values()])
    world.command(GROUP, steering.pause)
    assert Phase.GRANTED not in [each.phase for each in world.line().turns.values()]


def test_nodes_that_finish_together_share_one_pass():
    apps = [App(f"app-{number}", 1) for number in range(12)]
    world = rollout(*apps, nodes=12, settings={"max_draining": "100%"})
    until(world, lambda: len(drained(world)) == 12)
    before = world.passes
    until(world, lambda: not world.drains)
    assert world.passes - before < 11 / 2


@pytest.mark.parametrize(
    "method",
    [each for each in ReplacementMethod if each not in (ReplacementMethod.NOTHING, ReplacementMethod.SCALE_IN)],
)
@pytest.mark.parametrize("flaw", [Flaw.CRASHES, Flaw.NEVER_JOINS, Flaw.LACKS_LABEL, Flaw.HANGS])
def test_a_revert_ends_any_pause_with_no_command_of_ours(method, flaw):
    app = App("web", 5, is_fragile=True, needs_label=True)
    world = to_the_end(rollout(app, method=method, batch=2, pause=120, flaw=flaw, person_comes_after=HOUR))
    assert (images_under(world), ready(world), world.judge.outcome.last_instance_at < START + 2 * HOUR) == (
        {OLD_IMAGE},
        5,
        True,
    )
    assert not any(each.stage is Stage.BAD for each in world.line().trials)


def test_an_empty_node_does_not_wait_for_a_pod_that_a_later_node_has_moved():
    groups = [
        GroupPlan(f"group-{number}", 3, ReplacementMethod.TERMINATIONS, begins=100 * number) for number in range(2)
    ]
    for each in groups:
        each.has_new_image = False
    world = rollout(App("web", 6, start_seconds=200), groups=groups)
    first = until(world, lambda: drained(world)).judge.outcome.drained[0]
    assert len(drained(after(world, 190))) == 2
    assert first not in after(world, 20).fleet.instances
