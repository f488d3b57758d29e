"""What `plan` costs in a large cluster, and in one of ten times that size."""

import uuid
from dataclasses import dataclass

from rich.table import Table

from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kube import Json
from node_drainer_sandbox.processes import SandboxError

from . import crowd
from .bench import GROUP, SMALL_GROUP, Bench, DrainRun, realistic_container
from .clones import Clones, serving
from .meter import relayed

NODES = (500, 5_000)
SMALL_GROUP_NODES = 10
# With these, 5,000 nodes have 150,000 pods, and 15,000 each of Deployments, budgets and Services.
APPS_PER_NODE = 3
REPLICAS = 10
APPS_PER_NAMESPACE = 30
MAX_GROWTH = 11
MAX_CPU_SECONDS = 100
MAX_MEGABYTES = 300
# Of the bytes that a plan of everything reads.
SMALL_GROUP_PERCENT = 25
APP = "original-app"
HASH = "pod-template-hash"


@dataclass(frozen=True)
class Planned:
    megabytes: float
    run: DrainRun


def run(bench: Bench) -> None:
    table = Table("Plan of", "Nodes in the cluster", "MB read", "CPU s", "Peak MB", "Target")
    originals = _originals(bench)
    plans: list[Planned] = []

    def row(name: str, nodes: int, planned: Planned, *verdicts: str) -> None:
        figures = f"{planned.megabytes:.0f}", f"{planned.run.cpu_seconds:.1f}", f"{planned.run.megabytes:.0f}"
        table.add_row(name, f"{nodes:,}", *figures, "\n".join(verdicts))

    with bench.configured(keep_available=True):
        for nodes in NODES:
            bench.console.print(f"Measuring a plan of {nodes:,} nodes")
            bench.box.clear(bench.namespace())
            kinds = _cluster(bench, originals, nodes)
            plans.append(_plan(bench, kinds, {}, nodes))
        small = _plan(bench, kinds, {"group": SMALL_GROUP}, SMALL_GROUP_NODES)
    bench.box.clear(bench.namespace())

    usual, large = plans
    row("Everything", NODES[0], usual)
    row(
        "Everything",
        NODES[1],
        large,
        bench.at_most(large.run.cpu_seconds / usual.run.cpu_seconds, MAX_GROWTH, "times the CPU", "Growth of a plan"),
        bench.at_most(large.run.cpu_seconds, MAX_CPU_SECONDS, "CPU s", "CPU time of a plan"),
        bench.at_most(large.run.megabytes, MAX_MEGABYTES, "MB", "Memory of a plan"),
    )
    percent = 100 * small.megabytes / large.megabytes
    verdict = bench.at_most(percent, SMALL_GROUP_PERCENT, "% of the bytes", "A plan of a small group")
    row(f"A group of {SMALL_GROUP_NODES}", NODES[1], small, verdict)
    bench.console.print(table)


def _originals(bench: Bench) -> dict[str, Json]:
    """One object of each kind, as the real API server returns it once the controllers have done their work."""
    box = bench.box
    namespace = bench.namespace()
    box.fleet.add(GROUP)
    box.kube.create(workloads.workload("Deployment", namespace, APP, REPLICAS, containers=[realistic_container()]))
    box.kube.create(crowd.padded(workloads.budget(namespace, APP, maxUnavailable=1)))
    box.kube.create(crowd.padded(workloads.service(namespace, APP)))
    workloads.wait_until_ready(box.kube, namespace, REPLICAS)
    kinds = ("Pod", "Deployment", "PodDisruptionBudget", "Service")
    originals = {kind: box.kube.items(kind, namespace)[0] for kind in kinds}
    originals["Node"] = box.kube.create(crowd.realistic_node(0))
    box.clear(namespace)
    return originals


def _cluster(bench: Bench, originals: dict[str, Json], size: int) -> dict[str, Clones]:
    """Also puts an instance for each node into the groups."""
    node = originals["Node"]
    instance_id = node["spec"]["providerID"].rpartition("/")[2]
    nodes = Clones(node, {"node": node["metadata"]["name"], "instance": instance_id})
    for number in range(size):
        instance = bench.box.fleet.add(SMALL_GROUP if number < SMALL_GROUP_NODES else GROUP, joins=False)
        nodes.add({"node": instance.node, "instance": instance.id})

    pod = originals["Pod"]
    of_app = {"namespace": pod["metadata"]["namespace"], "app": APP}
    of_pod = {
        "name": pod["metadata"]["name"],
        "node": pod["spec"]["nodeName"],
        "owner": pod["metadata"]["ownerReferences"][0]["uid"],
        HASH: pod["metadata"]["labels"][HASH],
    }
    pods = Clones(pod, of_pod | of_app)
    kinds = ("Deployment", "PodDisruptionBudget", "Service")
    per_app = {f"{kind.lower()}s": Clones(originals[kind], of_app) for kind in kinds}
    apps = size * APPS_PER_NODE
    for number in range(apps):
        app = {"namespace": f"team-{number // APPS_PER_NAMESPACE}", "app": f"app-{number}"}
        for clones in per_app.values():
            clones.add(app)
        family = app | {"owner": str(uuid.uuid4()), HASH: f"{number:010x}"}
        for replica in range(REPLICAS):
            # Each replica is on another node, and a node's pods are of many namespaces.
            home = nodes.members[(number + replica * size // REPLICAS + replica * 7) % size]
            pods.add(family | {"name": f"{app['app']}-{family[HASH]}-{replica:05}", "node": home["node"]})
    return {"nodes": nodes, "pods": pods} | per_app


def _plan(bench: Bench, kinds: dict[str, Clones], target: Json, nodes: int) -> Planned:
    box = bench.box
    with serving(kinds, box.control_plane.certificates) as server, relayed(box, server.address) as relay:
        box.functions.cool(bench.deployed.function)
        # This makes the clients, so that the cold start does not flatter the growth.
        bench.deployed.invoke({"command": "plan", "instance_id": f"i-{0:017x}"})
        stop = bench.start_run()
        answer = bench.deployed.invoke({"command": "plan"} | target)
        if server.unanswered:
            raise SandboxError(f"the clones cannot answer {server.unanswered[0]}")
        judged = sum(sum(each["counts"].values()) for each in answer.get("results", ()))
        if judged != nodes * APPS_PER_NODE * REPLICAS:
            raise SandboxError(f"the plan has only {judged} pods: {str(answer)[:500]}")
        return Planned(relay.received / 10**6, stop())
