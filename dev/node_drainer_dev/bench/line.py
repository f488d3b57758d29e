"""What a long line costs while it stands."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from rich.table import Table

from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kube import Json
from node_drainer_sandbox.cluster.kubelet import timestamp
from node_drainer_sandbox.processes import until

from .bench import GROUP, Bench
from .crowd import create_all

SIZES = (50, 500)


def _cost(bench: Bench, event: Json) -> tuple[float, float]:
    """Requests to AWS and the cluster, and seconds: the least of three tries."""
    box, tries = bench.box, []
    for _ in range(3):
        calls, position, began = len(box.gateway.calls), box.control_plane.audit_position(), time.time()
        bench.deployed.invoke(event)
        seconds = time.time() - began
        tries.append((len(box.gateway.calls) - calls + len(box.control_plane.requests(position)), seconds))
    return max(each[0] for each in tries), min(each[1] for each in tries)


def _measure(bench: Bench, size: int) -> list[float]:
    box, namespace = bench.box, bench.namespace()
    bench.console.print(f"Putting {size} nodes in line")
    old = [box.fleet.add(GROUP) for _ in range(size)]
    create_all(box.kube, (workloads.pod(namespace, each.id, each.node) for each in old))
    bench.deployed.invoke({"command": "pause", "group": GROUP})
    for instance in old:
        box.fleet.terminate(instance, replace=True)
        box.fleet.launch(GROUP)
    events = [each.event | {"time": timestamp(each.started)} for each in box.fleet.open_actions()]
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(bench.deployed.invoke, events))

    def all_are_marked() -> bool:
        bench.deployed.invoke({"command": "sweep"})
        return sum("node-drainer/rollout" in str(each["metadata"]) for each in box.kube.items("Node")) == 2 * size

    deliveries, box.functions.deliveries = box.functions.deliveries, lambda _: []
    until(all_are_marked, "the marks", 300)
    one = _cost(bench, {"command": "resume", "instance_id": old[-1].id, "group": GROUP})
    # At its worst, a sweep finds every node due for its pass.
    resting = _cost(bench, {"command": "sweep"})
    table, name = box.client("dynamodb"), bench.deployed.settings["table"]
    for item in table.get_paginator("scan").paginate(TableName=name).search("Items[?pk.S == 'open']"):
        table.put_item(
            TableName=name, Item=item | {"data": {"S": json.dumps(json.loads(item["data"]["S"]) | {"rests_until": 0})}}
        )
    waking = _cost(bench, {"command": "sweep"})
    box.functions.deliveries = deliveries
    bench.forget()
    box.clear(namespace)
    return [*resting, *waking, *one]


def run(bench: Bench) -> None:
    short, long = (_measure(bench, size) for size in SIZES)
    table = Table("A paused line", *(f"{size} nodes" for size in SIZES), "Target")
    subjects = ("A sweep", "A sweep that wakes every node", "A pass of one node")
    names = [f"{subject}: {unit}" for subject in subjects for unit in ("requests", "seconds")]
    for name, few, many in zip(names, short, long, strict=True):
        limit = 1 if name == f"{subjects[2]}: requests" else SIZES[1] / SIZES[0]
        table.add_row(name, f"{few:.3g}", f"{many:.3g}", bench.at_most(many / few, limit, "times", name))
    bench.console.print(table)
