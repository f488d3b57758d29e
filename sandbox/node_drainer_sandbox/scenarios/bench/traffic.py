"""Requests through load balancers during a whole rolling update. AWS and the function run at ten times real speed."""

from collections import Counter

from rich.table import Table

from ...aws.balancers import Kind
from ...aws.groups import Hook
from ...cluster import workloads
from ...cluster.kube import Json
from ...cluster.machine import FIRST_IMAGE
from ...processes import until
from ..traffic import SERVED, Client
from .bench import GROUP, Bench
from .images import SPEED, with_kubectl

NODES, REPLICAS = 4, 3
WAYS: dict[str, tuple[Kind, Json]] = {
    "cluster": ("instance", {"type": "LoadBalancer"}),
    "local": ("instance", {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}),
    "ip": ("ip", {"type": "ClusterIP"}),
}
# How long a request takes, and how long its pod goes on serving after SIGTERM. That is within its grace period.
LENGTHS = {"short": (0.05, 25), "long": (120, 150)}


def _measure(bench: Bench, is_ours: bool) -> tuple[dict[str, Counter[str]], float]:
    box, namespace, group = bench.box, bench.namespace(), bench.box.fleet.groups[GROUP]
    old = [box.fleet.add(GROUP, image=FIRST_IMAGE) for _ in range(NODES)]
    apps = {f"{way}-{length}": (*WAYS[way], *LENGTHS[length]) for way in WAYS for length in LENGTHS}
    for name, (*_, stop) in apps.items():
        # Kubernetes has no faster clock, so a pod's own delays are given in real seconds.
        delays: Json = {"start": 0.5, "stop": stop / SPEED, "terminationGracePeriodSeconds": stop + 5}
        box.kube.create(workloads.workload("Deployment", namespace, name, REPLICAS, **delays))
    workloads.wait_until_ready(box.kube, namespace, REPLICAS * len(apps))
    group.joins_after, group.ready_after = 3, 1
    with bench.delivering(SPEED):
        clients = {
            name: Client(box, box.balancers.add(workloads.service(namespace, name, **spec), kind), seconds)
            for name, (kind, spec, seconds, _) in apps.items()
        }
        began = box.clock.now()
        box.updates.start(GROUP, "v2")
        if not is_ours:
            with_kubectl(bench, old, 1, lambda: workloads.wait_until_ready(box.kube, namespace, REPLICAS * len(apps)))
        until(lambda: all(each.state == "Terminated" for each in old), "the rollout", 900, every=0.2)
        took = box.clock.now() - began
        until(lambda: box.clock.now() > began + took + 150, "the last requests", every=0.2)
        for client in clients.values():
            client.close()
    box.clear(namespace)
    group.image, group.joins_after, group.ready_after = FIRST_IMAGE, 0, 0
    return {name: client.outcomes for name, client in clients.items()}, took


def run(bench: Bench) -> None:
    def text(outcomes: Counter[str]) -> str:
        causes = "".join(f"\n{count}: {cause}" for cause, count in outcomes.items() if cause != SERVED)
        return f"{outcomes.total() - outcomes[SERVED]} of {outcomes.total()}{causes}"

    with bench.deployed_with(enabled="false"):
        bench.box.fleet.put_hook(GROUP, Hook("kubectl"))
        theirs, their_time = _measure(bench, is_ours=False)
        bench.box.fleet.delete_hook(GROUP, "kubectl")
    ours, our_time = _measure(bench, is_ours=True)
    table = Table("Requests", "Failed with kubectl", "Failed with ours", "Target")
    for name, outcomes in ours.items():
        table.add_row(
            name,
            text(theirs[name]),
            text(outcomes),
            bench.at_most(outcomes.total() - outcomes[SERVED], 0, "failed", name),
        )
    table.add_row("Simulated time", f"{their_time:.0f} s", f"{our_time:.0f} s")
    bench.console.print(table)
