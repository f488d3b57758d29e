"""An upgrade replaces no resource and no hook: a replaced hook would release the instances that it holds."""

import pytest

from released import load, templates


@pytest.mark.parametrize("name", templates.STACKS)
def test_released_logical_ids_hook_names_handlers_and_outputs_stay(name):
    today = templates.identities(name)
    for part, released in load("templates")[name].items():
        assert {key: today[part].get(key) for key in released} == released, part
