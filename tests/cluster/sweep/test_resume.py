"""Drains that are repeated, lost, killed, throttled or hours long."""

import json
from dataclasses import asdict

import pytest
from steps import jump_to

from node_drainer.model.clock import from_text
from node_drainer.model.record import Record
from node_drainer_sandbox.aws.groups import LifecycleHook
from node_drainer_sandbox.cluster.kubelet import timestamp
from own_namespace import TAINT
from world import metrics, states

COMPLETE = "autoscaling:CompleteLifecycleAction"
HEARTBEAT = "autoscaling:RecordLifecycleActionHeartbeat"


def blocked(world, **options):
    """An instance with a stuck pod, and the invocation that has recorded it."""
    world.stuck(instance := world.node(), **options)
    drain = world.start(world.terminate(instance))
    world.wait_blocked("stuck")
    world.jump(2)
    world.wait(lambda: world.records()[0].pods)
    return instance, drain


def test_the_same_event_twice_at_once_and_again_tomorrow_is_one_drain(world):
    world.pod("app", instance := world.node(), stop=0.3)
    event = world.terminate(instance)

    results = [each.result(60) for each in [world.start(event), world.start(event)]]

    assert sorted(each["outcome"] for each in results) == ["drained", "in-progress"]
    assert (len(world.calls(COMPLETE)), world.evictions(), len(world.history())) == (1, [("app", 201)], 1)
    world.jump(86400)
    world.forget()
    assert world.handle(event)["outcome"] == "no-action"
    assert world.writes() == world.calls("dynamodb") == []


@pytest.mark.parametrize("takes_turns", [False, True])
def test_a_lost_event_is_found_by_the_sweep_and_its_time_starts_with_its_turn_or_its_action(world, takes_turns):
    world.configure(guard_rollouts=takes_turns)
    world.pod("app", instance := world.node())
    world.terminate(instance)
    world.jump(50)

    result = world.resume().result(60)

    assert (result["outcome"], instance.killed) == ("drained", [])
    put_off = from_text(result["deadline"]) - int(world.action(instance).started + 3600)
    assert put_off >= 50 if takes_turns else put_off == 0


def test_the_deployed_schedule_finishes_a_drain_whose_event_was_lost(world):
    world.pod("app", instance := world.node())
    world.terminate(instance)
    world.box.bus.delivering = True
    for rule in world.box.bus.rules.values():
        if rule.period and world.deployed.function.arn == rule.properties["Targets"][0]["Arn"]:
            rule.due = 0

    world.wait(lambda: instance.state == "Terminated" and not world.box.functions.busy)

    assert (instance.killed, world.box.gateway.denied) == ([], [])


def test_after_a_kill_work_resumes_within_two_minutes(world):
    instance, drain = blocked(world)
    deadline = world.records()[0].deadline
    world.kill(drain)
    world.unstick()
    world.jump(15)
    assert world.sweep()[1] == []
    world.jump(16)  # The lease is over. The next sweep is at most a minute away.

    result = world.resume().result(60)

    assert (result["outcome"], result["deadline"], instance.killed) == ("drained", timestamp(deadline), [])
    assert world.records() == []


def test_a_drain_of_47_hours_spans_many_invocations_with_one_deadline(world):
    world.configure(drain_timeout="47h")
    world.stuck(instance := world.node())
    results = [world.handle(world.terminate(instance), seconds=61)]
    while world.clock.now() + 6600 < from_text(results[0]["deadline"]):
        world.jump(6600)  # The hook would expire in 7200 s without a heartbeat.
        results.append(world.resume().result(60))
    assert len(results) == 26
    assert {(each["outcome"], each["deadline"]) for each in results} == {("in-progress", results[0]["deadline"])}
    assert len(world.notices("stuck")) == len(world.requests("patch", "nodes")) == 1
    assert world.calls("lambda") != []
    world.jump(6600)

    # No invocation was there for the pod's last call, and AWS allows another hour.
    drain = world.resume()
    world.passes()
    jump_to(world, world.records()[0].deadline - 35)

    last = drain.result(60)
    assert (last["outcome"], states(last), instance.killed) == ("timed-out", {"stuck": ("deleted", "forced")}, [])
    assert world.action(instance).ended_by == "call"


def test_a_drain_returns_when_nothing_has_moved_for_five_minutes_and_never_invokes_itself(world):
    _, drain = blocked(world, stop=1)
    world.jump(280)
    world.passes()
    assert not drain.done()
    world.jump(20)

    assert drain.result(60)["outcome"] == "in-progress"
    assert world.calls("lambda") == []
    world.unstick()
    world.ready(1)
    assert world.resume().result(60)["outcome"] == "drained"


def test_the_sweep_enforces_the_deadline_even_under_a_dead_holders_lease(world, capsys):
    world.configure(drain_timeout="30s", on_timeout="continue")
    instance, drain = blocked(world)
    world.kill(drain)
    world.jump(28)

    [result], sent = (swept := world.sweep())[0]["results"], swept[1]

    assert (result["outcome"], result["lifecycle_result"], sent) == ("timed-out", "CONTINUE", [])
    assert f"{world.namespace}/stuck" in result["message"]
    assert instance.state == "Terminated"
    assert ("TimedOut", 1) in metrics(capsys)


