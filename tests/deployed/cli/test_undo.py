"""`node-drainer roll GROUP --undo`, with the deployed bundle and only the rights that the manual lists."""

import json

import pytest

from node_drainer_cli.tasks import roll
from node_drainer_sandbox.aws.rolling_update import STACK_TAG
from node_drainer_sandbox.cluster import pod_status
from node_drainer_sandbox.cluster.kubelet import CRASHES_ON_IMAGE

ANY_TYPE = [{"InstanceRequirements": {"VCpuCount": {"Min": 4}, "MemoryMiB": {"Min": 8192}}}]


@pytest.fixture
def world(world, monkeypatch):
    monkeypatch.setattr(roll, "POLL_SECONDS", 0.2)
    monkeypatch.setattr(pod_status, "back_off", lambda restarts: 0.3 if restarts < 3 else 300)
    group = world.fleet.groups[world.group]
    for name, value in {
        "image": "v1",
        "takes_latest": True,
        "overrides": [],
        "deleted_versions": set(),
    }.items():
        monkeypatch.setattr(group, name, value)
    world.box.bus.delivering = True
    return world


def roll_to_a_bad_image(world, cli):
    old = [world.node(), world.node()]
    world.workload("Deployment", "web", 2, annotations={CRASHES_ON_IMAGE: "bad"})
    world.ready(2)
    world.fleet.groups[world.group].image = "bad"
    code, out, _ = cli("roll", world.group, "--yes")
    assert (code, "The image may be at fault" in out, "--undo" in out) == (1, True, True)
    return old


@pytest.mark.parametrize("overrides", [[], ANY_TYPE], ids=["a launch template", "a mixed instances policy"])
def test_it_points_the_group_back_and_replaces_only_the_suspect_nodes(world, cli, overrides):
    group = world.fleet.groups[world.group]
    group.overrides = overrides
    roll_to_a_bad_image(world, cli)
    good = world.fleet.add(world.group, image="v1")
    bad = [each.id for each in world.fleet.members(world.group, "InService") if each.machine.image == "bad"]
    code, out, _ = cli("roll", world.group, "--undo")
    assert (code, group.image, "\n2. " in out and "image v1 (template version 1)" in out, bad[0] in out) == (
        2,
        "bad",
        True,
        True,
    )
    held = [each.id for each in world.fleet.members(world.group, "Terminating:Wait")]
    assert (held != [], [each for each in held if each not in out], "instances run" in out) == (True, [], True)

    code, out, _ = cli("roll", world.group, "--undo", "--yes", "-o", "json")

    assert (code, sorted(json.loads(out)["replaced"]), good.state) == (0, sorted(bad), "InService")
    assert (group.image, group.overrides, world.box.refreshes.all[0].status) == ("v1", overrides, "Cancelled")
    assert {each.machine.image for each in world.fleet.members(world.group, "InService")} == {"v1"}
    assert [pod for each in world.fleet.instances.values() for pod in each.killed] == []
    world.ready(2)
    assert "launches image v1 (template version 1), and no node" in cli("roll", world.group, "--undo", "--yes")[2]


def test_with_load_balancers_on_the_group_it_lets_one_node_go_at_a_time(world, cli, monkeypatch):
    roll_to_a_bad_image(world, cli)
    world.fleet.add(world.group, image="bad")
    monkeypatch.setattr(world.fleet.groups[world.group], "inert", {"TargetGroupARNs": ["arn:web"]})
    bad = [each for each in world.fleet.members(world.group, "InService") if each.machine.image == "bad"]
    terminate, leaving = world.fleet.terminate, []

    def counted(*arguments, **named):
        leaving.append(sum(each.state.startswith("Terminating") for each in bad))
        return terminate(*arguments, **named)

    monkeypatch.setattr(world.fleet, "terminate", counted)
    assert (cli("roll", world.group, "--undo", "--yes")[0], leaving, len(bad) > 1) == (0, [0] * len(bad), True)


def test_it_changes_nothing_without_a_rollout_with_a_deleted_version_or_in_a_stack(world, cli, monkeypatch):
    def refusal():
        before = len(world.box.gateway.calls)
        code, _, error = cli("roll", world.group, "--undo", "--yes")
        ours = [each.action for each in world.box.gateway.calls[before:] if each.role == "operator"]
        assert (code, [each for each in ours if not any(verb in each for verb in (":Describe", ":Get", ":Query"))]) == (
            1,
            [],
        )
        return error

    group = world.fleet.groups[world.group]
    assert "is on record" in refusal()
    roll_to_a_bad_image(world, cli)
    group.deleted_versions.add("1")
    assert "has been deleted" in refusal()
    monkeypatch.setitem(group.tags, STACK_TAG, "nodes")
    assert "CloudFormation stack nodes. Revert there" in refusal()
