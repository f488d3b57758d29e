"""Runs the parts whose names begin as the arguments do, or all of them. Exits with 1 if a target is missed."""

import sys

from rich.console import Console

from node_drainer_sandbox.sandbox import running

from .bench import GROUP, SMALL_GROUP, Bench
from .parts import PARTS


def main(chosen: list[str]) -> int:
    if unknown := [each for each in chosen if not any(name.startswith(each) for name in PARTS)]:
        sys.exit(f"No part is called {', '.join(unknown)}; choose from {', '.join(PARTS)}.")
    with running(print) as box:
        box.add_group(GROUP)
        box.add_group(SMALL_GROUP)
        box.bus.delivering = False
        deployed = box.deploy(auto_scaling_groups=f"{GROUP},{SMALL_GROUP}")
        bench = Bench(box, deployed, Console(width=150, highlight=False))
        for name, run in PARTS.items():
            if name.startswith(tuple(chosen) or ""):
                run(bench)
                bench.forget()
    for miss in bench.missed:
        print(f"MISSED: {miss}")
    return 1 if bench.missed else 0


sys.exit(main(sys.argv[1:]))
