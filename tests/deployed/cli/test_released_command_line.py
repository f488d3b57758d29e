"""Scripts that were written for a released command line work with today's."""

from released import differences, load, scenarios


def test_each_command_keeps_its_exit_code_and_the_keys_of_its_json(world, cli, monkeypatch):
    monkeypatch.setitem(world.fleet.groups["batch"].inert, "DefaultInstanceWarmup", 0)
    released, today = load("command_line"), scenarios.command_line(world, cli)
    assert differences(released, today) == []
    assert {name: today[name]["exit code"] for name in released} == {
        name: answer["exit code"] for name, answer in released.items()
    }
