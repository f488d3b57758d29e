"""A group rolled to a good image and to two bad ones, on default settings and with `kubectl drain` in the hook.

For the bad ones, AWS and the function run at ten times real speed, so that our timeouts keep their defaults.
"""

import copy
import time
from collections.abc import Callable, Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich.table import Table

from ...aws.groups import Action, Hook, Instance
from ...cluster import workloads
from ...cluster.kube import Follower, Json, is_ready
from ...cluster.kubelet import CRASHES_ON_IMAGE
from ...cluster.machine import DEAD_IMAGE, FIRST_IMAGE
from ...processes import until
from .bench import GROUP, Bench

NODES, SPEED = 12, 10
GOOD, CRASHING = "good", "crashes"
# The first eight crash on that image.
REPLICAS = {f"app-{number}": 1 + number % 2 for number in range(12)}
PODS, FRAGILE = sum(REPLICAS.values()), 8
# Two single replicas have a budget that forbids their eviction. kubectl would wait for ever, so it runs without.
BUDGETED = ("app-0", "app-8")
PROTECTED = {name for name, replicas in REPLICAS.items() if replicas > 1 or name in BUDGETED}
# In real seconds: from a pod's first crash to its third restart, and how long a bad image is watched.
DOWN_SECONDS, WATCH_SECONDS = 30, 100
WAYS = ("Rolling update", "66% refresh")


@dataclass
class Seen:
    """From the pods' own changes."""

    # The UIDs of the pods that were there before. A retreat and a second trial evict only later ones.
    originals: Container[str]
    first_eviction: dict[str, float] = field(default_factory=dict)
    first_crash: float = float("inf")
    # The longest time between two nodes' evictions in which every pod was ready.
    longest_idle: float = 0
    # The apps that were without a ready pod at some moment.
    went_dark: set[str] = field(default_factory=set)
    _ready: dict[str, str] = field(default_factory=dict)
    _whole_since: float = 0

    def pod_changed(self, pod: Json, deleted: bool) -> None:
        metadata, now = pod["metadata"], time.time()
        app = metadata["labels"]["app"]
        if "deletionTimestamp" in metadata and metadata["uid"] in self.originals:
            self.first_eviction.setdefault(pod["spec"]["nodeName"], now)
        if "CrashLoopBackOff" in str(pod["status"]):
            self.first_crash = min(self.first_crash, now)
        if is_ready(pod) and not deleted:
            self._ready[metadata["uid"]] = app
        elif self._ready.pop(metadata["uid"], None) and app not in self._ready.values():
            self.went_dark.add(app)
        if len(self._ready) >= PODS and self.first_eviction:
            self._whole_since = self._whole_since or now
        elif self._whole_since:
            self.longest_idle, self._whole_since = max(self.longest_idle, now - self._whole_since), 0

    @property
    def down(self) -> int:
        return len(REPLICAS.keys() - self._ready.values())


@contextmanager
def _cluster(bench: Bench) -> Iterator[tuple[str, list[Instance], Seen]]:
    box, namespace, group = bench.box, bench.namespace(), bench.box.fleet.groups[GROUP]
    group.image, group.joins_after, group.ready_after = FIRST_IMAGE, 3, 1
    old = [box.fleet.add(GROUP) for _ in range(NODES)]
    for number, (name, replicas) in enumerate(REPLICAS.items()):
        crashes = {CRASHES_ON_IMAGE: CRASHING} if number < FRAGILE else {}
        containers = [workloads.container("1")]
        box.kube.create(
            workloads.workload(
                "Deployment", namespace, name, replicas, start=1, stop=1, annotations=crashes, containers=containers
            )
        )
    workloads.wait_until_ready(box.kube, namespace, PODS)
    seen = Seen({each["metadata"]["uid"] for each in box.kube.items("Pod", namespace)})
    follower = Follower(box.kube, "Pod", seen.pod_changed)
    yield namespace, old, seen
    follower.close()
    box.clear(namespace)
    group.image, group.joins_after, group.ready_after = FIRST_IMAGE, 0, 0


