"""Every part of the benchmark by name, in the order in which they run."""

from collections.abc import Callable
from functools import partial

from . import drains, line, plans, reads, rollouts, scale
from .bench import Bench
from .cases import CASES

PARTS: dict[str, Callable[[Bench], None]] = {
    **{f"drains-{each.key}": partial(drains.run, scenario=each) for each in drains.SCENARIOS},
    "cold-start": scale.cold_start,
    **{each.name: partial(rollouts.run, case=each) for each in CASES},
    "line": line.run,
    "plan": plans.run,
    "marked": reads.among_marked_nodes,
    "scale": scale.run,
    "reads": reads.among_objects,
}
