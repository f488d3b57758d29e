"""A person can give a drain more time."""

import json

import pytest

from node_drainer.model import timing
from node_drainer.model.clock import from_text
from node_drainer.settings import InvalidInput


def extend(world, instance, by):
    return world.handle({"command": "extend", "node": instance.node, "by": by})


@pytest.fixture(autouse=True)
def no_dispatch(box, monkeypatch):
    """The deployed bundle runs on real time, so tests resume the drain themselves."""
    monkeypatch.setattr(box.functions, "deliveries", lambda _: [])


def blocked(world):
    world.stuck(instance := world.node())
    return instance, from_text(world.handle(world.terminate(instance), seconds=60)["deadline"])


def test_an_extended_drain_outlasts_its_first_deadline_and_the_hooks_timeout(world):
    world.configure(on_timeout="continue")
    instance, first = blocked(world)
    world.jump(1800)

    result = extend(world, instance, "2h")

    assert (result["outcome"], from_text(result["deadline"])) == ("extended", first + 7200)
    assert world.handle(world.event(instance), seconds=60)["deadline"] == result["deadline"]
    for _ in range(2):
        world.jump(3600)
        assert world.resume(seconds=60).result(60)["outcome"] == "in-progress"
    world.jump(1800)
    assert world.sweep()[0]["results"][0]["outcome"] == "timed-out"
    assert [each["seconds"] for each in world.history()[0].extensions] == [7200]


def test_an_invocation_that_is_at_work_neither_forces_nor_releases_at_the_old_deadline(full):
    full.configure(drain_timeout="2m")
    full.stuck(instance := full.node())
    drain = full.start(full.terminate(instance))
    full.wait_blocked("stuck")
    extend(full, instance, "1h")
    full.jump(120)
    assert drain.result(60)["outcome"] == "in-progress"
    assert (instance.state, full.terminating("stuck")) == ("Terminating:Wait", False)


def test_an_invocation_that_has_yet_to_hear_of_it_evicts_no_job_at_the_old_last_call(world, monkeypatch):
    for interval in ("RENEW", "SAVE"):  # Its next write would tell it, and that may come after its next pass.
        monkeypatch.setattr(timing, interval, 3600)
    world.configure(drain_timeout="2m")
    asks = {"karpenter.sh/do-not-disrupt": "true"}
    world.pod("job", instance := world.node(), annotations=asks, restartPolicy="Never")
    drain = world.start(world.terminate(instance))
    world.wait_marked(instance)
    world.passes()
    assert (extend(world, instance, "1h")["outcome"], world.evictions()) == ("extended", [])

    world.jump(100)

    assert (drain.result(60)["outcome"], world.evictions()) == ("in-progress", [])


def test_an_extension_survives_an_outage_of_the_table(world):
    world.configure(on_timeout="continue")
    instance, first = blocked(world)
    extend(world, instance, "2h")
    world.resume(seconds=60).result(60)
    world.fail("dynamodb", code="Unavailable")
    world.jump(3601)
    assert from_text(world.resume(seconds=60).result(60)["deadline"]) == first + 7200
    assert instance.state == "Terminating:Wait"


def test_it_goes_up_to_the_hooks_limit_and_no_further(world):
    instance, first = blocked(world)
    refused = extend(world, instance, "47h")
    assert (refused["outcome"], world.records()[0].deadline) == ("no-action", first)
    assert "Extend by 46h at most" in refused["message"]
    assert extend(world, instance, "46h")["outcome"] == "extended"


def test_it_refuses_under_a_spot_notice_and_a_later_notice_still_shortens(world):
    instance, _ = blocked(world)
    extend(world, instance, "2h")
    spot = world.handle(world.notice(instance), seconds=60)
    refused = extend(world, instance, "1m")
    assert (refused["outcome"], "Spot" in refused["message"]) == ("no-action", True)
    assert world.resume(seconds=60).result(60)["deadline"] == spot["deadline"]


def test_it_refuses_a_node_that_is_not_draining_and_a_duration_with_no_unit(world):
    instance = world.node()
    assert extend(world, instance, "1h")["outcome"] == "no-action"
    with pytest.raises(InvalidInput, match="give it a unit"):
        extend(world, instance, "30")


def test_the_command_line_extends_and_the_history_shows_it(world, cli):
    instance, first = blocked(world)
    assert cli("extend", instance.node, "soon")[0] == 2
    code, out, _ = cli("extend", instance.node, "90m", "-o", "json")
    assert (code, from_text(json.loads(out)["deadline"])) == (0, first + 5400)
    cli("complete", instance.node, "--yes")
    assert "gave it 1h30m more" in cli("history")[1]
