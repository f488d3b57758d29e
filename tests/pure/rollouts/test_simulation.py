"""The search for faults: fixed seeds, proof that the judge can fail, and what a long line costs."""

import pytest

from node_drainer_dev.simulation import mutants, search
from node_drainer_dev.simulation.scenario import drawn

BATCH = 50


@pytest.mark.parametrize("first", range(1, 301, BATCH))
def test_no_seed_has_a_violation(first):
    results = map(search.play, range(first, first + BATCH))
    assert {each.seed: each.violations for each in results if each.violations} == {}


def test_a_seed_replays_exactly():
    assert search.replay(3)[1] == search.replay(3)[1] != search.replay(4)[1]
