"""`make simulate SEEDS=1-50000` searches those seeds, and `make simulate SEEDS=17` replays one with its trace."""

import argparse
import re
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from math import ceil

from rich.console import Console
from rich.table import Table

from node_drainer.model.clock import span

from . import mutants, search
from .scenario import Scenario, drawn, large
from .timeline import START
from .yardsticks import CarefulKubectl, best_seconds


def _seeds(text: str) -> range:
    found = re.fullmatch(r"(\d+)(?:-(\d+))?", text.strip())
    if not found or int(found[2] or found[1]) < int(found[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a seed nor a range of seeds, like 17 or 1-5000")
    return range(int(found[1]), int(found[2] or found[1]) + 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=_seeds, nargs="?", default=range(1, 2001))
    parser.add_argument(
        "--mutants", action="store_true", help="put known faults back, and say which seed first finds each"
    )
    parser.add_argument("--nodes", type=int, nargs="+", help="roll that many nodes, and count what it costs")
    parser.add_argument("--pods", type=int, default=3, help="the pods on each of those nodes")
    parser.add_argument("--wide-budgets", action="store_true", help="a budget of 10 pods or more allows 25%%")
    arguments = parser.parse_args()
    seeds, console = arguments.seeds, Console(highlight=False, markup=False, soft_wrap=True)
    if arguments.nodes:
        scenarios = [large(each, arguments.pods, seeds[0], arguments.wide_budgets) for each in arguments.nodes]
        return _at_size(console, scenarios)
    if arguments.mutants:
        return _with_mutants(console, seeds)
    if len(seeds) == 1:
        console.print(drawn(seeds[0]))
        result, trace = search.replay(seeds[0])
        print("\n".join(trace))
        return bool(result.violations)
    began = time.monotonic()
    with ProcessPoolExecutor(initializer=search.prepare) as pool:
        results = list(pool.map(search.play, seeds, chunksize=50))
    failed = [each for each in results if each.violations]
    for each in failed[:20]:
        console.print(f"Seed {each.seed}: {each.violations[0]}", style="red")
    for each in failed[:1]:
        trace = search.replay(each.seed)[1]
        end = next(number for number, line in enumerate(trace) if "VIOLATION" in line)
        print("\n".join(trace[max(end - 15, 0) : end + 1]))
    console.print(search.rates(results))
    pace = 60 * len(results) / sum(each.seconds for each in results)
    console.print(f"{len(failed)} of {len(results)} seeds have a violation, in {time.monotonic() - began:.0f} s.")
    console.print(f"One core plays {pace:.0f} rollouts a minute.")
    return bool(failed)


def _at_size(console: Console, scenarios: Sequence[Scenario]) -> int:
    search.prepare()
    table = Table("Nodes", "Passes", "Calls to AWS", "To the cluster", "To the table", "Largest item", "CPU s")
    times = Table("Nodes", "Ours", "Careful kubectl", "... at our width", "The best at our width")
    violations = []
    for scenario in scenarios:
        nodes = scenario.groups[0].nodes
        result = search.measure(scenario)
        ours = result.outcome.last_instance_at - START
        # Our tenth is of the old nodes and their replacements.
        tenth, width = ceil(nodes / 10), ceil(2 * nodes / 10)
        theirs = [CarefulKubectl(scenario).seconds(each) for each in (tenth, width)]
        best = best_seconds(scenario, width)
        slower = (f"{span(each)}, {each / ours:.2f} times ours" for each in theirs)
        times.add_row(f"{nodes:,}", span(ours), *slower, f"{span(best)}, and ours is {ours / best:.2f} times that")
        outcome, calls = result.outcome, result.outcome.calls
        counts = nodes, outcome.passes, calls["aws"], calls["cluster"], calls["table"], outcome.largest_item
        table.add_row(*(f"{each:,}" for each in counts), f"{result.seconds:.0f}")
        violations += result.violations
    console.print(table, times)
    for violation in violations[:20]:
        console.print(violation, style="red")
    return bool(violations)


def _with_mutants(console: Console, seeds: range) -> int:
    table = Table("The fault that is put back", "First seed", "The judge says")
    with ProcessPoolExecutor(initializer=search.prepare) as pool:
        found = list(pool.map(mutants.hunt, mutants.MUTANTS, [seeds] * len(mutants.MUTANTS)))
    for name, failed in zip(mutants.MUTANTS, found, strict=True):
        table.add_row(name, *((str(failed.seed), failed.violations[0]) if failed else ("none", "")))
    console.print(table)
    return not all(found)


if __name__ == "__main__":
    sys.exit(main())