def _start(bench: Bench, way: str, image: str) -> None:
    if way == WAYS[0]:
        bench.box.updates.start(GROUP, image)
    else:
        bench.box.fleet.groups[GROUP].image = image
        bench.box.refreshes.start(GROUP, {"MinHealthyPercentage": 66, "InstanceWarmup": 0})


def with_kubectl(bench: Bench, old: list[Instance], at_once: int, then: Callable[[], object]) -> None:
    fleet = bench.box.fleet

    def drain(action: Action) -> None:
        bench.kubectl(action.instance)
        then()
        fleet.end(action, "CONTINUE", "call")

    with ThreadPoolExecutor(at_once) as pool:
        drains = [pool.submit(drain, until(lambda: fleet.open_actions(each), "the hook")[0]) for each in old]  # noqa: B023
    for each in drains:
        each.result()


def _measure(bench: Bench, way: str, image: str, tool: str) -> tuple[Seen, float, int]:
    """What was seen, how long it took, and how many Deployments were down at the end."""
    box = bench.box
    bench.console.print(f"{way} to the image {image}: {tool}")
    with _cluster(bench) as (namespace, old, seen):
        for name in BUDGETED if tool == "Ours" else ():
            box.kube.create(workloads.budget(namespace, name, minAvailable=1))

        def pods_are_back() -> None:
            workloads.wait_until_ready(box.kube, namespace, PODS)

        with bench.delivering(1 if image == GOOD or tool != "Ours" else SPEED):
            began = time.time()
            _start(bench, way, image)
            if tool != "Ours":
                careful = "one at a time" in tool
                with_kubectl(bench, old, 1 if careful else NODES, pods_are_back if careful else lambda: None)
            if image == GOOD:
                until(lambda: all(each.state == "Terminated" for each in old), "the rollout", 600)
                pods_are_back()
            else:
                time.sleep(WATCH_SECONDS if tool == "Ours" else 10)
            measured = copy.deepcopy(seen), time.time() - began, seen.down
    return measured


def run(bench: Bench) -> None:
    box = bench.box
    runs = {}
    with bench.deployed_with(enabled="false"):
        box.fleet.put_hook(GROUP, Hook("kubectl"))
        for way in WAYS:
            runs[GOOD, way, "kubectl, one at a time"] = _measure(bench, way, GOOD, "kubectl, one at a time")
            runs |= {
                (image, way, "kubectl"): _measure(bench, way, image, "kubectl")
                for image in (GOOD, CRASHING, DEAD_IMAGE)
            }
        box.fleet.delete_hook(GROUP, "kubectl")
    runs |= {
        (image, way, "Ours"): _measure(bench, way, image, "Ours")
        for way in WAYS
        for image in (GOOD, CRASHING, DEAD_IMAGE)
    }
    table = Table(
        "Image",
        "Replaced by",
        "Drained by",
        "Nodes evicted",
        "Once one was down",
        "Down at the end",
        "Protected, and dark",
        "Time",
        "Targets",
    )
    for (image, way, tool), (seen, seconds, down) in sorted(runs.items()):
        name, late = f"{image}, {way}", sum(at > seen.first_crash + DOWN_SECONDS for at in seen.first_eviction.values())
        verdict = ""
        if tool == "Ours" and image == GOOD:
            verdict = bench.at_most(seconds, round(runs[image, way, "kubectl, one at a time"][1], 1), "s", name)
            verdict += "\n" + bench.at_most(seen.longest_idle, 5, "s between turns", name)
        elif tool == "Ours":
            verdict = bench.expect(not late and bool(seen.first_eviction) == (image == CRASHING), name)
        dark = len(seen.went_dark & PROTECTED)
        if tool == "Ours":
            verdict += "\n" + bench.at_most(dark, 0, "dark", name)
        took = f"{seconds:.0f} s" if image == GOOD else ""
        table.add_row(image, way, tool, str(len(seen.first_eviction)), str(late), str(down), str(dark), took, verdict)
    bench.console.print(table)