def test_an_alarm_metric_is_written_from_half_time(world, capsys):
    world.configure(drain_timeout="4m")
    blocked(world)
    world.jump(110)
    world.passes()
    assert metrics(capsys) == []
    world.jump(10)
    assert world.wait(lambda: metrics(capsys)) == [("BlockedAtHalfTime", 1)]


def test_a_drain_stops_when_someone_else_completes_the_action(world, monkeypatch):
    # Another hook keeps the instance waiting, so only the heartbeat can tell.
    monkeypatch.setitem(world.fleet.groups[world.group].hooks, "theirs", LifecycleHook("theirs"))
    instance, drain = blocked(world)
    world.fleet.end(world.action(instance), "CONTINUE", "call")
    world.jump(30)

    assert drain.result(60)["outcome"] == "no-action"
    assert world.resume().result(60)["outcome"] == "no-action"
    assert [each.hook.name for each in world.fleet.open_actions(instance)] == ["theirs"]
    assert (world.calls(COMPLETE), world.records()) == ([], [])


@pytest.mark.parametrize("action", [HEARTBEAT, COMPLETE])
def test_a_validation_error_is_not_believed_while_the_instance_waits(world, action):
    instance, drain = blocked(world)
    world.fail(action, times=1, code="ValidationError")
    world.jump(30)
    world.passes()
    world.unstick()
    assert (drain.result(60)["lifecycle_result"], instance.state) == ("CONTINUE", "Terminated")


@pytest.mark.parametrize("action", [HEARTBEAT, COMPLETE])
def test_a_throttled_call_is_retried(world, action):
    world.fail(action, times=3)
    world.clock.skips_waits = True
    assert world.drain(world.node())["lifecycle_result"] == "CONTINUE"
    assert len(world.calls(action)) >= 4


def test_a_completion_that_never_gets_through_is_left_to_the_sweep(world):
    event = world.terminate(instance := world.node())
    world.fail(COMPLETE, code="Unavailable")
    world.clock.skips_waits = True
    assert world.handle(event)["outcome"] == "in-progress"
    world.heal()
    assert world.resume().result(60)["outcome"] == "drained"
    assert instance.state == "Terminated"


def test_with_the_table_down_a_node_waits_for_drain_timeout_and_then_gets_as_long_to_drain(world):
    world.fail("dynamodb", code="Unavailable")
    world.stuck(instance := world.node())
    world.pod("app", instance)
    event = world.terminate(instance)
    assert (world.handle(event, seconds=60)["outcome"], world.writes()) == ("in-progress", [])
    world.jump(3600)
    first = world.resume(61).result(60)
    assert world.get("app") is None
    world.jump(3601)

    swept, [event] = world.sweep()
    last = world.handle(event)

    assert not swept["ok"]
    assert (last["outcome"], last["deadline"], instance.state) == ("timed-out", first["deadline"], "Terminated")


def test_a_hand_made_event_cannot_move_a_deadline(world):
    instance, drain = blocked(world)
    deadline = timestamp(world.records()[0].deadline)
    world.kill(drain)
    for moved in (-86400, 600):
        world.jump(600)
        event = world.event(instance) | {"time": timestamp(world.clock.now() + moved)}
        assert world.handle(event, seconds=60)["deadline"] == deadline
    assert instance.state == "Terminating:Wait"


@pytest.mark.parametrize("event_arrives", [True, False])
def test_a_new_action_never_inherits_the_deadline_of_a_record_left_open(world, event_arrives):
    instance = world.node()
    long_ago = world.clock.now() - 7200
    world.runtime.table.replace(
        None, Record(instance.id, world.group, "termination", long_ago, long_ago + 3600, long_ago, True)
    )
    world.pod("app", instance, stop=0.3)
    event = world.terminate(instance)

    result = world.handle(event) if event_arrives else world.resume().result(60)

    assert (result["outcome"], instance.killed) == ("drained", [])
    assert from_text(result["deadline"]) > world.clock.now() + 3500
    assert [each.outcome for each in world.history()] == ["drained", "no-action"]


@pytest.mark.parametrize("activities", ["unnamed", "failing"])
def test_the_deadline_stays_and_is_enforced_without_the_scaling_activity(world, activities):
    world.configure(drain_timeout="3m", on_timeout="continue")
    world.stuck(instance := world.node())
    first = world.handle(world.terminate(instance), seconds=60)
    if activities == "failing":
        world.fail("autoscaling:DescribeScalingActivities", code="Unavailable")
    else:
        world.fleet.activities.clear()
    world.jump(100)
    assert world.resume(seconds=60).result(60)["deadline"] == first["deadline"]
    world.jump(80)
    world.clock.skips_waits = True
    assert world.sweep()[0]["results"][0]["outcome"] == "timed-out"


