"""Runs one case of `cases.py` with each of its tools, on default settings."""

import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from rich.table import Table

from node_drainer_sandbox.aws.groups import Ec2Instance, LifecycleHook
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kube import Json, is_ready
from node_drainer_sandbox.cluster.kubelet import CRASHES_ON_IMAGE
from node_drainer_sandbox.cluster.machine import FIRST_IMAGE
from node_drainer_sandbox.processes import until
from node_drainer_sandbox.sandbox import STACK, Sandbox

from ..traffic import SERVED, Client
from .bench import GROUP, Bench
from .cases import CRASHING, GOOD, BenchApp, BenchCase, Tool, Way
from .watcher import Measured, Watcher

LONGEST_SECONDS = 900
# With kubectl, a bad image has done all of its harm this long after the last drain.
SETTLING_SECONDS = 10


def run(bench: Bench, case: BenchCase) -> None:
    results = {tool: _measure(bench, case, tool) for tool in case.tools}
    columns = "Time", "Nodes that evicted", "Moves a pod", "Killed", "Pending s", "No ready pod", "Down at the end"
    table = Table(case.name, *columns, "Failed requests", caption=case.way)
    for tool, each in results.items():
        longest = f", {max(each.outages.values()):.0f} s at most" if each.outages else ""
        table.add_row(
            tool.name,
            f"{each.seconds:.1f} s" if case.image == GOOD else "",
            str(each.nodes),
            f"{each.moves:.2f}",
            str(each.killed),
            f"{each.pending_seconds:.0f}",
            f"{len(each.outages)} apps, {each.protected_outages} protected{longest}",
            str(each.down),
            f"{each.failed_requests} of {each.requests}" if each.requests else "",
        )
    bench.console.print(table)
    for target in case.targets(results):
        bench.console.print(bench.at_most(*target, case.name))


def _manifests(namespace: str, app: BenchApp, replicas: int, zone: str) -> Iterator[Json]:
    options: Json = {"start": app.start, "stop": app.stop, "containers": [workloads.container(app.cpu)]}
    options["annotations"] = {CRASHES_ON_IMAGE: CRASHING} if app.is_fragile else {}
    if app.traffic:
        options["terminationGracePeriodSeconds"] = round(10 * app.stop) + 5
    if app.kind == "StatefulSet":
        yield from workloads.zonal_volume(namespace, app.name, zone)
        options["volumes"] = [{"name": "disk", "persistentVolumeClaim": {"claimName": app.name}}]
    manifest = workloads.workload(app.kind, namespace, app.name, replicas, **options)
    manifest["spec"] |= {"strategy": {"type": app.strategy}} if app.strategy else {}
    yield manifest


def _populate(box: Sandbox, namespace: str, case: BenchCase, tool: Tool) -> list[Ec2Instance]:
    old = [box.fleet.add(GROUP) for _ in range(1 if case.shares_first_node else case.nodes)]
    for app in case.apps:
        for manifest in _manifests(namespace, app, 1 if case.shares_first_node else app.replicas, old[0].machine.zone):
            box.kube.create(manifest)
    if case.shares_first_node:
        workloads.wait_until_ready(box.kube, namespace, len(case.apps))
        old += [box.fleet.add(GROUP) for _ in range(case.nodes - 1)]
        for app in case.apps:
            box.kube.patch(app.kind, namespace, app.name, {"spec": {"replicas": app.replicas}})
    for app in case.apps:
        # kubectl would wait for ever for a budget that forbids any eviction, so it runs without.
        if app.budget and not (tool.at_once and app.forbids_eviction):
            box.kube.create(workloads.budget(namespace, app.name, **app.budget))
    workloads.wait_until_ready(box.kube, namespace, sum(app.replicas for app in case.apps))
    return old


@contextmanager
def _set_up(bench: Bench, case: BenchCase, tool: Tool) -> Iterator[None]:
    """The group, with our hook or with one that only kubectl answers."""
    group = bench.box.fleet.groups[GROUP]
    changes = {"image": FIRST_IMAGE, "size": case.size, "joins_after": case.join_seconds - 1, "ready_after": 1}
    changes["hooks"] = {"kubectl": LifecycleHook("kubectl")} if tool.at_once else group.hooks
    settings = {"max_draining": tool.max_draining} if tool.max_draining else {}
    with mock.patch.multiple(group, **changes), bench.configured(**settings):  # type: ignore[call-overload]
        yield


