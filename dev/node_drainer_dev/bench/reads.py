"""How much a drain with `keep_available` reads, as the cluster around its node grows."""

import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from rich.table import Table

from node_drainer_sandbox.aws.groups import Ec2Instance
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kube import Json, is_ready, url
from node_drainer_sandbox.processes import until

from . import crowd
from .bench import GROUP, Bench, DrainRun, realistic_container
from .meter import Relay, relayed

MB = 10**6
OBJECTS = (1_000, 10_000)
MARKED_NODES = (10, 100, 1_000)
SMALL_DRAIN_MB = 2
BLOCKED_PASS_MB = 1
MARKED_GROWTH = 2
# A pass is over once the cluster has sent nothing for this long.
QUIET_SECONDS = 2


@dataclass(frozen=True)
class ReadCost:
    megabytes: float
    run: DrainRun


def among_objects(bench: Bench) -> None:
    """The objects stay, since deleting them takes as long as making them. So this part comes last."""
    box = bench.box
    table = _table("Objects of each kind")
    crowd.create_all(box.kube, ({"kind": "Namespace", "metadata": {"name": name}} for name in crowd.NAMESPACES))
    made = 0
    with bench.configured(keep_available=True), relayed(box, box.control_plane.server) as relay:
        spread_alone = _spread_drain(bench, relay).megabytes
        for count in OBJECTS:
            bench.console.print(f"Measuring among {count:,} objects of each kind")
            crowd.create_all(box.kube, (each for number in range(made, count) for each in crowd.bystanders(number)))
            made = count
            _wait_for_controllers(bench, count)
            whole_cluster = round(spread_alone + count * _megabytes_of_one_each(bench), 1)
            scenarios: list[tuple[str, Callable[[Bench, Relay], ReadCost], float]] = [
                ("A drain of 3 pods", _small_drain, SMALL_DRAIN_MB),
                ("One pass of a blocked drain", _blocked_pass, BLOCKED_PASS_MB),
                (f"A drain of pods in {len(crowd.NAMESPACES)} namespaces", _spread_drain, whole_cluster),
            ]
            for name, measure, limit in scenarios:
                reading = measure(bench, relay)
                verdict = bench.at_most(reading.megabytes, limit, "MB", f"{name}, among {count:,} objects")
                table.add_row(name, f"{count:,}", *_cells(reading), verdict)
    bench.console.print(table)


def among_marked_nodes(bench: Bench) -> None:
    box = bench.box
    table = _table("Marked nodes")
    readings: list[ReadCost] = []
    with bench.configured(keep_available=True), relayed(box, box.control_plane.server) as relay:
        for count in MARKED_NODES:
            bench.console.print(f"Measuring among {count:,} marked nodes")
            crowd.create_all(box.kube, map(crowd.marked_node, range(count)))
            readings.append(_drain_of_pairs(bench, relay))
            growth = readings[-1].megabytes / readings[0].megabytes
            verdict = bench.at_most(growth, MARKED_GROWTH, "times", f"A drain among {count:,} marked nodes")
            cells = _cells(readings[-1])
            table.add_row("A drain of 5 Deployments of 2", f"{count:,}", *cells, verdict if readings[1:] else "")
    bench.console.print(table)


def _table(size: str) -> Table:
    return Table("Read by", size, "MB read", "Requests", "CPU s", "Peak MB", "Target")


def _cells(reading: ReadCost) -> list[str]:
    run = reading.run
    return [f"{reading.megabytes:.2f}", str(len(run.requests)), f"{run.cpu_seconds:.2f}", f"{run.megabytes:.0f}"]


def _megabytes_of_one_each(bench: Bench) -> float:
    """Of the kinds that a drain which ignored namespaces would list in full."""
    kinds = ("PodDisruptionBudget", "Deployment", "Service")
    samples = [bench.box.kube.items(kind, crowd.NAMESPACES[0], limit=1)[0] for kind in kinds]
    return len(json.dumps(samples, separators=(",", ":"))) / MB


def _wait_for_controllers(bench: Bench, count: int) -> None:
    """A watch would count their first write to each object. They work in order, so the last objects tell."""
    last = [each for each in crowd.bystanders(count - 1) if each["kind"] in ("Deployment", "PodDisruptionBudget")]

    def has_status(manifest: Json) -> bool:
        path = url(manifest["kind"], manifest["metadata"]["namespace"], manifest["metadata"]["name"])
        return "observedGeneration" in bench.box.kube.call("GET", path)["status"]

    until(lambda: all(map(has_status, last)), "the controllers to catch up", 600, every=0.5)


