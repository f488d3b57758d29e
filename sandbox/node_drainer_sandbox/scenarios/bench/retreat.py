"""A crashing image with nobody there, and then `roll --undo`. It runs in real time, on default settings."""

import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rich.table import Table

from ...aws.groups import Hook, Instance
from ...cluster import workloads
from ...cluster.kube import Follower, Json, is_ready
from ...cluster.kubelet import CRASHES_ON_IMAGE
from ...cluster.machine import FIRST_IMAGE
from ...processes import SandboxError, until
from .bench import GROUP, Bench
from .images import CRASHING, with_kubectl

NODES, WATCH_SECONDS = 6, 120
SERVICES = {
    "db": "StatefulSet, 1 replica, a volume",
    "recreate": "Recreate Deployment, 1 replica",
    "solo": "Deployment, 1 replica",
    "web": "Deployment, 3 replicas",
}
PODS = 6


@dataclass
class Outages:
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    since: dict[str, float] = field(default_factory=dict)
    ended: dict[str, float] = field(default_factory=dict)
    made: Counter[str] = field(default_factory=Counter)
    _ready: dict[str, str] = field(default_factory=dict)

    def pod_changed(self, pod: Json, deleted: bool) -> None:
        uid, app, now = pod["metadata"]["uid"], pod["metadata"]["labels"]["app"], time.time()
        self.made[app] += uid not in self._ready
        was_up = app in self._ready.values()
        self._ready[uid] = app if is_ready(pod) and not deleted else ""
        if was_up and app not in self._ready.values():
            self.since[app] = now
        elif app in self.since and app in self._ready.values():
            self.seconds[app] += now - self.since.pop(app)
            self.ended[app] = now

    def text(self, app: str) -> str:
        return (
            f"{time.time() - self.since[app]:.0f} s, and still down"
            if app in self.since
            else f"{self.seconds[app]:.0f} s"
        )


def _populate(bench: Bench, namespace: str) -> list[Instance]:
    """Every service has a pod on the node that goes first, which is the worst case.

    Its volume puts that node first in line. With several zones, whichever replacement is fit first would decide.
    """
    box = bench.box
    old = [box.fleet.add(GROUP, image=FIRST_IMAGE)]
    options: Json = {"start": 5, "stop": 2, "annotations": {CRASHES_ON_IMAGE: CRASHING}}
    disk = [{"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}]
    recreate = workloads.workload("Deployment", namespace, "recreate", 1, **options)
    recreate["spec"]["strategy"] = {"type": "Recreate"}
    for manifest in (
        *workloads.zonal_volume(namespace, "disk", old[0].machine.zone),
        workloads.workload("StatefulSet", namespace, "db", 1, volumes=disk, **options),
        recreate,
        *(workloads.workload("Deployment", namespace, name, 1, **options) for name in ("solo", "web")),
    ):
        box.kube.create(manifest)
    workloads.wait_until_ready(box.kube, namespace, 4)
    old += [box.fleet.add(GROUP, image=FIRST_IMAGE) for _ in range(NODES - 1)]
    box.kube.patch("Deployment", namespace, "web", {"spec": {"replicas": 3}})
    workloads.wait_until_ready(box.kube, namespace, PODS)
    return old


def run(bench: Bench) -> None:
    box, group = bench.box, bench.box.fleet.groups[GROUP]
    group.joins_after, group.ready_after = 3, 1
    table = Table("Service", "Down with kubectl", "Down with ours", "Up again after it counted as down", "The undo")
    with bench.deployed_with(enabled="false"):
        box.fleet.put_hook(GROUP, Hook("kubectl"))
        old = _populate(bench, namespace := bench.namespace())
        follower = Follower(box.kube, "Pod", (theirs := Outages()).pod_changed)
        began = time.time()
        box.updates.start(GROUP, CRASHING)
        with_kubectl(bench, old, NODES, lambda: None)
        time.sleep(began + WATCH_SECONDS - time.time())
        rows = {app: [name, theirs.text(app)] for app, name in SERVICES.items()}
        follower.close()
        box.clear(namespace)
        box.fleet.delete_hook(GROUP, "kubectl")
    _populate(bench, namespace := bench.namespace())
    follower, told = Follower(box.kube, "Pod", (ours := Outages()).pod_changed), len(box.bus.events)
    with bench.delivering():
        box.updates.start(GROUP, CRASHING)
        until(lambda: any(each["detail-type"] == "Rollout Stopped" for each in box.bus.events[told:]), "the pause", 400)
        counted = time.time()
        if spared := {"db", "recreate", "solo"} - ours.since.keys():
            raise SandboxError(f"there is no retreat to measure, since {', '.join(sorted(spared))} never went down")
        with suppress(SandboxError):
            until(
                lambda: (
                    not ours.since
                    and any("is ready again on" in each["detail"].get("message", "") for each in box.bus.events[told:])
                ),
                "the retreat",
                400,
            )
        for app, row in rows.items():
            late = time.time() if app in ours.since else ours.ended.get(app, counted)
            row += [ours.text(app), bench.at_most(round(late - counted), 300, "s", app)]
        before = ours.made.copy()
        box.run(Path(sys.executable).parent / "node-drainer", "roll", GROUP, "--undo", "--yes", seconds=600)
        workloads.wait_until_ready(box.kube, namespace, PODS)
    for app, row in rows.items():
        moves = (ours.made[app] - before[app]) / (3 if app == "web" else 1)
        table.add_row(*row, bench.at_most(moves, 1, "moves a pod", app))
    follower.close()
    box.clear(namespace)
    group.image, group.joins_after, group.ready_after, group.takes_latest = FIRST_IMAGE, 0, 0, True
    bench.console.print(table)
