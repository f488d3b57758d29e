"""Our handler and `kubectl drain` on the same nodes."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from rich.table import Table

from ...aws.fleet import Instance
from ...cluster import workloads
from ...cluster.kube import Follower, Json
from .bench import GROUP, Bench, Run, realistic_container

MAX_LAG = 0.2


@dataclass(frozen=True)
class Scenario:
    name: str
    deployments: int
    replicas: int
    budget: bool
    speed_up: float
    # The most that ours may take, as a multiple of the floor.
    over_floor: float = float("inf")
    large_pods: bool = False

    @property
    def floor(self) -> int:
        """Each pod but the last waits 1 s for a replacement, and the last takes 1 s to stop."""
        return self.replicas if self.budget else 1


SCENARIOS = (
    Scenario("110 pods, no budget", 1, 110, False, 6),
    Scenario("737 pods, no budget", 1, 737, False, 8),
    # With these, the control plane needs most of two cores by itself. The row shows that, and has no target.
    Scenario("737 pods of 10 KB, no budget", 1, 737, False, 0, large_pods=True),
    Scenario("8 replicas, maxUnavailable 1", 1, 8, True, 4, over_floor=1.15),
    Scenario("10 Deployments of 4, the same", 10, 4, True, 3.5),
)


def _measure(bench: Bench, scenario: Scenario, drain: Callable[[Instance], Run]) -> tuple[Run, float]:
    """The run, and how long after the last pod left it ended."""
    box, namespace = bench.box, bench.namespace()
    instance = box.fleet.add(GROUP)
    for name in (f"app-{number}" for number in range(scenario.deployments)):
        pods: Json = {"start": int(scenario.budget), "stop": 1}
        pods |= {"containers": [realistic_container()]} if scenario.large_pods else {}
        box.kube.create(workloads.workload("Deployment", namespace, name, scenario.replicas, **pods))
        if scenario.budget:
            box.kube.create(workloads.budget(namespace, name, maxUnavailable=1))
    workloads.wait_until_ready(box.kube, namespace, scenario.deployments * scenario.replicas)
    box.fleet.add(GROUP)
    left: list[float] = []

    def note(pod: Json, deleted: bool) -> None:
        if deleted:
            left.append(time.time())

    follower = Follower(box.kube, "Pod", note, fieldSelector=f"spec.nodeName={instance.node}")
    time.sleep(1)
    measured = drain(instance)
    time.sleep(0.5)
    follower.close()
    box.clear(namespace)
    time.sleep(1)  # The controllers finish their own clearing up.
    return measured, measured.ended - left[-1]


def run(bench: Bench) -> None:
    table = Table("Scenario", "Floor", "kubectl", "Ours", "Ratio", "Lag", "Requests k/o", "Peak MB k/o", "Target")
    for each in SCENARIOS:
        bench.console.print(f"Measuring {each.name}")
        theirs, _ = _measure(bench, each, bench.kubectl)
        bench.fresh_process()
        ours, lag = _measure(bench, each, bench.ours)
        ratio = theirs.seconds / ours.seconds
        holds = ratio >= each.speed_up and ours.seconds <= each.floor * each.over_floor and lag <= MAX_LAG
        table.add_row(
            each.name,
            f"{each.floor} s",
            f"{theirs.seconds:.1f} s",
            f"{ours.seconds:.2f} s",
            f"{ratio:.1f}x",
            f"{lag:.2f} s",
            f"{len(theirs.requests)}/{len(ours.requests)}",
            f"{theirs.megabytes:.0f}/{ours.megabytes:.0f}",
            f"{each.speed_up:g}x: {bench.expect(holds, each.name)}" if each.speed_up else "none",
        )
    bench.console.print(table)
