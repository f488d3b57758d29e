"""An instance is replaced ahead of the event that AWS has scheduled for it."""

import pytest
from rolling import gone, later, line, one_app_on_each, play, prepare, until_swept

HOUR = 3600


@pytest.fixture
def world(world, monkeypatch):
    return prepare(world, monkeypatch)


def terminations(world):
    return [each.parameters["InstanceId"] for each in world.calls("autoscaling:TerminateInstance")]


@pytest.mark.parametrize("code", ["instance-retirement", "instance-stop", "system-reboot"])
def test_it_is_replaced_two_hours_before_and_once_and_the_history_says_why(world, cli, code):
    [instance] = one_app_on_each(world, 1)
    world.fleet.schedule(instance, code, 3 * HOUR)
    later(world, HOUR - 60)
    assert terminations(world) == []

    later(world, 61)
    later(world, 1)
    play(world, lambda: gone([instance]) and world.history())

    assert (terminations(world), instance.killed, len(world.fleet.members(world.group))) == ([instance.id], [], 1)
    assert code in cli("history")[1]


@pytest.mark.parametrize("case", ["[Completed]", "[Canceled]", "another group's", "no hook", "off"])
def test_an_event_that_is_over_or_not_ours_does_nothing(world, monkeypatch, case):
    instance = world.fleet.add(world.box.add_group("unrelated").name) if case == "another group's" else world.node()
    world.node()
    event = world.fleet.schedule(instance, "instance-stop", HOUR)
    event["Description"] = f"{case} {event['Description']}"
    if case == "no hook":
        monkeypatch.setattr(instance.group, "hooks", {})
    world.configure(maintenance_lead="0s" if case == "off" else "2h")
    world.sweep()
    assert (terminations(world), instance.state) == ([], "InService")


def test_it_leaves_a_paused_line_in_time_and_even_a_pod_that_its_budget_holds_stops_gracefully(world):
    scheduled, other = one_app_on_each(world, 2)
    world.stuck(scheduled, stop=0.2)
    world.handle({"command": "pause", "group": world.group})
    for instance in (other, scheduled):
        world.handle(world.replace(instance))
        world.fleet.launch(world.group)
    at = world.fleet.schedule(scheduled, "instance-retirement", HOUR)["NotBefore"].timestamp()
    later(world, 1700)
    assert (len(line(world).waiting), world.evictions()) == (2, [])

    later(world, 120)
    world.wait(lambda: len(world.pods(scheduled)) == 1)
    later(world, at - 90 - world.clock.now())
    world.wait(lambda: world.get("stuck") is None)
    until_swept(world, lambda: gone([scheduled]), every=1)

    assert (world.action(scheduled).ended < at, scheduled.killed, len(world.pods(other)) >= 1) == (True, [], True)


def test_the_right_to_terminate_is_scoped_to_our_groups(world):
    theirs = world.fleet.add(world.box.add_group("unrelated").name)
    with pytest.raises(Exception, match="not authorized"):
        world.aws().call(
            "autoscaling",
            "terminate_instance_in_auto_scaling_group",
            InstanceId=theirs.id,
            ShouldDecrementDesiredCapacity=False,
        )


@pytest.mark.parametrize("rebalances", [False, True])
def test_check_warns_of_a_spot_group_without_capacity_rebalancing(world, monkeypatch, rebalances):
    group = world.fleet.groups[world.group]
    monkeypatch.setattr(group, "spot", True)
    monkeypatch.setattr(group, "inert", {"CapacityRebalance": rebalances})
    warnings = [each["name"] for each in world.handle({"command": "check"})["warnings"] if "spot" in each["name"]]
    assert warnings == ([] if rebalances else [f"spot {world.group}"])