def _drain(bench: Bench, relay: Relay, instance: Ec2Instance) -> ReadCost:
    bench.fresh_process()
    bench.box.fleet.add(GROUP)  # For the replacements.
    before = relay.received
    run = bench.ours(instance)
    return ReadCost((relay.received - before) / MB, run)


def _deployment(namespace: str, name: str, replicas: int) -> Json:
    return workloads.workload("Deployment", namespace, name, replicas, containers=[realistic_container()])


def _small_drain(bench: Bench, relay: Relay) -> ReadCost:
    """Between them, the pods need a look at every kind: a Deployment of 2 under a budget, and a pod with a volume."""
    box = bench.box
    namespace = bench.namespace()
    instance = box.fleet.add(GROUP)
    box.kube.create(_deployment(namespace, "web", 2))
    box.kube.create(crowd.padded(workloads.budget(namespace, "web", maxUnavailable=1)))
    box.kube.create(crowd.padded(workloads.service(namespace, "web")))
    disk = {"accessModes": ["ReadWriteOnce"]}
    size = {"storage": "1Gi"}
    volume = disk | {"capacity": size, "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": namespace}}
    claim = disk | {"resources": {"requests": size}, "volumeName": namespace}
    box.kube.create({"kind": "PersistentVolume", "metadata": {"name": namespace}, "spec": volume})
    box.kube.create(
        {"kind": "PersistentVolumeClaim", "metadata": {"namespace": namespace, "name": "db"}, "spec": claim}
    )
    attached = [{"name": f"kubernetes.io/csi/ebs.csi.aws.com^{namespace}", "devicePath": ""}]
    box.kube.patch("Node", None, f"{instance.node}/status", {"status": {"volumesAttached": attached}})
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "db"}}]
    box.kube.create(workloads.pod(namespace, "db", instance.node, volumes=volumes, containers=[realistic_container()]))
    workloads.wait_until_ready(box.kube, namespace, 3)
    reading = _drain(bench, relay, instance)
    box.clear(namespace)
    return reading


def _blocked_pass(bench: Bench, relay: Relay) -> ReadCost:
    """The first pass, which also finds and marks the node. Later ones have no more to read."""
    box = bench.box
    namespace = bench.namespace()
    instance = box.fleet.add(GROUP)
    box.kube.create(_deployment(namespace, "held", 2))
    box.kube.create(crowd.padded(workloads.budget(namespace, "held", minAvailable=2)))
    # This one is evicted, which shows that the function has made its pass.
    box.kube.create(workloads.pod(namespace, "free", instance.node, containers=[realistic_container()]))
    workloads.wait_until_ready(box.kube, namespace, 3)
    bench.fresh_process()
    worker = bench.deployed.function.idle[-1]
    before = relay.received
    with ThreadPoolExecutor(1) as pool:
        stop = bench.start_run()
        pool.submit(bench.deployed.invoke, bench.event(instance))
        try:
            until(lambda: not box.kube.get("Pod", namespace, "free"), "the first pass", 300, every=0.2)
            until(lambda: _is_quiet(relay), "the pass to end")
            reading = ReadCost((relay.received - before) / MB, stop())
        finally:
            worker.process.kill()
    bench.forget()  # No sweep runs here, so its record would keep the group's turn.
    box.clear(namespace)
    return reading


def _is_quiet(relay: Relay) -> bool:
    before = relay.received
    time.sleep(QUIET_SECONDS)
    return relay.received == before


def _spread_drain(bench: Bench, relay: Relay) -> ReadCost:
    """The worst case for reading by namespace: the node has a single replica in each one that has objects."""
    box = bench.box
    instance = box.fleet.add(GROUP)
    crowd.create_all(box.kube, (_deployment(namespace, "spread", 1) for namespace in crowd.NAMESPACES))

    def all_ready() -> bool:
        return sum(map(is_ready, box.kube.items("Pod"))) == len(crowd.NAMESPACES)

    until(all_ready, "a pod in each namespace", 180, every=0.5)
    reading = _drain(bench, relay, instance)
    for namespace in crowd.NAMESPACES:
        box.kube.delete("Deployment", namespace, "spread")
    until(lambda: not box.kube.items("Pod", limit=1), "the pods to go", 180, every=0.5)
    box.clear(bench.namespace())
    return reading


def _drain_of_pairs(bench: Bench, relay: Relay) -> ReadCost:
    """Before each Deployment's last pod goes, the drain must know that the other is on a node that stays."""
    box = bench.box
    namespace = bench.namespace()
    instance = box.fleet.add(GROUP)
    for number in range(5):
        box.kube.create(_deployment(namespace, f"pair-{number}", 2))
    workloads.wait_until_ready(box.kube, namespace, 10)
    reading = _drain(bench, relay, instance)
    box.clear(namespace)
    return reading
