"""Our handler, on default settings, and `kubectl drain` on the same nodes."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from rich.table import Table

from node_drainer_sandbox.aws.groups import Ec2Instance
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kube import Follower, Json

from .bench import GROUP, Bench, DrainRun, realistic_container

# kubectl's rate limit makes it take 149 s for 737 pods on any machine. Our own work must fit into an eighth of that.
FULL_NODE_CPU_SECONDS = 18.6
# The controllers finish their work, so that it is not measured too.
SETTLING_SECONDS = 1


@dataclass(frozen=True)
class DrainCase:
    key: str
    name: str
    deployments: int
    replicas: int
    budget: bool
    speed_up: float = 0
    max_seconds: float = 0
    # In place of the targets on wall time, where the control plane fills the cores and so sets the pace.
    max_cpu_seconds: float = 0
    large_pods: bool = False
    has_probe: bool = True


SCENARIOS = (
    DrainCase("110", "110 pods, no budget", 1, 110, False, 10),
    DrainCase("no-probe", "110 pods with no probe", 1, 110, False, max_seconds=18, has_probe=False),
    DrainCase("budget", "8 replicas, maxUnavailable 1", 1, 8, True, 4.2),
    DrainCase("budgets", "10 Deployments of 4, the same", 10, 4, True, 4.2),
    DrainCase("737", "737 pods, no budget", 1, 737, False, max_cpu_seconds=FULL_NODE_CPU_SECONDS),
    DrainCase("737-large", "737 pods of 10 KB", 1, 737, False, max_cpu_seconds=FULL_NODE_CPU_SECONDS, large_pods=True),
)


def _measure(bench: Bench, scenario: DrainCase, drain: Callable[[Ec2Instance], DrainRun]) -> tuple[DrainRun, float]:
    """The run, and how long after the last pod left it ended."""
    box, namespace = bench.box, bench.namespace()
    instance = box.fleet.add(GROUP)
    for name in (f"app-{number}" for number in range(scenario.deployments)):
        pods: Json = {"start": int(scenario.budget), "stop": 1}
        pods |= {"containers": [realistic_container()]} if scenario.large_pods else {}
        pods |= {} if scenario.has_probe else {"containers": [{"name": "main", "image": "example"}]}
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
    time.sleep(SETTLING_SECONDS)
    measured = drain(instance)
    time.sleep(0.5)
    follower.close()
    box.clear(namespace)
    time.sleep(SETTLING_SECONDS)
    return measured, measured.ended - left[-1]


def run(bench: Bench, scenario: DrainCase) -> None:
    bench.console.print(f"Measuring {scenario.name}: kubectl drain")
    theirs, _ = _measure(bench, scenario, bench.kubectl)
    bench.console.print(f"Measuring {scenario.name}: Ours")
    bench.fresh_process()
    ours, lag = _measure(bench, scenario, bench.ours)
    table = Table("Scenario", "kubectl", "Ours", "Ratio", "CPU s", "After the last pod", "Requests k/o", "Peak MB k/o")
    table.add_row(
        scenario.name,
        f"{theirs.seconds:.1f} s",
        f"{ours.seconds:.2f} s",
        f"{theirs.seconds / ours.seconds:.1f}x",
        f"{ours.cpu_seconds:.2f}",
        f"{lag:.2f} s",
        f"{len(theirs.requests)}/{len(ours.requests)}",
        f"{theirs.megabytes:.0f}/{ours.megabytes:.0f}",
    )
    bench.console.print(table)
    if scenario.max_cpu_seconds:
        verdict = bench.at_most(ours.cpu_seconds, scenario.max_cpu_seconds, "CPU s", scenario.name)
    else:
        allowed = scenario.max_seconds or round(theirs.seconds / scenario.speed_up, 2)
        verdict = bench.at_most(ours.seconds, allowed, "s", scenario.name)
    bench.console.print(verdict)
