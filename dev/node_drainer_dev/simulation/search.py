"""Playing seeds, and the rates that they add up to."""

import gc
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rich.table import Table

from .outcome import RunSummary
from .scenario import Flaw, Scenario, drawn
from .world import SimWorld


@dataclass
class SeedResult:
    seed: int
    flaw: Flaw
    has_trouble: bool
    outcome: RunSummary
    seconds: float

    @property
    def violations(self) -> list[str]:
        return self.outcome.violations


def prepare() -> None:
    """Each collection would walk everything that was imported."""
    gc.freeze()
    gc.set_threshold(50_000)


def _played(world: SimWorld) -> SeedResult:
    began, scenario, outcome = time.process_time(), world.scenario, world.judge.outcome
    try:
        world.run()
    except Exception:  # noqa: BLE001
        world.judge.violation(f"a crash: {traceback.format_exc(limit=-3)}")
    outcome.events = []
    outcome.calls, outcome.passes = world.outside.network.calls, world.passes
    return SeedResult(scenario.seed, scenario.flaw, bool(scenario.troubles), outcome, time.process_time() - began)


def play(seed: int) -> SeedResult:
    return _played(SimWorld(drawn(seed)))


def measure(scenario: Scenario) -> SeedResult:
    """With the size of each item that is written."""
    world = SimWorld(scenario)
    for documents in world.outside.memory.document_stores:
        documents.largest = 0
    return _played(world)


def replay(seed: int) -> tuple[SeedResult, list[str]]:
    world = SimWorld(drawn(seed), is_traced=True)
    return _played(world), world.timeline.trace or []


def rates(results: Sequence[SeedResult]) -> Table:
    good = [each.outcome for each in results if each.flaw is Flaw.NONE]
    calm = [each.outcome for each in results if each.flaw is Flaw.NONE and not each.has_trouble]
    exposed = [each.outcome for each in results if each.outcome.was_exposed]
    table = Table("Of the rollouts with", "Count", "Share that")

    def row(subject: str, outcomes: Sequence[RunSummary], what: str, applies: Callable[[RunSummary], bool]) -> None:
        count = sum(map(applies, outcomes))
        table.add_row(subject, str(len(outcomes)), f"{what}: {count} ({count / max(len(outcomes), 1):.2%})")

    row("a good image, and no other trouble", calm, "paused", lambda each: each.was_paused)
    row("", calm, "needed a person", lambda each: each.needed_a_person)
    row("a good image", good, "paused", lambda each: each.was_paused)
    row("", good, "needed a person", lambda each: each.needed_a_person)
    row("", good, "suspected it", lambda each: each.was_suspected)
    row("", good, "blamed it", lambda each: each.was_blamed)
    row("a flaw that a pod or a held node met", exposed, "never paused", lambda each: not each.was_paused)
    row("", exposed, "blamed the image", lambda each: each.was_blamed)
    return table
