"""An operator's own terms, and who gets paged. The rules themselves are tested in the simulation."""

import json

import pytest
from rolling import gone, later, line, one_app_on_each, play, sweep, told
from steps import settle

from node_drainer.model.clock import to_text
from node_drainer.model.workload import Moved
from node_drainer.settings import InvalidInput
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.machine import DEAD_IMAGE, XLARGE
from world import metrics

ANNOTATION = "node-drainer/recovery-timeout"
HOUR = 3600


def tag(world, monkeypatch, **settings):
    for name, value in settings.items():
        monkeypatch.setitem(world.fleet.groups[world.group].tags, f"node-drainer/{name.replace('_', '-')}", value)


def failed_checks(world):
    return {each["name"]: each["message"] for each in world.handle({"command": "check"})["checks"] if not each["ok"]}


def pages(capsys):
    return metrics(capsys).count(("RolloutStopped", 1))


def replace_one(world):
    [instance] = one_app_on_each(world, 1)
    world.fleet.terminate(instance, replace=True)
    world.fleet.launch(world.group)
    return instance


def test_a_pause_by_a_person_is_an_event_and_no_alarm(world, capsys):
    world.handle({"command": "pause", "group": world.group, "caller": "ann", "until": "2h"})
    instance = replace_one(world)
    play(world, lambda: line(world).waiting)
    later(world, HOUR)
    assert (len(told(world)), pages(capsys), world.evictions()) == (1, 0, [])
    later(world, HOUR)
    play(world, lambda: gone([instance]))


def test_each_sweep_keeps_the_alarm_of_a_real_pause_on_and_logs_the_groups_name(world, capsys, caplog):
    one_app_on_each(world, 2)
    world.box.updates.start(world.group, DEAD_IMAGE)
    play(world, lambda: len(line(world).waiting) == 2)
    later(world, 601)
    for _ in range(3):
        capsys.readouterr()
        later(world, 300)
        assert pages(capsys) >= 1
    assert {each.group for each in caplog.records if each.message == "Paused"} == {world.group}


def test_a_pause_with_no_end_in_the_future_is_refused(world):
    with pytest.raises(InvalidInput, match="'yesterday' is no time or duration"):
        world.handle({"command": "pause", "all": True, "until": "yesterday"})
    answer = world.handle({"command": "pause", "all": True, "until": "2020-01-01T00:00:00Z"})
    assert (answer["outcome"], "not within the next year" in answer["message"], told(world)) == ("ignored", True, [])


def test_a_node_that_is_held_for_a_sibling_that_crashed_before_names_the_sibling(world):
    instance = world.node()
    world.pod("db-0", instance, app="db")
    world.pod("db-1", world.node(), app="db")
    world.set_status("db-1", conditions=[{"type": "Ready", "status": "False"}])
    world.budget("db", minAvailable=1)
    world.fleet.terminate(instance, replace=True)
    world.fleet.launch(world.group)
    play(world, lambda: told(world, "Drain Blocked") or later(world, 120))
    assert "db-1" in told(world, "Drain Blocked")[0]["message"]


def test_a_scale_in_says_that_a_pod_has_no_other_place_and_what_room_it_needs(world):
    instance = world.node(size=XLARGE)
    world.workload("Deployment", "big", 1, containers=[workloads.container("3")])
    world.ready(1)
    world.budget("big", minAvailable=1)
    world.pod("filler", world.node(size=XLARGE), containers=[workloads.container("3")])
    world.fleet.terminate(instance)
    play(world, lambda: told(world, "Drain Blocked") or later(world, 120))
    message = told(world, "Drain Blocked")[0]["message"]
    assert ("no other place" in message, "add room" in message, "elete the pod" in message) == (True, True, False)


def test_a_bad_tag_fails_the_check_is_announced_once_and_leaves_the_stacks_value(world, monkeypatch):
    tag(world, monkeypatch, drain_timeout="soon", max_draining="3")
    for _ in range(2):
        sweep(world)
    [event], answer = told(world, "Tag Ignored"), world.handle({"command": "plan", "group": world.group})
    for message in (event["message"], failed_checks(world)[f"settings {world.group}"], str(answer["problems"])):
        assert "node-drainer/drain-timeout" in message
    settings = answer["settings"][world.group]
    assert (settings["drain_timeout"], settings["max_draining"]) == (
        {"value": "1h", "source": "default"},
        {"value": "3", "source": "tag"},
    )


def test_a_changed_tag_gives_a_running_drain_more_time_within_a_minute_and_never_less(world, monkeypatch):
    tag(world, monkeypatch, drain_timeout="10m")
    world.stuck(instance := world.node())
    world.start(world.terminate(instance), 9000)
    world.wait_marked(instance)

    def time_after_a_minute():
        world.jump(60)
        settle(world)
        [record] = world.records()
        return record.deadline - (record.began or record.started)

    assert time_after_a_minute() == pytest.approx(600, abs=5)
    tag(world, monkeypatch, drain_timeout="20m")
    assert time_after_a_minute() == pytest.approx(1200, abs=5)
    tag(world, monkeypatch, drain_timeout="1m")
    assert time_after_a_minute() == pytest.approx(1200, abs=5)


