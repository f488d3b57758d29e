"""One rollout, three ways: with no drainer, with `kubectl drain`, and with our gate and safeguards."""

import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rich.table import Table

from node_drainer.launch.fitness import STARTUP

from ...aws.groups import Instance
from ...cluster import workloads
from ...cluster.kube import Follower, Json
from ...processes import until
from ...sandbox import STACK, Sandbox
from . import full_cluster
from .bench import GROUP, NO_WAITS, Bench

NODES, READY_SECONDS = 6, 2
REPLICAS = {"single-0": 1, "single-1": 1, "single-2": 1, "web": 4, "api": 2, "db": 3}
PODS = sum(REPLICAS.values())


@dataclass(frozen=True)
class Measured:
    killed: int
    # Seconds without a ready endpoint, by Service.
    dark: dict[str, float]
    # New pods for each replica, by workload.
    moves: dict[str, float]
    seconds: float


def populate(box: Sandbox, namespace: str) -> None:
    """A new node is Ready after two seconds, and has its network agent a second later."""
    for _ in range(NODES):
        box.fleet.add(GROUP)
    box.fleet.groups[GROUP].ready_after = READY_SECONDS
    box.kube.create(workloads.workload("DaemonSet", namespace, "cni", start=1, tolerations=[{"operator": "Exists"}]))
    for name, replicas in REPLICAS.items():
        kind = "StatefulSet" if name == "db" else "Deployment"
        box.kube.create(workloads.workload(kind, namespace, name, replicas, start=1, stop=1))
        box.kube.create(workloads.service(namespace, name, type="NodePort" if name == "web" else "ClusterIP"))
    for name in ("web", "db"):
        box.kube.create(workloads.budget(namespace, name, maxUnavailable=1))
    workloads.wait_until_ready(box.kube, namespace, PODS + NODES)


def measure(box: Sandbox, namespace: str, roll: Callable[[list[Instance]], None]) -> Measured:
    dark, dark_since = dict.fromkeys(REPLICAS, 0.0), dict[str, float]()
    pods: dict[str, str] = {}

    def endpoints_changed(changed: Json, deleted: bool) -> None:
        if changed["metadata"]["namespace"] == namespace:
            # Services this small have one slice each.
            name, now = changed["metadata"]["labels"]["kubernetes.io/service-name"], time.time()
            dark[name] += now - dark_since.pop(name, now)
            if deleted or not any(each["conditions"].get("ready") for each in changed.get("endpoints") or ()):
                dark_since[name] = now

    def pod_changed(pod: Json, _: bool) -> None:
        if pod["spec"].get("nodeName"):
            pods[pod["metadata"]["uid"]] = pod["metadata"]["labels"]["app"]

    time.sleep(0.5)  # Until the slices show the last pod that became ready.
    followers = Follower(box.kube, "EndpointSlice", endpoints_changed), Follower(box.kube, "Pod", pod_changed)
    old, began = box.fleet.members(GROUP), time.time()
    roll(old)
    until(lambda: len(box.kube.items("Node")) == NODES, "the old nodes to go")
    time.sleep(0.2)  # Until their pods have gone too.
    workloads.wait_until_ready(box.kube, namespace, PODS + NODES)
    until(lambda: not dark_since, "every Service to have an endpoint")
    for follower in followers:
        follower.close()
    moves = {name: Counter(pods.values())[name] / replicas - 1 for name, replicas in REPLICAS.items()}
    return Measured(sum(len(each.killed) for each in old), dark, moves, time.time() - began)


def run(bench: Bench) -> None:
    launch_first(bench)
    full_cluster.run(bench)


def launch_first(bench: Bench) -> None:
    box, group = bench.box, bench.box.fleet.groups[GROUP]

    def by_hand(before_termination: Callable[[Instance], object]) -> Callable[[list[Instance]], None]:
        def roll(old: list[Instance]) -> None:
            for instance in old:
                box.fleet.launch(GROUP)
                time.sleep(READY_SECONDS + 1)  # A warm-up that happens to be exactly long enough.
                before_termination(instance)
                box.fleet.terminate(instance)

        return roll

    def ours(_: list[Instance]) -> None:
        box.run(Path(sys.executable).with_name("node-drainer"), "roll", GROUP, "--yes", "--stack", STACK)

    table = Table("Rollout", "Killed", "Dark s: Deployments", "Dark s: StatefulSet", "Moves per pod", "Time", "Target")
    box.deploy(auto_scaling_groups=GROUP, enabled="false")
    for name, roll in (
        ("No drainer", by_hand(lambda _: None)),
        ("kubectl drain", by_hand(bench.kubectl)),
        ("Ours", ours),
    ):
        bench.console.print(f"Measuring a rollout: {name}")
        populate(box, namespace := bench.namespace())
        if roll is ours:
            gate = {"launch_gate": "true", "required_daemon_sets": f"{namespace}/cni"}
            box.deploy(auto_scaling_groups=GROUP, keep_available="true", load_balancer_hold="2s", **gate, **NO_WAITS)
            group.taints, box.bus.delivering = (STARTUP,), True
            group.inert["DefaultInstanceWarmup"] = 0  # The gate has waited for the node already.
        measured = measure(box, namespace, roll)
        dark = sum(measured.dark.values()) - measured.dark["db"]
        moves = sum(measured.moves[each] * replicas for each, replicas in REPLICAS.items()) / PODS
        holds = (measured.killed, dark, set(measured.moves.values())) == (0, 0, {1})
        figures = f"{dark:.1f}", f"{measured.dark['db']:.1f}", f"{moves:.2f}", f"{measured.seconds:.0f} s"
        table.add_row(name, str(measured.killed), *figures, bench.expect(holds, "rollout") if roll is ours else "")
        box.clear(namespace)
    bench.console.print(table)
    group.inert.clear()
    group.taints, group.ready_after, box.bus.delivering = (), 0, False
    box.deploy(auto_scaling_groups=GROUP)
