"""A rolling update that terminates first, on a nearly full cluster: with `kubectl drain`, and with our defaults."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from rich.table import Table

from ...aws.groups import Hook, Instance
from ...cluster import workloads
from ...cluster.kube import Follower, Json
from ...cluster.machine import XLARGE
from ...processes import until
from ...sandbox import Sandbox
from .bench import Bench

GROUP = "nearly-full"
NODES = 3
JOIN_SECONDS = 8
READY_SECONDS = 2
# 27 pods of 400m ask for 90% of three nodes of 4 CPUs.
REPLICAS = {"web": 9, "api": 9, "worker": 9}
PODS = sum(REPLICAS.values())
CPU = "400m"
BUDGETED = ("web", "api")


@dataclass(frozen=True)
class Measured:
    # For each pod that the scheduler refused, the seconds until it had a node.
    pending: list[float]
    killed: int
    seconds: float


class Refusals:
    """Times the pods that the scheduler finds no node for."""

    def __init__(self) -> None:
        self.since: dict[str, float] = {}
        self.seconds: list[float] = []

    def pod_changed(self, pod: Json, deleted: bool) -> None:
        uid = pod["metadata"]["uid"]
        conditions = pod["status"].get("conditions", ())
        if not deleted and any(each.get("reason") == "Unschedulable" for each in conditions):
            self.since.setdefault(uid, time.time())
        elif uid in self.since:
            self.seconds.append(time.time() - self.since.pop(uid))


def populate(box: Sandbox, namespace: str) -> None:
    box.add_group(GROUP, NODES)
    containers = [workloads.container(CPU)]
    for name, replicas in REPLICAS.items():
        manifest = workloads.workload("Deployment", namespace, name, replicas, start=1, stop=1, containers=containers)
        box.kube.create(manifest)
    for name in BUDGETED:
        box.kube.create(workloads.budget(namespace, name, maxUnavailable=1))
    workloads.wait_until_ready(box.kube, namespace, PODS)


def measure(bench: Bench, drain: Callable[[Instance], None]) -> Measured:
    box = bench.box
    namespace = bench.namespace()
    populate(box, namespace)
    refusals = Refusals()
    follower = Follower(box.kube, "Pod", refusals.pod_changed)
    old = box.fleet.members(GROUP)
    began = time.time()
    for instance in old:
        box.fleet.terminate(instance, replace=True)
        box.fleet.launch(GROUP)
        drain(instance)
        # Neither tool starts on the next node while pods are still down from this one.
        workloads.wait_until_ready(box.kube, namespace, PODS)
    seconds = time.time() - began
    follower.close()
    box.clear(namespace)
    return Measured(refusals.seconds, sum(len(each.killed) for each in old), seconds)


def run(bench: Bench) -> None:
    box = bench.box
    box.add_group(GROUP, size=XLARGE, joins_after=JOIN_SECONDS, ready_after=READY_SECONDS)

    def kubectl(instance: Instance) -> None:
        bench.kubectl(instance)
        [action] = box.fleet.open_actions(instance)
        box.fleet.end(action, "CONTINUE", "call")

    def ours(instance: Instance) -> None:
        until(lambda: instance.state == "Terminated", "the drain", 300)

    bench.console.print("Measuring a terminate-first update: kubectl drain")
    box.fleet.put_hook(GROUP, Hook("kubectl"))
    theirs = measure(bench, kubectl)
    box.fleet.delete_hook(GROUP, "kubectl")

    bench.console.print("Measuring a terminate-first update: Ours")
    with bench.deployed_with(auto_scaling_groups=GROUP):
        box.bus.delivering = True
        measured = measure(bench, ours)
        box.bus.delivering = False

    table = Table("Terminate first", "Pending for want of a node", "Pod-seconds", "Killed", "Time", "Target")
    # If kubectl strands no pod, the cluster was not full enough to show anything.
    table.add_row("kubectl drain", *_figures(theirs), bench.expect(bool(theirs.pending), "a cluster that is full"))
    holds = not measured.pending and not measured.killed
    table.add_row("Ours", *_figures(measured), bench.expect(holds, "terminate-first update"))
    bench.console.print(table)


def _figures(measured: Measured) -> list[str]:
    pending = measured.pending
    return [str(len(pending)), f"{sum(pending):.0f}", str(measured.killed), f"{measured.seconds:.0f} s"]