def test_max_hold_ends_the_wait_for_a_budget_and_the_event_says_when(world, monkeypatch):
    tag(world, monkeypatch, max_hold="90m")
    world.stuck(instance := world.node())
    world.node()
    world.fleet.terminate(instance)
    play(world, lambda: told(world, "Drain Blocked") or later(world, 300))
    [record] = world.records()
    later(world, record.started + 85 * 60 - world.clock.now())
    last_calls = [to_text(record.started + 90 * 60 - seconds) for seconds in range(120)]
    assert any(f"are deleted at {each}" in told(world, "Drain Blocked")[0]["message"] for each in last_calls)
    assert instance.state == "Terminating:Wait"
    later(world, record.started + 90 * 60 - 33 - world.clock.now())
    play(world, lambda: gone([instance]))


def test_the_annotation_is_a_workloads_own_time_and_a_bad_one_is_named(world):
    instance = world.node()
    for name, value in {"slow": "20m", "unfollowed": "0s", "wrong": "a while"}.items():
        world.workload("Deployment", name, 2, annotations={ANNOTATION: value})
    world.ready(6)
    world.node()
    found = world.handle({"command": "plan", "node": instance.node})["problems"]
    said = {each["subject"].rpartition("/")[2]: each["message"] for each in found if ANNOTATION in each["message"]}
    assert ("20m" in said["slow"], "Nothing waits" in said["unfollowed"], "a while" in said["wrong"]) == (True,) * 3

    result = world.drain(instance)

    assert (result["outcome"], result["recovered"], "a while" in str(result)) == ("drained", True, True)
    followed = world.history()[0].notes(Moved).followed
    assert {each["known_as"].partition("/")[2]: each.get("timeout") for each in followed} == {
        "slow": 1200,
        "wrong": None,
    }


def test_plan_of_a_whole_group_gives_each_cause_once_with_its_count(world):
    for _ in range(4):
        world.node()
    world.workload("Deployment", "web", 8)
    world.ready(8)
    answer = world.handle({"command": "plan", "group": world.group, "whole": True, "scale_in": True})
    assert [(each["reason"], each["pod_count"]) for each in answer["problems"] if each["severity"] == "blocker"] == [
        ("no-room", 8)
    ]


@pytest.fixture(scope="session")
def watchful(install):
    return install("watchful", pause_on_alarms=["errors"])


def test_the_users_alarm_holds_a_node_with_only_the_right_to_read_that_alarm(world_of, watchful):
    world = world_of(watchful)
    cloudwatch = world.box.client("cloudwatch")
    assert "There is no alarm errors" in failed_checks(world)["alarm errors"]
    measure = {"Namespace": "shop", "MetricName": "errors", "Statistic": "Sum", "Period": 60, "EvaluationPeriods": 1}
    cloudwatch.put_metric_alarm(AlarmName="errors", ComparisonOperator="GreaterThanThreshold", Threshold=0, **measure)
    cloudwatch.set_alarm_state(AlarmName="errors", StateValue="ALARM", StateReason="test")
    instance = replace_one(world)
    play(world, lambda: "errors to leave the state ALARM" in line(world).paused)
    assert (failed_checks(world), world.evictions()) == ({}, [])

    cloudwatch.set_alarm_state(AlarmName="errors", StateValue="OK", StateReason="test")

    play(world, lambda: gone([instance]) or later(world, 60))
    cloudwatch.delete_alarms(AlarmNames=["errors"])


def test_a_composite_alarm_needs_the_wider_right_and_check_says_so(world_of, watchful, monkeypatch):
    world = world_of(watchful)
    monkeypatch.setitem(world.box.gateway.alarms.composite, "errors", "ALARM")
    assert "write composite:errors" in failed_checks(world)["alarm errors"]
    world.configure(pause_on_alarms=["composite:errors"])
    assert "cloudwatch:DescribeAlarms" in failed_checks(world)["pause_on_alarms"]
    wider = {"Statement": [{"Effect": "Allow", "Action": "cloudwatch:DescribeAlarms", "Resource": "*"}]}
    monkeypatch.setitem(world.deployed.function.role.policies, "wider", wider)
    replace_one(world)
    play(world, lambda: "errors to leave the state ALARM" in line(world).paused)


def test_status_says_what_a_resting_node_waits_for_now(world, cli):
    world.handle({"command": "pause", "group": world.group})
    for instance in one_app_on_each(world, 2):
        world.fleet.terminate(instance, replace=True)
    play(world, lambda: len(line(world).waiting) == 2 and not world.is_running)
    assert "0 of 2 replaced" in " ".join(cli("status")[1].split())

    world.handle({"command": "unpause", "group": world.group})

    rows = json.loads(cli("status", "-o", "json")[1])["results"]
    assert ["waits for a replacement" in each["message"] for each in rows] == [True, True]


def test_a_max_hold_that_is_lowered_below_the_time_in_line_still_leaves_pods_their_grace(world, monkeypatch):
    world.handle({"command": "pause", "group": world.group})
    instance = replace_one(world)
    play(world, lambda: line(world).waiting and not world.is_running)
    later(world, 3 * HOUR)
    world.budget("app-0", minAvailable=1)
    world.kube.patch("Deployment", world.namespace, "app-0", {"spec": {"paused": True}})

    tag(world, monkeypatch, max_hold="2h")
    later(world, 61)

    play(world, lambda: world.evictions() or gone([instance]))
    assert (instance.state, instance.killed) == ("Terminating:Wait", [])


def test_roll_does_not_start_during_a_freeze(world):
    world.node()
    world.handle({"command": "pause", "all": True, "caller": "ann"})
    answer = world.handle({"command": "roll", "step": "preflight", "group": world.group})
    assert "paused by ann" in str(answer["blockers"])
