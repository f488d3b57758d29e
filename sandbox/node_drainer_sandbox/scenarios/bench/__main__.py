"""Runs the parts named on the command line, or all of them. Exits with 1 if a target is missed."""

import sys

from rich.console import Console

from ...sandbox import running
from . import drains, images, line, plans, reads, retreat, rollout, scale, traffic
from .bench import GROUP, SMALL_GROUP, Bench

PARTS = {
    "drains": drains.run,
    "our-drains": drains.without_kubectl,
    "cold-start": scale.cold_start,
    "rollout": rollout.run,
    "images": images.run,
    "retreat": retreat.run,
    "traffic": traffic.run,
    "line": line.run,
    "plan": plans.run,
    "marked": reads.among_marked_nodes,
    "scale": scale.run,
    "reads": reads.among_objects,
}
# `drains` measures all that `our-drains` does.
BY_DEFAULT = [name for name in PARTS if name != "our-drains"]


def main(parts: list[str]) -> int:
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"No part is called {', '.join(unknown)}; choose from {', '.join(PARTS)}.")
    with running(print) as box:
        box.add_group(GROUP)
        box.add_group(SMALL_GROUP)
        box.bus.delivering = False
        bench = Bench(box, box.deploy(auto_scaling_groups=GROUP), Console(width=130, highlight=False))
        for name, run in PARTS.items():
            if name in (parts or BY_DEFAULT):
                run(bench)
                bench.forget()
    for miss in bench.missed:
        print(f"MISSED: {miss}")
    return 1 if bench.missed else 0


sys.exit(main(sys.argv[1:]))
