"""The released command line works against today's stack, and scripts work with today's command line."""

import json

import pytest

from released import differences, load, scenarios


@pytest.mark.parametrize(("name", "fixture"), [("features off", "plain"), ("features on", "complete")])
def test_the_settings_variable_has_exactly_the_released_keys(name, fixture, request):
    """The released command line refuses a key that it does not know."""
    released, today = (
        json.loads(load("settings")[name]),
        json.loads(request.getfixturevalue(fixture).function.variables["NODE_DRAINER_SETTINGS"]),
    )
    assert sorted(today) == sorted(released)
    generated = {"role_arn": "", "table": ""}
    assert today | generated == released | generated
    assert differences(released, today) == []


def test_each_command_keeps_its_exit_code_and_the_keys_of_its_json(world, cli, monkeypatch):
    monkeypatch.setitem(world.fleet.groups["batch"].inert, "DefaultInstanceWarmup", 0)
    released, today = load("command_line"), scenarios.command_line(world, cli)
    assert differences(released, today) == []
    assert {name: today[name]["exit code"] for name in released} == {
        name: answer["exit code"] for name, answer in released.items()
    }
