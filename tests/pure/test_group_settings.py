"""A group's tags override the stack, in the settings' own spellings."""

import pytest

from node_drainer import group_settings
from node_drainer.settings import InvalidInput, Settings, Stack, validated


def stack(**settings):
    return validated(Settings, {"cluster_name": "prod"} | settings, "invalid settings")


def overrides(tags, **settings):
    known = {"name": "drainer", "version": "0"}
    return group_settings.of_tags(Stack.model_validate({"cluster_name": "prod"} | known | settings), tags)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("max_draining", "25%"),
        ("max_draining", " 3 "),
        ("max_hold", "6h"),
        ("drain_timeout", "1h30m"),
        ("recovery_timeout", "0s"),
        ("replacement_wait", "20m"),
        ("on_timeout", "Continue"),
        ("keep_available", "FALSE"),
        ("load_balancer_hold", "90s"),
        ("guard_rollouts", "false"),
    ],
)
@pytest.mark.parametrize("spell", [str, lambda name: name.replace("_", "-"), str.upper])
def test_a_tag_means_what_the_setting_does(name, written, spell):
    expected = getattr(stack(**{name: written}), name)
    assert expected != getattr(stack(), name)
    assert overrides({spell(f"node-drainer/{name}"): written}) == ({name: expected}, [])


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        ({"node-drainer/drain-timeout": "soon"}, ["node-drainer/drain-timeout", "soon"]),
        ({"node-drainer/drain-timeout": ""}, ["node-drainer/drain-timeout"]),
        ({"node-drainer/max-drainng": "2"}, ["max_draining"]),
        ({"node-drainer/launch-gate": "true"}, ["only the stack can set launch_gate"]),
        ({"node-drainer/max-hold": "2h", "node-drainer/max_hold": "3h"}, ["keep one"]),
        ({"node-drainer/max-hold": "10m"}, ["raise max_hold, or lower drain_timeout"]),
    ],
)
def test_a_bad_tag_is_named_and_the_others_still_hold(tags, words):
    values, [problem] = overrides(tags | {"node-drainer/max-draining": "2", "team": "web"})
    assert (list(values), [each for each in words if each not in problem]) == (["max_draining"], [])


@pytest.mark.parametrize(
    ("name", "off", "on"),
    [
        ("on_timeout", "continue", "force"),
        ("keep_available", "false", "true"),
        ("load_balancer_hold", "0s", "1m"),
        ("recovery_timeout", "0s", "1m"),
    ],
)
def test_a_tag_cannot_get_round_a_right_that_the_stack_does_not_grant(name, off, on):
    values, [problem] = overrides({f"node-drainer/{name}": on}, **{name: off})
    assert (values, f"turn {name} on in the stack" in problem) == ({}, True)


def test_the_tag_that_finds_the_group_is_no_setting():
    assert overrides({"node-drainer/enabled": "true"}, group_tags="node-drainer/enabled=true") == ({}, [])


def test_a_hold_shorter_than_a_drain_is_refused_with_the_remedy():
    with pytest.raises(InvalidInput, match="raise max_hold, or lower drain_timeout"):
        stack(max_hold="30m")
