"""A group rolled to a bad image: with `kubectl drain`, with our defaults, and with everything on.

Our timeouts keep their defaults, so AWS and the function run at ten times real speed.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.table import Table

from node_drainer.launch.fitness import STARTUP

from ...cluster import workloads
from ...cluster.kubelet import CRASHES_ON_IMAGE
from ...cluster.machine import DEAD_IMAGE, FIRST_IMAGE
from ...processes import SandboxError, until
from ...sandbox import STACK, Sandbox
from .bench import GROUP, Bench

NODES, SPEED = 12, 10
CRASHING_IMAGE = "crashes"
# The first eight crash on that image.
REPLICAS = {f"app-{number}": 1 + number % 2 for number in range(12)}
FRAGILE = 8
EVERYTHING = {"launch_gate": "true", "keep_available": "true", "guard_rollouts": "true"}


def _populate(box: Sandbox, namespace: str) -> None:
    for _ in range(NODES):
        box.fleet.add(GROUP, image=FIRST_IMAGE).launched -= 3600
    for number, (name, replicas) in enumerate(REPLICAS.items()):
        crashes = {CRASHES_ON_IMAGE: CRASHING_IMAGE} if number < FRAGILE else {}
        box.kube.create(workloads.workload("Deployment", namespace, name, replicas, annotations=crashes))
    workloads.wait_until_ready(box.kube, namespace, sum(REPLICAS.values()))


@contextmanager
def _sped_up(bench: Bench) -> Iterator[None]:
    box = bench.box
    box.clock.epoch, box.clock.speed = time.time(), SPEED
    box.functions.cool(bench.deployed.function)
    for rule in box.bus.rules.values():
        rule.due = 0
    box.bus.delivering = True
    yield
    box.bus.delivering = False
    for worker in list(box.functions.busy):
        worker.process.kill()
    until(lambda: not box.functions.busy, "the invocations to end")
    box.functions.cool(bench.deployed.function)
    box.clock.speed = 1
    table, name = box.client("dynamodb"), bench.deployed.settings["table"]
    for item in table.scan(TableName=name)["Items"]:  # These are from the future now.
        table.delete_item(TableName=name, Key={"pk": item["pk"], "sk": item["sk"]})


def _with_kubectl(bench: Bench) -> bool:
    """This and `_ours` return whether the run claimed success."""
    fleet = bench.box.fleet
    for instance in fleet.members(GROUP):
        fleet.launch(GROUP)
        time.sleep(1)
        bench.kubectl(instance)  # It raises if kubectl fails.
        fleet.terminate(instance)
    return True


def _ours(bench: Bench) -> bool:
    box = bench.box
    command: list[str | Path] = [Path(sys.executable).with_name("node-drainer"), "roll", GROUP, "--yes", "-o", "json"]
    log = box.folder / f"roll-{time.time()}.log"
    with _sped_up(bench):
        code = box.processes.start([*command, "--stack", STACK], log, box.environment()).wait(900)
        output = log.read_text()
        if '"rollouts"' not in output:
            raise SandboxError(f"roll failed: {output[-2000:]}")
        bench.console.print(json.loads(output[output.index("{\n") :])["message"], markup=False)
    return code == 0


def run(bench: Bench) -> None:
    box, group = bench.box, bench.box.fleet.groups[GROUP]
    table = Table(
        "Image", "Rolled with", "Old nodes gone", "Still leaving", "Deployments down", "Claimed success", "Target"
    )
    ways: list[tuple[str, dict[str, str], Callable[[Bench], bool]]] = [
        ("kubectl drain", {"enabled": "false"}, _with_kubectl),
        ("Our defaults", {}, _ours),
        ("Everything on", EVERYTHING, _ours),
    ]
    for name, settings, roll in ways:
        box.deploy(auto_scaling_groups=GROUP, **settings)
        for image in (DEAD_IMAGE, CRASHING_IMAGE):
            bench.console.print(f"Rolling to the image {image}: {name}")
            group.taints = ()
            _populate(box, namespace := bench.namespace())
            old = box.fleet.members(GROUP)
            group.image, group.taints = image, (STARTUP,) if settings is EVERYTHING else ()
            claimed = roll(bench)
            time.sleep(2)  # Until the Deployments' status shows their pods.
            down = sum(not each["status"].get("readyReplicas") for each in box.kube.items("Deployment", namespace))
            gone = sum(each.state == "Terminated" for each in old)
            leaving = sum(each.state.startswith("Terminating") for each in old)
            spared = settings is not EVERYTHING or (down == 0 and (image != DEAD_IMAGE or gone + leaving == 0))
            verdict = bench.expect(spared and not claimed, f"{image}, {name}") if roll is _ours else ""
            table.add_row(image, name, str(gone), str(leaving), str(down), "yes" if claimed else "no", verdict)
            box.clear(namespace)
    bench.console.print(table)
    group.image, group.taints = FIRST_IMAGE, ()
    box.deploy(auto_scaling_groups=GROUP)
