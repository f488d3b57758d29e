"""`node-drainer selftest`, with the deployed bundle and only the rights that the manual lists."""

import json

import pytest

from node_drainer_cli.tasks import selftest
from node_drainer_sandbox.aws.iam import ACCOUNT
from node_drainer_sandbox.cluster.machine import DEAD_IMAGE


@pytest.fixture
def world(world, monkeypatch):
    monkeypatch.setattr(selftest, "POLL_SECONDS", 0.1)
    monkeypatch.setattr(selftest, "DESCRIBE_SECONDS", 0)
    world.instance = world.node()
    world.workload("Deployment", "web", 2, start=1)
    world.ready(2)
    world.box.bus.delivering = True
    return world


def failed(answer):
    return {each["step"]: each["message"] for each in answer["steps"] if not each["ok"]}


def test_it_asks_and_then_reports_each_step_and_what_the_run_has_settled(world, cli, monkeypatch):
    empty = world.node()
    monkeypatch.setattr(world.fleet.groups[world.group], "max_size", 2)
    pods = [each["metadata"]["name"] for each in world.pods()]
    code, out, _ = cli("selftest", world.group)
    assert (code, world.instance.node in out, all(each in out for each in pods)) == (2, True, True)
    assert world.instance.state == "InService"

    code, out, _ = cli("selftest", world.group, "--yes", "-o", "json")

    answer = json.loads(out)
    moves = [f"evicted {world.namespace}/{each}" for each in pods] + [f"back Deployment {world.namespace}/web"]
    assert (code, failed(answer), world.instance.state, empty.state) == (0, {}, "Terminated", "InService")
    steps = ["event", "held", "launched", "fit", "tainted", "completed", "gone", *moves]
    assert sorted(each["step"] for each in answer["steps"]) == sorted(steps)
    assert [each["holds"] for each in answer["assumptions"]] == [True] * 5


def test_a_lost_event_fails_its_step_although_a_sweep_drains_the_node(world, cli, monkeypatch):
    world.box.bus.delivering, read = False, selftest.SelfTest._read

    def with_a_sweep(*arguments):
        if not world.history():
            world.deployed.invoke({"command": "sweep"})
        return read(*arguments)

    monkeypatch.setattr(selftest.SelfTest, "_read", with_a_sweep)
    code, out, _ = cli("selftest", world.group, "--yes", "-o", "json")
    answer = json.loads(out)
    assert (code, list(failed(answer)), answer["assumptions"][0]["holds"]) == (1, ["event"], False)
    assert "LifecycleRule" in failed(answer)["event"]


def test_a_replacement_that_never_joins_fails_with_the_cause_and_no_account_id(world, cli, monkeypatch):
    world.redeploy(monkeypatch, replacement_wait="2s")
    monkeypatch.setattr(world.fleet.groups[world.group], "image", DEAD_IMAGE)
    code, out, _ = cli("selftest", world.group, "--yes", "-o", "json")
    steps = failed(json.loads(out))
    assert (code, "no node has joined" in steps["fit"], steps["tainted"]) == (1, True, "It was not seen.")
    assert (ACCOUNT in out, world.evictions()) == (False, [])


def test_it_replaces_no_node_whose_drain_would_be_blocked(world, cli):
    world.stuck(world.instance)
    code, out, err = cli("selftest", world.group, "--yes")
    assert (code, "budget-never-allows" in out, "Nothing was changed" in err) == (1, True, True)
    assert world.instance.state == "InService"
