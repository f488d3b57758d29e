"""Our own state is damaged, out of reach or too large: records, marks, and the table."""

import json

import pytest
from steps import ANNOTATION, ONE_PASS, command, fast_forward, jump_to, marks, published, serve, stored

from node_drainer.drain import pod_outcomes
from node_drainer.model.clock import from_text, to_text
from node_drainer_sandbox.cluster import workloads
from own_namespace import TAINT
from world import states

# Records


def with_data(**fields):
    return lambda item: item | {"data": {"S": json.dumps(json.loads(item["data"]["S"]) | fields)}}


def without(name):
    return lambda item: {key: value for key, value in item.items() if key != name}


UNREADABLE = {
    "cut short": lambda item: item | {"data": {"S": item["data"]["S"][:60]}},
    "without data": without("data"),
    "a mistyped deadline": with_data(deadline="soon"),
    "mistyped pods": with_data(pods=["stuck"]),
    "an unknown cause": with_data(cause="hibernation"),
    "a later format": lambda item: item | {"version": {"N": "2"}},
}
UNCLAIMABLE = {"no revision": without("revision"), "a wrong revision": lambda item: item | {"revision": {"S": "?"}}}


def damage_record(world, instance, damage):
    table, name = world.box.client("dynamodb"), world.deployed.settings["table"]
    item = table.get_item(TableName=name, Key={"pk": {"S": "open"}, "sk": {"S": instance.id}})["Item"]
    table.put_item(TableName=name, Item=damage(item))


def handed_over(world, name):
    world.stuck(instance := world.node(), name)
    assert world.handle(world.terminate(instance), ONE_PASS)["outcome"] == "in-progress"
    return instance


@pytest.mark.parametrize("damage", UNREADABLE)
def test_an_unreadable_record_is_reported_and_stops_neither_its_own_drain_nor_a_deadline(world, damage):
    damaged = handed_over(world, "stuck")
    world.configure(drain_timeout="2m", on_timeout="continue")
    overdue = handed_over(world, "other")
    world.configure(drain_timeout="1h")
    damage_record(world, damaged, UNREADABLE[damage])
    world.unstick()
    world.jump(120)

    swept, [event] = world.sweep()

    assert overdue.state == "Terminated"
    assert any(damaged.id in problem for problem in swept["problems"])
    assert (world.handle(event)["outcome"], damaged.state, damaged.killed) == ("drained", "Terminated", [])


@pytest.mark.parametrize("damage", UNCLAIMABLE)
def test_a_claim_that_can_never_succeed_does_not_spin(world, damage):
    instance = handed_over(world, "stuck")
    damage_record(world, instance, UNCLAIMABLE[damage])
    world.unstick()
    world.forget()

    assert (world.resume().result(60)["outcome"], instance.killed) == ("drained", [])
    assert len(world.calls("dynamodb")) < 40


# Marks

MISTYPED = {"time": 5, "before": "nothing", "originals": ["web"], "excluded_at": "noon", "turn": "first"}


@pytest.mark.parametrize("field", MISTYPED)
def test_a_mistyped_mark_is_reported_and_stops_no_drain(full, field):
    full.configure(keep_available=True)
    other = full.node()
    full.workload("Deployment", "solo", 1)
    full.ready(1)
    damaged, _ = full.node(), full.node()
    full.pod("app", damaged)
    mark = {"version": 1, "installation": full.name, "cause": "manual", "time": to_text(full.clock.now())}
    mark |= {"before": {"cordoned": False}, field: MISTYPED[field]}
    metadata = {"annotations": {ANNOTATION: json.dumps(mark)}, "labels": {"node-drainer/marked": "true"}}
    spec = {"unschedulable": True, "taints": [{"key": TAINT, "effect": "NoSchedule"}]}
    full.kube.patch("Node", None, damaged.node, {"metadata": metadata, "spec": spec})

    problems = full.sweep()[0]["problems"]

    for instance in (other, damaged):
        assert (full.drain(instance)["outcome"], instance.killed) == ("drained", [])
    assert any(damaged.node in problem for problem in problems)


@pytest.mark.parametrize("behind_a_load_balancer", [False, True])
def test_kubectl_uncordon_after_a_manual_drain_takes_all_our_marks_off(world, behind_a_load_balancer):
    instance, _ = world.node(), world.node()
    world.pod("app", instance)
    if behind_a_load_balancer:
        serve(world, "web", type="NodePort")
    before = marks(world, instance)
    assert fast_forward(world, world.start(command("drain", instance)))["outcome"] == "drained"
    world.sweep()
    assert TAINT in world.taints(instance)

    world.kube.patch("Node", None, instance.node, {"spec": {"unschedulable": None}})
    world.sweep()

    assert marks(world, instance) == before


