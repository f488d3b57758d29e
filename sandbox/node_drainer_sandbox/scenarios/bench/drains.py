"""Our handler and `kubectl drain` on the same nodes."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rich.table import Table

from ...aws.groups import Instance
from ...cluster import workloads
from ...cluster.kube import Follower, Json
from .bench import GROUP, NO_WAITS, Bench, Run, realistic_container

MAX_LAG = 0.2
# kubectl's rate limit makes it take 149 s for 737 pods on any machine. Our own work must fit into an eighth of that.
FULL_NODE_CPU_SECONDS = 18.6


@dataclass(frozen=True)
class Scenario:
    name: str
    deployments: int
    replicas: int
    budget: bool
    speed_up: float = 0
    # The most that ours may take, as a multiple of the floor.
    over_floor: float = 0
    # In place of the targets on wall time, where the control plane fills the cores and so sets the pace.
    max_cpu_seconds: float = 0
    large_pods: bool = False

    @property
    def floor(self) -> int:
        """Each pod but the last waits 1 s for a replacement, and the last takes 1 s to stop."""
        return self.replicas if self.budget else 1


SCENARIOS = (
    Scenario("110 pods, no budget", 1, 110, False, 6),
    Scenario("737 pods, no budget", 1, 737, False, max_cpu_seconds=FULL_NODE_CPU_SECONDS),
    Scenario("737 pods of 10 KB, no budget", 1, 737, False, max_cpu_seconds=FULL_NODE_CPU_SECONDS, large_pods=True),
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
    with bench.deployed_with(**NO_WAITS):
        _compare(bench, with_kubectl=True)


def without_kubectl(bench: Bench) -> None:
    """Most of the time of `run` is kubectl's."""
    with bench.deployed_with(**NO_WAITS):
        _compare(bench, with_kubectl=False)


def _compare(bench: Bench, with_kubectl: bool) -> None:
    table = Table("Scenario", "kubectl", "Ours", "Ratio", "CPU s", "Lag", "Requests k/o", "Peak MB k/o", "Targets")
    for scenario in SCENARIOS:
        bench.console.print(f"Measuring {scenario.name}")
        theirs = _measure(bench, scenario, bench.kubectl)[0] if with_kubectl else None
        bench.fresh_process()
        ours, lag = _measure(bench, scenario, bench.ours)
        runs = [theirs, ours] if theirs else [ours]
        table.add_row(
            scenario.name,
            f"{theirs.seconds:.1f} s" if theirs else "",
            f"{ours.seconds:.2f} s",
            f"{theirs.seconds / ours.seconds:.1f}x" if theirs else "",
            f"{ours.cpu_seconds:.2f}",
            f"{lag:.2f} s",
            "/".join(str(len(each.requests)) for each in runs),
            "/".join(f"{each.megabytes:.0f}" for each in runs),
            "\n".join(_verdicts(bench, scenario, theirs, ours, lag)),
        )
    bench.console.print(table)


def _verdicts(bench: Bench, scenario: Scenario, theirs: Run | None, ours: Run, lag: float) -> Iterator[str]:
    if scenario.max_cpu_seconds:
        yield bench.at_most(ours.cpu_seconds, scenario.max_cpu_seconds, "CPU s", scenario.name)
        return
    yield bench.at_most(lag, MAX_LAG, "s of lag", scenario.name)
    if scenario.over_floor:
        yield bench.at_most(ours.seconds, scenario.floor * scenario.over_floor, "s", scenario.name)
    if theirs:
        allowed = round(theirs.seconds / scenario.speed_up, 2)
        yield f"{scenario.speed_up:g}x, so {bench.at_most(ours.seconds, allowed, 's', scenario.name)}"
