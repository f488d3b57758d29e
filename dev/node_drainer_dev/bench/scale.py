"""The function's size: requests and memory in a large cluster, and its cold start."""

import json
import shutil
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from rich.table import Table

from node_drainer_sandbox.aws.functions import Function
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kube import Json

from .bench import GROUP, Bench, realistic_container
from .crowd import realistic_node

NODES, PODS, MAX_MEGABYTES, BLOCKED_SECONDS = 5000, 737, 160, 35
COLD_STARTS = 11
BASELINE = 'import boto3\nclient = boto3.client("autoscaling")\ndef handler(event, context):\n    return {}\n'


def run(bench: Bench) -> None:
    box, namespace, table = bench.box, bench.namespace(), Table("At scale", "Measured", "Target")

    def row(name: str, value: float, limit: float) -> None:
        table.add_row(name, f"{value:.3g}", f"at most {limit:g}: {bench.expect(value <= limit, name)}")

    bench.console.print(f"Creating {NODES} nodes")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(box.kube.create, map(realistic_node, range(NODES))))
        bench.fresh_process()
        # The scan goes by name, so the unusual one comes last. A page has 250 nodes.
        for label, name, limit in (("DNS name", None, 1), ("instance id", "{id}", 2), ("other", "zz", 3 + NODES / 250)):
            requests = [
                each for each in bench.ours(box.fleet.add(GROUP, name)).requests if "/nodes" in each["requestURI"]
            ]
            row(f"Requests to find a node by name: {label}", [each["verb"] for each in requests].index("patch"), limit)

        instance = box.fleet.add(GROUP, "zz-full")
        spec: Json = {"stop": 1, "containers": [realistic_container()]}
        list(pool.map(box.kube.create, (workloads.pod(namespace, f"p{n}", "zz-full", **spec) for n in range(PODS))))
    workloads.wait_until_ready(box.kube, namespace, PODS)
    bench.fresh_process()
    full = bench.ours(instance)
    row(f"Peak MB: {PODS} pods, and a scan of {NODES} nodes", full.megabytes, MAX_MEGABYTES)
    row("Requests for each of those pods", len(full.requests) / PODS, 1.1)
    lists = [each["requestURI"] for each in full.requests if each["requestURI"].startswith("/api/v1/pods")]
    row("Lists of all pods", sum("spec.nodeName" not in each for each in lists), 0)

    instance = box.fleet.add(GROUP)
    for number in range(50):
        box.kube.create(workloads.pod(namespace, f"held-{number}", instance.node, app="held"))
    box.kube.create(workloads.budget(namespace, "held", minAvailable=50))
    workloads.wait_until_ready(box.kube, namespace, 50)
    box.functions.invoke_later(bench.deployed.function_name, json.dumps(bench.event(instance)).encode())
    time.sleep(3)
    position = box.control_plane.audit_position()
    time.sleep(BLOCKED_SECONDS)
    row("Requests a second while 50 pods are blocked", len(box.control_plane.requests(position)) / BLOCKED_SECONDS, 1)
    bench.console.print(table)
    box.clear(namespace)


def cold_start(bench: Bench) -> None:
    """What a cold invocation takes more than the same invocation in a warm process."""
    box, ours = bench.box, bench.deployed.function
    shutil.copytree(ours.code, code := box.folder / "baseline")
    (code / "baseline.py").write_text(BASELINE)
    baseline = replace(ours, name="baseline", code=code, handler="baseline.handler", idle=[])
    box.functions.put(baseline)

    def penalty(function: Function, drain: bool) -> float:
        box.functions.cool(function)
        seconds = []
        for _ in range(2):
            event = bench.event(box.fleet.add(GROUP)) if drain else {"detail-type": "Nothing"}
            began = time.perf_counter()
            box.functions.invoke(function.name, json.dumps(event).encode())
            seconds.append(time.perf_counter() - began)
        return seconds[0] - seconds[1]

    # In turns, so that all three meet the same noise.
    rounds = [(penalty(baseline, False), penalty(ours, False), penalty(ours, True)) for _ in range(COLD_STARTS)]
    floor, start, first_drain = (statistics.median(each) for each in zip(*rounds, strict=True))
    table = Table("Cold start", "Seconds", "Ratio", "Target")
    table.add_row("boto3 and one client", f"{floor:.2f}")
    for name, seconds in (("Ours, to its first answer", start), ("Ours, with every client of a drain", first_drain)):
        table.add_row(
            name, f"{seconds:.2f}", f"{seconds / floor:.2f}x", f"2x: {bench.expect(seconds <= 2 * floor, name)}"
        )
    bench.console.print(table)
    size = sum(each.stat().st_size for each in ours.code.rglob("*") if each.is_file())
    bench.console.print(f"The bundle is {size / 2**20:.0f} MB unpacked.")