# The table is down


@pytest.mark.parametrize("hook_by", ["its event", "the sweep"])
def test_a_spot_deadline_stays_without_the_table(world, hook_by):
    world.stuck(instance := world.node())
    refused = world.fail("dynamodb", code="Unavailable")
    deadline = world.handle(world.notice(instance), ONE_PASS)["deadline"]
    world.jump(20)
    event = world.terminate(instance)

    def one_pass():
        return world.handle(event, ONE_PASS) if hook_by == "its event" else world.resume(ONE_PASS).result(60)

    assert one_pass()["deadline"] == deadline
    jump_to(world, from_text(deadline))
    assert (one_pass()["outcome"], instance.state) == ("timed-out", "Terminated")
    assert refused


def test_without_the_table_invocations_do_not_pile_up(world):
    world.stuck(instance := world.node())
    drain = world.start(world.terminate_without_the_table(instance))
    for _ in range(3):
        world.passes()
        world.jump(60)
        assert drain.result(60)["outcome"] == "in-progress"
        drain = world.resume()

    world.unstick()

    assert (drain.result(60)["outcome"], instance.killed) == ("drained", [])


def test_without_the_table_people_are_told_once_that_a_drain_is_blocked(world):
    world.stuck(instance := world.node())
    world.terminate_without_the_table(instance)
    for _ in range(3):
        drain = world.resume(ONE_PASS + 30)
        world.passes()
        world.jump(10)
        world.passes()
        world.jump(50)
        assert drain.result(60)["outcome"] == "in-progress"

    assert len(published(world, instance, "Drain Blocked")) == 1


# More refusals than a record can hold


@pytest.mark.parametrize(
    ("pods", "listed", "message"),
    [(80, 10, "not now"), (180, pod_outcomes.MAX_PODS, "退避できません。" * 50)],
    ids=["more pods than a record lists", "long messages"],
)
def test_refusals_fit_into_the_record_and_their_retries_stay_rationed_after_a_hand_over(
    world, webhook, monkeypatch, pods, listed, message
):
    monkeypatch.setattr(pod_outcomes, "MAX_PODS", listed)
    webhook.message = message
    instance = world.node()
    for number in range(pods):
        world.kube.create(workloads.pod(world.namespace, f"db-{number}", instance.node))
    world.ready(pods)
    drain = world.start(world.terminate(instance), ONE_PASS + 120)
    for share in (0.25, 0.5, 0.75, 1):
        world.wait(lambda: len(set(webhook.asked)) >= share * pods, "a first try for each pod")  # noqa: B023
    world.passes()
    world.jump(60)
    told = world.wait(lambda: published(world, instance, "Drain Blocked"), "the event")
    world.jump(60)
    assert drain.result(60)["outcome"] == "in-progress"

    items = world.box.client("dynamodb").scan(TableName=world.deployed.settings["table"])["Items"]
    assert max(len(item["data"]["S"].encode()) for item in items) < 400_000
    assert len(json.dumps(told[0])) < 256_000
    assert stored(world, "open")[0]["remaining"] == pods

    webhook.asked.clear()
    began = world.clock.now()
    world.resume()
    world.passes()
    world.jump(30)
    world.wait(lambda: webhook.asked, "a retry")
    world.passes()
    burst, each_second = 10, 0.5
    assert len(webhook.asked) <= burst + 1 + each_second * (world.clock.now() - began)


# The hand-over


def test_a_drain_that_is_still_moving_hands_over_early_enough_for_a_last_call(full):
    full.configure(drain_timeout="15m")
    instance, leave_at = full.node(), {"first": 250, "second": 500, "third": 700}
    for name in leave_at:
        full.pod(name, instance, app="stuck")
    full.pod("stuck", instance, stop=30)
    full.budget("stuck", minAvailable=4)
    drain = full.start(full.terminate(instance))
    full.wait_blocked("stuck")
    [record] = stored(full, "open")
    last_call = record["deadline"] - 35
    for name, moment in leave_at.items():
        jump_to(full, record["started"] + moment)
        full.kube.delete("Pod", full.namespace, name, gracePeriodSeconds=0)
        full.passes()
    while not drain.done():
        full.jump(5)
        full.passes()
    next_sweep = stored(full, "open")[0]["lease_until"] + 60
    assert (drain.result()["outcome"], full.terminating("stuck")) == ("in-progress", False)
    assert next_sweep <= last_call

    jump_to(full, next_sweep)
    drain = full.resume()
    jump_to(full, last_call)
    full.wait(lambda: full.terminating("stuck"), "the deletion")
    full.finish_stopping("stuck")

    assert states(drain.result(60))["stuck"] == ("deleted", "forced")
