"""An image is blamed only on proof, and finding out does no harm. The new image is good unless a test says not."""

import pytest

from node_drainer.rollouts import steering
from node_drainer_dev.simulation.scenario import (
    NEW_IMAGE,
    OLD_IMAGE,
    App,
    AwsBehaviour,
    Flaw,
    GroupPlan,
    ReplacementMethod,
    Trouble,
)
from simulated import (
    GROUP,
    HOUR,
    after,
    age,
    at,
    drained,
    evictions,
    fail,
    fewest_ready,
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

TERRAFORM = {"method": ReplacementMethod.REFRESH, "batch": 2, "pause": 120}


def went_through(world):
    """With nobody there, and with no blame."""
    outcome = to_the_end(world).judge.outcome
    assert (refresh_status(world), outcome.was_blamed) == ("Successful", False)
    assert outcome.last_instance_at < world.fleet.groups[GROUP].refreshes[0].started + 6 * HOUR
    return world


def test_an_image_that_takes_twelve_minutes_to_pull_pauses_nothing():
    world = went_through(rollout(App("web", 5, pull_seconds=720, start_seconds=60), **TERRAFORM))
    assert (told(world), evictions(world)) == ([], {"web": 5})


def test_a_node_is_not_fit_until_the_agent_that_an_application_needs_is_up():
    world = rollout(App("web", 5, needs_agent=True), agent_seconds=120, **TERRAFORM)
    assert "the pod of DaemonSet kube-system/agent is not ready" in at(world, 150).line().status.lacking
    assert (told(went_through(world)), evictions(world)) == ([], {"web": 5})


def test_an_agent_that_never_comes_up_delays_a_turn_and_pauses_nothing():
    world = at(rollout(App("web", 5), agent_seconds=10 * HOUR), 590)
    assert drained(world) == []
    assert (len(drained(after(world, 200))), told(world)) == (5, [])


@pytest.mark.parametrize("lasts", [60, 75, 90, 200, 900])
def test_a_rollout_goes_on_by_itself_after_an_outside_database_was_away(lasts):
    world = rollout(App("web", 6, needs_database=True), nodes=6, troubles=[(Trouble.OUTAGE, 65, lasts)], **TERRAFORM)
    fewest = fewest_ready(world)
    went_through(world)
    assert (fewest[0] >= 4, images_under(world)) == (True, {NEW_IMAGE})


def test_one_pod_that_crashes_by_itself_costs_a_short_pause_at_most():
    world = rollout(App("web", 5), method=ReplacementMethod.REFRESH, pause=200)
    until(world, lambda: len(drained(world)) == 3 and ready(world) == 5)
    after(world, 70).bring(Trouble.JINX, 0)
    began = age(until(world, lambda: paused(world)))
    until(world, lambda: not paused(world))
    assert age(world) - began < 120
    assert not any("may be at fault" in each for each in told(went_through(world)))


def test_databases_that_recover_slowly_are_each_evicted_once():
    postgres = App("postgres", 1, is_stateful=True, start_seconds=400)
    kafka = App("kafka", 3, is_stateful=True, has_budget=True, start_seconds=480)
    world = went_through(rollout(postgres, kafka, nodes=4, **TERRAFORM))
    assert evictions(world) == {"postgres": 1, "kafka": 3}
    # What the first broker took is allowed to the next.
    assert sum("kafka did not come back" in each for each in told(world)) == 1


def test_pods_that_an_autoscaler_adds_may_fill_the_replacements():
    world = rollout(App("web", 3, cpu=8), nodes=3, troubles=[(Trouble.AUTOSCALER, 1, 10 * HOUR)])
    at(world, 2 * HOUR)
    assert (held(world), ready(world), told(world)) == ([], 3, [])


def test_a_broken_release_ends_the_watch():
    world = rollout(App("web", 5))
    until(world, lambda: len(drained(world)) == 5 and not held(world))
    after(world, 100).bring(Trouble.BROKEN_RELEASE, 2 * HOUR)
    after(world, 1000)
    assert (told(world), world.line().watches) == ([], [])


def test_no_node_is_fit_that_lacks_a_label_and_the_pause_names_it():
    world = at(rollout(App("web", 3, needs_label=True), flaw=Flaw.LACKS_LABEL, **TERRAFORM), 2 * HOUR)
    assert (evictions(world), "the label example.com/pool=a" in paused(world)) == ({}, True)
    assert (group(world).is_suspended, refresh_status(world)) == (True, "InProgress")


def test_a_pod_that_finds_no_room_goes_back_and_its_last_sibling_stays():
    world = rollout(App("web", 2, cpu=4), nodes=1)
    fewest = fewest_ready(world)
    until(world, lambda: new_nodes(world))
    new_nodes(world)[0].room = 0
    at(world, 5 * HOUR)
    assert (fewest, ready(world), evictions(world), len(held(world))) == ([1], 2, {"web": 1}, 1)
    assert "has no place but the node that it left" in paused(world)

    group(world).desired += 1
    world.fleet.launch(group(world), "zone-0")
    assert (held(after(world, 600)), ready(world)) == ([], 2)


def test_in_a_scale_in_a_pod_that_is_pending_for_another_reason_than_room_is_down():
    world = rollout(App("db", 2, is_stateful=True), App("web", 2), nodes=2, zones=2, method=ReplacementMethod.SCALE_IN)
    at(world, HOUR)
    assert ("shop/db did not come back" in told(world)[0], ready(world, "db"), len(held(world))) == (True, 2, 1)


def test_a_refresh_is_suspended_although_the_build_is_the_same():
    groups = [GroupPlan(GROUP, 10, ReplacementMethod.REFRESH, batch=2, pause_seconds=120, has_new_image=False)]
    world = rollout(App("web", 10, needs_database=True), groups=groups, troubles=[(Trouble.OUTAGE, 0, 2 * HOUR)])
    at(world, HOUR)
    assert (bool(paused(world)), group(world).is_suspended, len(held(world))) == (True, True, 2)
    went_through(world)


@pytest.mark.parametrize("flaw", [Flaw.CRASHES, Flaw.HANGS])
def test_a_bad_image_is_suspended_at_once_and_cancelled_after_the_second_trial(flaw):
    world = rollout(App("web", 3, is_fragile=True), nodes=3, flaw=flaw, **TERRAFORM)
    fewest = fewest_ready(world)
    until(world, lambda: "ready again" in paused(world))
    assert (group(world).is_suspended, refresh_status(world), ready(world)) == (True, "InProgress", 3)
    for fact in ("The image may be at fault", "roll group-0 --undo", "unpause group-0", "we try one pod"):
        assert fact in paused(world)

    until(world, lambda: refresh_status(world) == "Cancelled")

    assert (fewest, ready(after(world, 100)), len(drained(world)), group(world).is_suspended) == ([2], 3, 1, False)
    assert "was cancelled. Group group-0 is paused. The image is at fault" in told(world)[-1]


def test_a_single_replica_gets_no_second_trial():
    world = at(rollout(App("web", 1, is_fragile=True), App("other", 4), flaw=Flaw.CRASHES, **TERRAFORM), 20 * HOUR)
    assert (evictions(world)["web"], refresh_status(world), "you must choose" in paused(world)) == (
        2,
        "InProgress",
        True,
    )
    assert not world.judge.outcome.was_blamed


def test_a_pod_that_crashes_only_after_minutes_must_outlive_that_to_clear_the_image():
    world = rollout(
        App("web", 3, is_fragile=True), nodes=3, flaw=Flaw.CRASHES_LATE, method=ReplacementMethod.REFRESH, pause=HOUR
    )
    until(at(world, 1), lambda: refresh_status(world) == "Cancelled")
    assert not any("not the cause" in each for each in told(world))


@pytest.mark.parametrize("flaw", [Flaw.CRASHES, Flaw.NEVER_JOINS])
@pytest.mark.parametrize("launches", [True, False], ids=["launches while suspended", "launches nothing"])
def test_aws_gives_up_no_more_than_its_first_batch_to_a_bad_image(flaw, launches):
    aws = AwsBehaviour(launches_while_suspended=launches)
    world = at(rollout(nodes=20, method=ReplacementMethod.REFRESH, batch=7, pause=120, flaw=flaw, aws=aws), 5 * HOUR)
    assert (len(held(world)), len(group(world).instances), refresh_status(world)) == (7, 27, "Cancelled")


def test_a_suspension_that_was_there_before_is_not_ours_to_end():
    world = rollout(method=ReplacementMethod.SURGING_REFRESH, flaw=Flaw.NONE)
    until(world, lambda: held(world))
    world.fleet.suspend(group(world), True)
    after(world, 3 * HOUR)
    assert (len(drained(world)), group(world).is_suspended) == (1, True)


def test_without_the_right_to_suspend_the_line_still_holds():
    world = rollout(flaw=Flaw.CRASHES, **TERRAFORM)
    fail(world, "steer")
    at(world, 2 * HOUR)
    assert (len(drained(world)), ready(world), "yourself, since we could not" in told(world)[-1]) == (1, 5, True)


def test_a_persons_pause_suspends_the_refresh_until_it_ends():
    world = at(rollout(App("web", 5), **TERRAFORM), 100)
    world.command(GROUP, steering.pause)
    assert (group(after(world, HOUR)).is_suspended, len(group(world).staying + held(world)) <= 7) == (True, True)
    world.command(GROUP, steering.unpause)
    went_through(world)


def test_the_refresh_that_leads_back_is_neither_suspended_nor_cancelled():
    world = at(rollout(App("web", 1, is_fragile=True), App("other", 4), flaw=Flaw.CRASHES, **TERRAFORM), HOUR)
    world.fleet.roll(group(world), OLD_IMAGE, ReplacementMethod.REFRESH)
    since = len(world.timeline.trace)
    to_the_end(world)
    assert not any("is suspended" in each or "is cancelled" in each for each in world.timeline.trace[since:])
    failed, cure = reports(world)
    assert ("may be at fault" in failed.trouble, cure.trouble, cure.status) == (True, "", "Successful")