def test_an_old_record_releases_no_new_action_while_the_groups_cannot_be_described(world):
    instance, long_ago = world.node(), world.clock.now() - 7200
    world.runtime.table.replace(
        None, Record(instance.id, world.group, "termination", long_ago, long_ago, long_ago, True)
    )
    world.terminate(instance)
    world.fail("autoscaling:DescribeAutoScalingGroups", code="Unavailable")
    world.clock.skips_waits = True
    assert (len(world.sweep()[1]), instance.state) == (1, "Terminating:Wait")


@pytest.mark.parametrize("destination", ["WarmPool", "AutoScalingGroup"])
def test_an_instance_that_comes_back_is_drained_and_then_schedulable(world, monkeypatch, destination):
    monkeypatch.setattr(world.fleet.groups[world.group], "warm_pool", True)
    world.pod("app", instance := world.node())
    world.kube.patch("Node", None, instance.node, {"spec": {"taints": [{"key": "theirs", "effect": "NoSchedule"}]}})
    world.terminate(instance, destination)
    first = world.resume().result(60)
    assert (first["outcome"], instance.killed) == ("drained", [])
    if destination == "WarmPool":
        world.sweep()
        assert TAINT in world.taints(instance)
        world.fleet.leave_pool(instance)

    assert [each["outcome"] for each in world.sweep()[0]["results"]] == ["uncordoned"]

    node = world.node_of(instance)
    assert (world.taints(instance), node["spec"].get("unschedulable")) == ({"theirs"}, None)
    assert "node-drainer" not in str([node["metadata"].get("annotations"), node["metadata"]["labels"]])
    world.jump(1000)
    assert from_text(world.drain(instance)["deadline"]) >= from_text(first["deadline"]) + 1000


def test_a_cordon_that_was_there_before_stays(world):
    instance = world.node()
    world.kube.patch("Node", None, instance.node, {"spec": {"unschedulable": True}})
    world.handle(world.terminate(instance, "AutoScalingGroup"))
    world.sweep()
    assert (world.taints(instance), world.node_of(instance)["spec"]["unschedulable"]) == (set(), True)


@pytest.mark.parametrize("later", [60, 4000])
def test_the_sweep_closes_the_record_of_an_instance_that_no_longer_waits(world, later):
    instance, drain = blocked(world)
    world.kill(drain)
    world.fleet.end(world.action(instance), "CONTINUE", "call")
    world.jump(later)
    world.sweep()
    assert (world.records(), [each.outcome for each in world.history()]) == ([], ["no-action"])


def test_many_instances_at_once_are_not_hindered_by_a_blocked_one(world):
    world.configure(guard_rollouts=False)
    held, _ = blocked(world)
    instances = [world.node() for _ in range(6)]
    for instance in instances:
        world.pod(instance.id, instance, stop=0.2)
    world.forget()

    results = [each.result(60) for each in [world.start(world.terminate(each)) for each in instances]]

    assert {each["outcome"] for each in results} == {"drained"}
    assert held.state == "Terminating:Wait"
    assert len(world.calls("autoscaling")) <= 8 * len(instances)


def test_an_idle_sweep_makes_a_handful_of_calls(world, capsys):
    for number in range(30):
        world.node(node=f"custom-{number}")
    world.sweep()
    world.forget()

    assert world.sweep() == ({"ok": True, "problems": [], "results": []}, [])

    assert (len(world.calls()), len(world.requests())) == (7, 3)
    assert metrics(capsys)[-1] == ("SweepProblems", 0)


def test_records_of_format_1_still_open(world):
    pod = {"namespace": "a", "name": "b", "state": "blocked", "reason": "budget", "message": "c"}
    data = {
        "instance_id": "i-0123456789abcdef0", "group": "workers", "cause": "spot", "started": 1.0, "deadline": 121.0,
        "opened": 2.0, "hooked": True, "holder": "h", "lease_until": 52.0, "node": "n", "moved": 3.0, "remaining": 1,
        "empty": True, "evicted": 2, "pods": [pod], "announced": True, "message": "m", "outcome": "timed-out",
        "lifecycle_result": "CONTINUE", "finished": 122.0,
    }  # fmt: skip
    item = {
        "pk": {"S": "open"},
        "sk": {"S": data["instance_id"]},
        "version": {"N": "1"},
        "data": {"S": json.dumps(data)},
    }
    world.box.client("dynamodb").put_item(TableName=world.deployed.settings["table"], Item=item)
    assert data.items() <= asdict(world.records()[0]).items()


def test_a_claim_whose_answer_is_lost_is_still_ours(world, monkeypatch):
    replace, repeats = world.runtime.table.replace, []

    def sent_twice(stored, record):
        """As botocore does after a timeout: the first try has taken effect, so the second fails its condition."""
        if not repeats:
            repeats.append(replace(stored, record))
        return replace(stored, record)

    monkeypatch.setattr(world.runtime.table, "replace", sent_twice)
    assert (world.drain(world.node())["outcome"], repeats) == ("drained", [True])
