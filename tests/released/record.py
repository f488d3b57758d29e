"""Writes the fixtures. It is run by name, and only on the released commit: see README.md."""

import json
import subprocess

import pytest

from released import FOLDER, scenarios, templates

RELEASE = "9964b19"


@pytest.fixture(autouse=True)
def _only_on_the_release():
    changed = subprocess.run(["git", "diff", "--quiet", RELEASE], cwd=FOLDER, check=False).returncode
    assert not changed, f"The fixtures are what {RELEASE} produces. Run this in a clone of that commit."


def write(name, value):
    (FOLDER / f"{name}.json").write_text(json.dumps(value, indent=2, sort_keys=True) + "\n")


def test_templates():
    write("templates", {name: templates.identities(name) for name in templates.STACKS})


def test_settings(plain, complete):
    chosen = {"features off": plain, "features on": complete}
    write("settings", {name: each.function.variables["NODE_DRAINER_SETTINGS"] for name, each in chosen.items()})


@pytest.mark.parametrize("name", scenarios.HANDLER)
def test_handler(name, request, capsys):
    scenario, world = scenarios.HANDLER[name]
    write(name, scenario(request.getfixturevalue(world), capsys))


def test_midway(full):
    write("midway", scenarios.midway(full))


def test_command_line(world, cli):
    write("command_line", scenarios.command_line(world, cli))
