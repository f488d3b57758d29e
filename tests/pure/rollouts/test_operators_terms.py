"""What operators can set: a hold's length, their own alarms, a freeze, and a group's or a workload's own terms."""

import pytest

from node_drainer.model.clock import to_text
from node_drainer.rollouts import steering
from node_drainer.rollouts.store import CLUSTER
from node_drainer.rollouts.stored import Freeze
from node_drainer_dev.simulation.scenario import App, Flaw, GroupPlan, ReplacementMethod, Trouble
from node_drainer_dev.simulation.timeline import START
from simulated import GROUP, HOUR, after, age, at, drained, fail, held, paused, rollout, to_the_end, told, until

WEB = App("web", 5)
ALARMS = {"pause_on_alarms": "errors"}


def pages(world):
    return [each.message for each in world.judge.outcome.events if each.metric == "RolloutStopped"]


def tagged(name=GROUP, nodes=5, begins=0, **tags):
    tags = {f"node-drainer/{key.replace('_', '-')}": value for key, value in tags.items()}
    return GroupPlan(name, nodes, ReplacementMethod.TERMINATIONS, begins, tags=tags)


def set_alarm(world, state):
    world.outside.alarm_states["errors"] = state
    world.changed()


@pytest.mark.parametrize("hours", [1, 4, 12])
@pytest.mark.parametrize("source", ["stack", "tag"])
def test_no_pause_holds_an_instance_past_max_hold_and_it_says_when_it_ends(hours, source):
    hold = {"max_hold": f"{hours}h"}
    given = {"settings": hold} if source == "stack" else {"groups": [tagged(**hold)]}
    world = rollout(flaw=Flaw.NEVER_JOINS, **given)
    ends = hours * HOUR - min(HOUR, hours * HOUR / 2)

    assert (drained(at(world, ends - 60)), len(held(world))) == ([], 5)
    first = min(each.started for each in world.outside.records.values())
    assert to_text(first + ends) in told(world)[0]
    assert held(at(world, hours * HOUR + 60)) == []


def test_each_group_goes_at_the_width_of_its_own_tag():
    groups = [tagged("narrow", 8, max_draining="1"), tagged("wide", 8, max_draining="100%")]
    world = rollout(*(App(f"app-{number}", 1, start_seconds=60) for number in range(32)), groups=groups)
    until(world, lambda: drained(world) and not any(each.group.name == "wide" for each in held(world)))
    assert sum(each.group.name == "narrow" for each in held(world)) >= 4


def test_an_alarm_holds_the_next_turn_pages_nobody_and_lets_go_by_itself():
    world = rollout(WEB, settings=ALARMS)
    until(world, lambda: drained(world))
    set_alarm(world, "ALARM")

    after(world, 6 * HOUR)

    assert (len(drained(world)), pages(world), world.line().trials) == (1, [], [])
    assert ("errors to leave the state ALARM" in told(world)[0], "image" in told(world)[0]) == (True, False)
    set_alarm(world, "OK")
    assert (len(drained(to_the_end(world))), len(told(world, "Rollout Resumed"))) == (5, 1)


@pytest.mark.parametrize("cause", ["an alarm", "a person"])
def test_a_pause_that_is_no_trouble_pages_only_close_to_max_hold(cause):
    world = rollout(WEB, settings=ALARMS | {"max_hold": "12h"})
    set_alarm(world, "ALARM") if cause == "an alarm" else world.command(GROUP, steering.pause)
    assert (len(told(at(world, 9 * HOUR - 120))) > 0, pages(world), drained(world)) == (True, [], [])
    assert (len(pages(after(world, 300))), world.line().status.pages) == (1, True)


def test_unpause_excuses_an_alarm_only_until_it_clears():
    world = rollout(WEB, nodes=8, settings=ALARMS | {"max_draining": "1"})
    set_alarm(world, "ALARM")
    at(world, 600).command(GROUP, steering.unpause)
    until(world, lambda: drained(world))
    set_alarm(world, "OK")
    until(world, lambda: not world.line().excused)
    set_alarm(world, "ALARM")
    assert "errors" in paused(after(world, 600))


@pytest.mark.parametrize("fault", ["does not exist", "cannot be read"])
def test_nodes_wait_for_an_alarm_whose_state_is_not_known_and_say_why(fault):
    world = rollout(WEB, settings=ALARMS)
    world.outside.alarm_states.clear() if fault == "does not exist" else fail(world, "alarms")
    assert (drained(at(world, HOUR)), fault in world.line().status.waits_for) == ([], True)


def test_an_alarm_that_turns_unreadable_does_not_lift_its_pause():
    world = rollout(WEB, settings=ALARMS)
    set_alarm(world, "ALARM")
    fail(at(world, 600), "alarms")
    assert ("errors" in paused(after(world, HOUR)), told(world, "Rollout Resumed")) == (True, [])


def test_a_freeze_holds_a_group_that_begins_later_and_ends_at_its_time():
    world = rollout(WEB, groups=[tagged(begins=HOUR)])
    world.outside.store.freezes.put(CLUSTER, Freeze("ann", START + 5 * HOUR))
    assert (drained(at(world, 5 * HOUR - 1)), pages(world)) == ([], [])
    assert f"by ann, as every group is, until {to_text(START + 5 * HOUR)}" in paused(world)
    until(world, lambda: drained(world))
    assert age(world) < 5 * HOUR + 65


@pytest.mark.parametrize(("annotation", "pauses"), [(0, True), (1200, False)])
def test_a_slow_database_pauses_nothing_once_its_pods_say_how_long_it_takes(annotation, pauses):
    database = App("db", 3, is_stateful=True, has_budget=True, start_seconds=900, recovery_timeout=annotation)
    world = to_the_end(rollout(database, nodes=3))
    assert (bool(told(world)), len(drained(world))) == (pauses, 3)


def test_a_refresh_is_suspended_while_an_alarm_does_not_exist():
    world = rollout(WEB, nodes=10, method=ReplacementMethod.REFRESH, pause=120, settings=ALARMS)
    until(world, lambda: len(drained(world)) == 2).outside.alarm_states.clear()
    assert len(held(after(world, 3 * HOUR))) <= 2


def test_a_pause_that_ends_in_time_by_itself_pages_nobody():
    world = rollout(WEB, settings={"max_hold": "12h"})
    world.outside.store.freezes.put(CLUSTER, Freeze("ann", START + 10 * HOUR))
    assert (len(drained(to_the_end(world))), pages(world)) == (5, [])


def test_maintenance_does_not_make_a_persons_pause_page():
    world = rollout(WEB, troubles=[(Trouble.MAINTENANCE, 0, 0)], groups=[tagged(begins=10)])
    world.command(GROUP, steering.pause)
    assert (len(drained(at(world, 10 * HOUR))), pages(world)) == (1, [])