def _measure(bench: Bench, case: BenchCase, tool: Tool) -> Measured:
    box, namespace = bench.box, bench.namespace()
    bench.console.print(f"Measuring {case.name}: {tool.name}")
    with _set_up(bench, case, tool), ExitStack() as cleanup:
        cleanup.callback(box.clear, namespace)
        old = _populate(box, namespace, case, tool)
        if case.way is Way.TOGETHER:
            _launch_replacements(box, case)
        watcher = Watcher(box.kube, namespace)
        cleanup.enter_context(bench.running(case.speed, has_events=not tool.at_once))
        clients = _clients(box, namespace, case)
        began = box.clock.now()
        _start(box, case, tool, old, cleanup)
        if tool.at_once:
            _with_kubectl(bench, namespace, tool, old)
        if case.image == GOOD:
            until(lambda: all(each.state == "Terminated" for each in old), "the rollout", LONGEST_SECONDS)
            workloads.wait_until_ready(box.kube, namespace, sum(app.replicas for app in case.apps))
        else:
            time.sleep(min(case.watch_seconds, SETTLING_SECONDS) if tool.at_once else case.watch_seconds)
        seconds = box.clock.now() - began
        measured = watcher.close([app.name for app in case.apps if app.replicas > 1 or app.forbids_eviction])
        measured.seconds, measured.killed = seconds, sum(len(each.killed) for each in old)
        _count_requests(clients, measured, wait=max(app.stop for app in case.apps))
    return measured


def _launch_replacements(box: Sandbox, case: BenchCase) -> None:
    box.fleet.groups[GROUP].revise(case.image)
    new = [box.fleet.add(GROUP) for _ in range(case.nodes)]
    until(lambda: all(is_ready(box.kube.get("Node", None, each.node) or {}) for each in new), "the replacements")


def _clients(box: Sandbox, namespace: str, case: BenchCase) -> list[Client]:
    clients = []
    for app in case.apps:
        if app.traffic:
            service = workloads.service(namespace, app.name, **app.traffic.service)
            targets = box.balancers.add(service, app.traffic.kind, registration_seconds=case.registration_seconds)
            clients.append(Client(box, targets, app.traffic.request_seconds))
    return clients


def _count_requests(clients: Sequence[Client], measured: Measured, wait: float) -> None:
    time.sleep(wait if clients else 0)  # For the requests that are still under way.
    for client in clients:
        client.close()
        measured.requests += client.outcomes.total()
        measured.failed_requests += client.outcomes.total() - client.outcomes[SERVED]
        measured.requests_without_target += client.without_target


def _start(box: Sandbox, case: BenchCase, tool: Tool, old: Sequence[Ec2Instance], cleanup: ExitStack) -> None:
    group = box.fleet.groups[GROUP]
    if case.way is Way.UPDATE:
        box.updates.start(GROUP, case.image)
    elif case.way is Way.TOGETHER:
        for instance in old:
            box.fleet.terminate(instance, replace=True)
        group.desired = case.nodes
    elif case.way is Way.ROLL and not tool.at_once:
        group.revise(case.image)
        command: list[str | Path] = [Path(sys.executable).with_name("node-drainer"), "roll", GROUP, "--yes"]
        # It would go on watching for recovery_timeout after the last node has gone.
        cleanup.callback(
            box.processes.start([*command, "--stack", STACK], box.folder / "roll.log", box.variables()).kill
        )
    else:
        group.revise(case.image)
        healthy = 100 if case.way is Way.ROLL else 66
        box.refreshes.start(GROUP, {"MinHealthyPercentage": healthy, "InstanceWarmup": 0})


def _with_kubectl(bench: Bench, namespace: str, tool: Tool, old: Sequence[Ec2Instance]) -> None:
    kube, fleet = bench.box.kube, bench.box.fleet

    def unready() -> dict[str, str]:
        pods = (each for each in kube.items("Pod", namespace) if "deletionTimestamp" not in each["metadata"])
        return {each["metadata"]["uid"]: each["metadata"]["labels"]["app"] for each in pods if not is_ready(each)}

    def drain(instance: Ec2Instance) -> None:
        [action] = until(lambda: fleet.open_actions(instance), "the hook", LONGEST_SECONDS)
        its_pods = kube.items("Pod", namespace, fieldSelector=f"spec.nodeName={instance.node}")
        apps = {each["metadata"]["labels"]["app"] for each in its_pods}
        bench.kubectl(instance)
        if tool.is_careful:
            awaited = {uid for uid, app in unready().items() if app in apps}
            until(lambda: not awaited & unready().keys(), "the pods to be back", LONGEST_SECONDS, every=0.2)
        fleet.end(action, "CONTINUE", "call")

    # Once every replacement is there, a careful person cordons all old nodes, so that each pod moves once.
    for instance in old if len(fleet.open_actions()) == len(old) and tool.is_careful else ():
        kube.patch("Node", None, instance.node, {"spec": {"unschedulable": True}})
    with ThreadPoolExecutor(min(tool.at_once, len(old))) as pool:
        list(pool.map(drain, old))
