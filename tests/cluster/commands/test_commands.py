"""The handler's commands for people, and the events that it publishes."""

import pytest

from own_namespace import TAINT
from world import states


def command(name, instance, **more):
    return {"command": name, "node": instance.node} | more


def published(world, instance):
    ours = [each for each in world.box.bus.events if each["source"] == "node-drainer"]
    return [(each["detail-type"], each["detail"]) for each in ours if each["detail"]["instance_id"] == instance.id]


def test_a_manual_drain_terminates_nothing_and_its_marks_stay_until_uncordon(world):
    world.pod("app", instance := world.node())

    result = world.handle(command("drain", instance))

    assert (result["outcome"], result["lifecycle_result"], instance.state) == ("drained", None, "InService")
    world.jump(10)
    world.handle(world.terminate(instance, "AutoScalingGroup"))
    world.sweep()
    assert TAINT in world.taints(instance)
    assert world.handle(command("uncordon", instance))["outcome"] == "uncordoned"
    assert (world.taints(instance), world.node_of(instance)["spec"].get("unschedulable")) == (set(), None)


def test_uncordon_calls_off_a_running_drain_for_good(world):
    world.stuck(instance := world.node())
    drain = world.start(command("drain", instance))
    world.wait_blocked("stuck")

    world.handle(command("uncordon", instance))

    drain.result(60)
    late = world.handle({"command": "resume", "instance_id": instance.id, "group": world.group})
    assert (late["outcome"], world.taints(instance)) == ("no-action", set())
    assert [each.outcome for each in world.history()] == ["uncordoned"]


def test_uncordon_leaves_another_cordon_and_a_terminating_node_alone(world):
    theirs, leaving = world.node(), world.node()
    world.kube.patch("Node", None, theirs.node, {"spec": {"unschedulable": True}})
    world.stuck(leaving)
    world.handle(world.terminate(leaving), seconds=61)
    world.forget()
    assert [world.handle(command("uncordon", each))["outcome"] for each in (theirs, leaving)] == ["no-action"] * 2
    assert world.writes() == []


def test_the_sweep_resumes_a_manual_drain_and_force_does_not_apply_to_it(full):
    full.configure(drain_timeout="2m")
    full.stuck(instance := full.node())
    full.handle(command("drain", instance), seconds=61)
    drain = full.resume()
    full.clock.skips_waits = True
    assert (drain.result(60)["outcome"], full.terminating("stuck")) == ("timed-out", False)


def test_a_termination_during_a_manual_drain_gets_a_deadline_of_its_own(world):
    world.stuck(instance := world.node())
    manual = world.handle(command("drain", instance), seconds=61)
    world.jump(3000)
    assert world.handle(world.terminate(instance), seconds=61)["deadline"] > manual["deadline"]
    assert [each.cause for each in world.records()] == ["termination"]


def test_complete_lets_a_waiting_instance_go_and_no_other(world):
    world.stuck(instance := world.node())
    assert world.handle(command("complete", instance))["outcome"] == "no-action"
    world.handle(world.terminate(instance), seconds=61)

    result = world.handle(command("complete", instance))

    assert (result["outcome"], result["lifecycle_result"], instance.state) == ("released", "CONTINUE", "Terminated")
    assert states(result) == {"stuck": ("blocked", "budget-never-allows")}


@pytest.mark.parametrize("name", ["plan", "drain", "uncordon", "complete"])
def test_a_node_that_is_unknown_or_not_ours_is_refused(world, name):
    theirs = world.fleet.add(world.box.add_group("unrelated").name)
    assert world.handle(command(name, theirs))["outcome"] == "ignored"
    assert world.handle({"command": name, "node": "nowhere"})["outcome"] == "node-not-found"
    assert world.writes() == []


def test_a_blocked_drain_is_published_once_and_so_is_its_end(world):
    world.stuck(instance := world.node())
    world.handle(world.terminate(instance), seconds=61)
    world.jump(100)
    world.resume(seconds=61).result(60)
    world.unstick()
    world.resume().result(60)

    [(first, blocked), (second, finished)] = published(world, instance)

    assert (first, second) == ("Drain Blocked", "Drain Finished")
    assert (blocked["cluster"], states(blocked)) == ("sandbox", {"stuck": ("blocked", "budget-never-allows")})
    assert finished["outcome"] == "drained"


def test_a_failure_to_publish_fails_no_drain(world):
    world.fail("events", code="Unavailable")
    assert world.drain(world.node())["outcome"] == "drained"


def test_complete_does_not_take_a_manual_drains_record_for_the_terminations(world):
    world.stuck(instance := world.node())
    world.handle(command("drain", instance), seconds=60)
    world.jump(10)
    world.terminate(instance)
    world.handle(command("complete", instance))
    assert [(each.cause, each.outcome) for each in world.history()] == [
        ("termination", "released"),
        ("manual", "no-action"),
    ]
