"""No change of the stack, or of a group's tags, lets a held instance go undrained."""

import json
from unittest import mock

import pytest
from servers import serving
from steps import BRIEFLY, marks
from test_found_groups import keeper, sweep

from node_drainer import change_guard
from node_drainer.launch.fitness import STARTUP
from node_drainer.settings import ENVIRONMENT_VARIABLE
from world import CLUSTER_TAG

UNHEALTHY = {"key": "node-drainer/unhealthy", "effect": "NoSchedule"}


def ask_the_guard(world, request, step, identity="any", **changes):
    """Its reply to CloudFormation, after as many invocations as it takes. Time passes as fast as it waits."""
    functions = world.box.functions
    [function] = [
        each
        for each in functions.functions.values()
        if "change_guard" in each.handler and world.name in str(each.variables)
    ]
    settings = json.dumps(json.loads(function.variables[ENVIRONMENT_VARIABLE]) | changes)
    replies = []
    world.clock.skips_waits = True
    with serving(lambda exchange: (replies.append(json.loads(exchange.body)), exchange.reply(200, b""))) as address:
        ids = dict.fromkeys(("StackId", "RequestId", "LogicalResourceId", "PhysicalResourceId"), identity)
        properties = {"Step": step, "Settings": settings, "Hooks": "any"}
        events = [ids | {"RequestType": request, "ResponseURL": address, "ResourceProperties": properties}]
        with (
            mock.patch.object(functions, "invoke_later", lambda _, payload: events.append(json.loads(payload))),
            mock.patch.object(change_guard, "POLL_SECONDS", 200),
        ):
            while events:
                change_guard.handle(events.pop(), function.name, settings, world.aws(function), world.clock)
    [reply] = replies
    return reply


@pytest.fixture
def tagged(world_of, found, monkeypatch):
    made = world_of(found)
    monkeypatch.setattr(made.fleet.groups[made.group], "tags", dict(CLUSTER_TAG))
    keeper(made).install()
    return made


@pytest.mark.parametrize(
    ("fixture", "request_type", "changes"),
    [
        ("world", "Delete", {}),
        ("world", "Update", {"enabled": False}),
        ("world", "Update", {"auto_scaling_groups": ["batch"]}),
        ("tagged", "Update", {"skip_groups": ["fou*"]}),
        ("tagged", "Update", {"group_tags": ["another"]}),
        ("tagged", "Update", {"skip_groups": [], "auto_scaling_groups": ["found"]}),
    ],
)
def test_a_change_that_removes_a_hook_fails_after_55_minutes_of_waiting_and_says_why(
    request, fixture, request_type, changes
):
    world, step = request.getfixturevalue(fixture), "before-delete" if request_type == "Delete" else "before-change"
    world.terminate(instance := world.node())
    began = world.clock.now()

    reply = ask_the_guard(world, request_type, step, **changes)

    assert (reply["Status"], instance.id in reply["Reason"], "node-drainer status" in reply["Reason"]) == (
        "FAILED",
        True,
        True,
    )
    assert 55 * 60 <= world.clock.now() - began < 3600
    world.fleet.end(world.action(instance), "CONTINUE", "call")
    assert ask_the_guard(world, request_type, step, **changes)["Status"] == "SUCCESS"


def test_a_change_that_keeps_the_hook_waits_for_nothing(world):
    world.terminate(world.node())
    began = world.clock.now()
    reply = ask_the_guard(world, "Update", "before-change", drain_timeout="2h", auto_scaling_groups=["workers"])
    assert (reply["Status"], world.clock.now() < began + 200) == ("SUCCESS", True)


def test_a_cluster_whose_name_differs_only_by_an_underscore_does_not_take_the_stack_over(world):
    identity = ask_the_guard(world, "Create", "before-change", cluster_name="a_b")["PhysicalResourceId"]
    refused = ask_the_guard(world, "Update", "before-change", identity, cluster_name="a-b")
    assert (refused["Status"], "drains cluster a_b" in refused["Reason"]) == ("FAILED", True)
    rollback = ask_the_guard(world, "Update", "before-change", refused["PhysicalResourceId"], cluster_name="a_b")
    assert rollback["Status"] == "SUCCESS"


def test_an_instance_that_the_former_hook_holds_is_still_drained(tagged):
    tagged.pod("app", instance := tagged.node())
    tagged.terminate(instance)
    tagged.configure(auto_scaling_groups=[tagged.group], skip_groups=[], hook_keeper="")
    assert (tagged.resume().result(60)["lifecycle_result"], instance.killed) == ("CONTINUE", [])


@pytest.mark.parametrize("for_good", [False, True])
def test_a_drain_goes_on_when_its_group_loses_its_tag(tagged, for_good):
    world, group = tagged, tagged.fleet.groups[tagged.group]
    world.stuck(instance := world.node())
    world.node()
    world.handle(world.terminate(instance), BRIEFLY)
    group.tags.clear()

    problems = sweep(world)["problems"]

    assert [each for each in problems if instance.id in each and "put that back" in each]
    assert (instance.state, len(world.records()), len(group.hooks)) == ("Terminating:Wait", 1, 1)
    if not for_good:
        group.tags |= CLUSTER_TAG
    world.unstick()
    world.clock.skips_waits = for_good
    [event] = [each for each in world.sweep()[1] if "command" in each]
    world.handle(event)
    assert world.pods(instance) == []
    if for_good:
        sweep(world)
    assert (instance.state, instance.killed) == ("Terminated", [])


def with_every_mark(world):
    gated, drained, in_line = world.node(), world.node(), world.node()
    world.kube.patch(
        "Node", None, gated.node, {"spec": {"taints": [STARTUP, UNHEALTHY, {"key": "theirs", "effect": "NoSchedule"}]}}
    )
    world.handle({"command": "drain", "node": drained.node})
    world.handle({"command": "roll", "step": "queue", "group": world.group})
    assert "node-drainer/outgoing" in world.taints(in_line)
    return gated, drained, in_line


def test_uninstalling_takes_every_mark_of_ours_off(world):
    instances = with_every_mark(world)
    world.handle({"command": "tidy", "uninstalling": True})
    nodes = [world.node_of(each) for each in instances]
    assert (
        "node-drainer"
        in str([(each["spec"], each["metadata"].get("annotations"), each["metadata"]["labels"]) for each in nodes])
    ) is False
    assert (world.taints(instances[0]), marks(world, instances[1])["cordoned"]) == ({"theirs"}, False)


def test_turning_the_launch_gate_off_takes_only_its_taints_off(world):
    gated, drained, _ = with_every_mark(world)
    world.handle({"command": "tidy"})
    assert (world.taints(gated), marks(world, drained)["cordoned"]) == ({"theirs", "node-drainer/outgoing"}, True)
