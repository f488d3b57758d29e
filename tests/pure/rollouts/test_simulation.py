"""The search for faults: fixed seeds, proof that the judge can fail, and what a long line costs."""

import pytest

from node_drainer_dev.simulation import mutants, search
from node_drainer_dev.simulation.scenario import large

BATCH = 50


@pytest.mark.parametrize("first", range(1, 301, BATCH))
def test_no_seed_has_a_violation(first):
    results = map(search.play, range(first, first + BATCH))
    assert {each.seed: each.violations for each in results if each.violations} == {}


@pytest.mark.parametrize(
    "seed", [790, 2286, 2768, 4223, 5835, 8974, 13229, 18463, 1553, 21347, 23383, 26835, 35241, 44893]
)
def test_a_seed_that_once_found_a_fault_has_no_violation(seed):
    assert search.play(seed).violations == []


def test_a_seed_replays_exactly():
    assert search.replay(3)[1] == search.replay(3)[1] != search.replay(4)[1]


# The others take more seeds. `make simulate ARGS=--mutants` plays them all.
@pytest.mark.parametrize(
    "fault", ["A node goes if the table is away", "A workload with no budget loses all but one pod"]
)
def test_the_judge_finds_a_fault_that_is_put_back(fault):
    found = mutants.hunt(fault, range(1, 301))
    assert not found.violations[0].startswith("a crash")
    assert search.play(found.seed).violations == []


def test_three_times_the_nodes_cost_less_than_three_times_the_calls_and_no_item_outgrows_its_limit():
    few, many = (search.measure(large(nodes, has_wide_budgets=True)) for nodes in (10, 30))
    assert (few.violations, many.violations, 50_000 < many.outcome.largest_item <= 100_000) == ([], [], True)
    assert all(many.outcome.calls[each] < 3 * few.outcome.calls[each] for each in ("aws", "cluster"))
