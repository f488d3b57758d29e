"""Each kind of part of the benchmark runs, at a tiny size. Its figures mean nothing here, so no target is looked at."""

from dataclasses import replace

import pytest
from rich.console import Console

from node_drainer_dev.bench import crowd, drains, line, plans, reads, rollouts, scale
from node_drainer_dev.bench.bench import Bench
from node_drainer_dev.bench.parts import PARTS

TINY = {
    drains: {"SETTLING_SECONDS": 0},
    line: {"SIZES": (2, 3)},
    plans: {"NODES": (3, 4), "SMALL_GROUP_NODES": 1},
    reads: {"OBJECTS": (2,), "MARKED_NODES": (1, 2), "QUIET_SECONDS": 0.3},
    scale: {"NODES": 2, "PODS": 2, "BLOCKED_SECONDS": 0.1, "COLD_STARTS": 1},
    crowd: {"NAMESPACES": ["team-0", "team-1"]},
}
# At a tiny size, each of these runs the same code as a part that is not left out.
REPEATS = {
    "drains-110",
    "drains-budgets",
    "drains-737",
    "images-good-update",
    "images-crash-refresh",
    "images-dead-update",
}


def tiny(part):
    given = getattr(part, "keywords", {})
    if scenario := given.get("scenario"):
        return lambda bench: drains.run(bench, replace(scenario, deployments=1, replicas=1))
    if case := given.get("case"):
        apps = [replace(case.apps[0], replicas=2 if case.apps[0].traffic else 1, start=0, stop=0, budget=None)]
        speed = 100 if case.apps[0].traffic else 1
        smaller = replace(case, nodes=1, apps=apps, join_seconds=1, watch_seconds=0.5, speed=speed)
        return lambda bench: rollouts.run(bench, smaller)
    return part


@pytest.mark.parametrize("name", [each for each in PARTS if each not in REPEATS])
def test_a_part_runs_to_its_verdict(world, monkeypatch, name):
    for module, constants in TINY.items():
        for constant, value in constants.items():
            monkeypatch.setattr(module, constant, value)
    bench = Bench(world.box, world.deployed, Console(width=200, record=True))

    try:
        tiny(PARTS[name])(bench)
    finally:
        bench.forget()
        for namespace in crowd.NAMESPACES:
            world.box.clear(namespace)

    printed = bench.console.export_text()
    assert "met" in printed or "MISSED" in printed
