"""The rollouts that the benchmark measures, and the targets of each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from node_drainer_sandbox.aws.balancers import Kind
from node_drainer_sandbox.cluster.kube import Json
from node_drainer_sandbox.cluster.machine import DEAD_IMAGE, ROOMY, XLARGE, Size

from .watcher import Measured

GOOD, CRASHING = "good", "crashes"
DEREGISTRATION_SECONDS = 300


class Way(StrEnum):
    TOGETHER = "all at once, with replacements that are fit"
    UPDATE = "a rolling update that terminates first"
    REFRESH = "a refresh that keeps 66% healthy"
    ROLL = "`node-drainer roll`, or its refresh"


class Load(NamedTuple):
    kind: Kind
    service: Json
    request_seconds: float


@dataclass(frozen=True)
class BenchApp:
    name: str
    replicas: int
    # A StatefulSet has a volume.
    kind: str = "Deployment"
    strategy: str = ""
    # In real seconds, since Kubernetes has no faster clock.
    start: float = 1
    stop: float = 1
    cpu: str = "10m"
    budget: Json | None = None
    is_fragile: bool = False
    traffic: Load | None = None

    @property
    def forbids_eviction(self) -> bool:
        return self.budget == {"minAvailable": self.replicas}


@dataclass(frozen=True)
class Tool:
    name: str
    # How many nodes kubectl drains at once. It is 0 for our drainer.
    at_once: int = 0
    # It takes the next node only once the last one's pods are back.
    is_careful: bool = False
    max_draining: str = ""


OURS = Tool("Ours")
OURS_AT_FULL_WIDTH = Tool("Ours, max_draining 100%", max_draining="100%")
KUBECTL = Tool("kubectl drain", 1000)
ONE_AT_A_TIME = Tool("kubectl, careful, 1 at a time", 1, True)
A_TENTH = Tool("kubectl, careful, 2 at a time", 2, True)
OUR_WIDTH = Tool("kubectl, careful, 4 at a time", 4, True)


class Goal(NamedTuple):
    value: float
    at_most: float
    unit: str


Results = Mapping[Tool, Measured]


@dataclass(frozen=True)
class BenchCase:
    name: str
    nodes: int
    apps: Sequence[BenchApp]
    way: Way
    tools: Sequence[Tool]
    targets: Callable[[Results], Iterator[Goal]] = field(repr=False)
    image: str = GOOD
    size: Size = ROOMY
    join_seconds: float = 4
    # Each app has a pod on the node that goes first.
    shares_first_node: bool = False
    # How much faster than real time AWS and the function run, so that our timeouts keep their defaults.
    speed: float = 1
    # In real seconds, how long a bad image is watched.
    watch_seconds: float = 100
    registration_seconds: float = 0


def _of_pace(results: Results) -> Iterator[Goal]:
    ours, floor = results[OURS], 3 * 10
    yield Goal(ours.seconds, round(results[A_TENTH].seconds / 2.2, 1), "s, for 2.2 times kubectl's pace")
    yield Goal(ours.seconds, round(results[OUR_WIDTH].seconds / 1.5, 1), "s, for 1.5 times it at our width")
    yield Goal(ours.moves, 1, "moves a pod")
    yield Goal(results[OURS_AT_FULL_WIDTH].seconds, 1.6 * floor, "s at full width")


def _of_a_good_image(results: Results) -> Iterator[Goal]:
    ours = results[OURS]
    yield Goal(ours.seconds, round(results[ONE_AT_A_TIME].seconds, 1), "s")
    yield Goal(ours.longest_idle, 5, "s between turns")
    yield Goal(ours.protected_outages, 0, "protected apps without a ready pod")


def _of_a_crash(results: Results) -> Iterator[Goal]:
    ours = results[OURS]
    yield Goal(ours.nodes_after_outage, 0, "nodes that began once an app was down")
    yield Goal(ours.protected_outages, 0, "protected apps without a ready pod")
    yield Goal(ours.down, 0, "apps down at the end")


def _of_a_dead_image(results: Results) -> Iterator[Goal]:
    yield Goal(results[OURS].nodes, 0, "nodes that evicted")


def _of_the_retreat(results: Results) -> Iterator[Goal]:
    yield Goal(results[OURS].down, 0, "apps down at the end")


def _of_room(results: Results) -> Iterator[Goal]:
    ours = results[OURS]
    yield Goal(ours.pending_seconds, 0, "s Pending")
    yield Goal(ours.moves, 1, "moves a pod")
    yield Goal(ours.killed, 0, "pods killed")


def _of_slow_targets(results: Results) -> Iterator[Goal]:
    yield Goal(results[OURS].failed_requests, 0, "failed requests")
    yield Goal(results[OURS].requests_without_target, 0, "requests with no healthy target")


def _of_traffic(results: Results) -> Iterator[Goal]:
    yield from _of_slow_targets(results)
    yield Goal(results[OURS].seconds, round(results[ONE_AT_A_TIME].seconds) + DEREGISTRATION_SECONDS, "s")


_ONE_DOWN = {"maxUnavailable": 1}
# Their requests spread them evenly, three to a node.
_TWENTY = [BenchApp(f"app-{number}", 3, start=10, cpu="1", budget=_ONE_DOWN) for number in range(20)]
_TWELVE = [
    BenchApp(f"app-{n}", 1 + n % 2, cpu="1", budget={"minAvailable": 1} if n in (0, 8) else None, is_fragile=n < 8)
    for n in range(12)
]
_SINGLES = [
    BenchApp("db", 1, "StatefulSet", start=5, stop=2, is_fragile=True),
    BenchApp("recreate", 1, strategy="Recreate", start=5, stop=2, is_fragile=True),
    BenchApp("solo", 1, start=5, stop=2, is_fragile=True),
    BenchApp("web", 3, start=5, stop=2, is_fragile=True),
]
# 27 pods of 400m ask for 90% of three nodes of 4 CPUs.
_TIGHT = [
    BenchApp(name, 9, cpu="400m", budget=_ONE_DOWN if name != "worker" else None) for name in ("web", "api", "worker")
]
_SERVICES: dict[str, tuple[Kind, Json]] = {
    "cluster": ("instance", {"type": "LoadBalancer"}),
    "local": ("instance", {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}),
    "ip": ("ip", {"type": "ClusterIP"}),
}
# A pod serves for longer after SIGTERM than a request takes: for 25 s or 150 s, at ten times real speed.
_SERVED = [
    BenchApp(f"{name}-{length}", 3, start=0.5, stop=stop, traffic=Load(kind, service, request_seconds))
    for name, (kind, service) in _SERVICES.items()
    for length, request_seconds, stop in (("short", 0.05, 2.5), ("long", 120, 15))
]
_TRAFFIC = BenchCase("traffic", 4, _SERVED, Way.UPDATE, (ONE_AT_A_TIME, OURS), _of_traffic, speed=10)


def _images(name: str, way: Way) -> list[BenchCase]:
    good = BenchCase(f"images-good-{name}", 12, _TWELVE, way, (KUBECTL, ONE_AT_A_TIME, OURS), _of_a_good_image)
    bad = replace(good, tools=(KUBECTL, OURS), speed=10)
    return [
        good,
        replace(bad, name=f"images-crash-{name}", image=CRASHING, targets=_of_a_crash),
        replace(bad, name=f"images-dead-{name}", image=DEAD_IMAGE, targets=_of_a_dead_image),
    ]


CASES = [
    BenchCase("pace", 20, _TWENTY, Way.TOGETHER, (A_TENTH, OUR_WIDTH, OURS, OURS_AT_FULL_WIDTH), _of_pace, size=XLARGE),
    *_images("update", Way.UPDATE),
    *_images("refresh", Way.REFRESH),
    BenchCase("retreat", 6, _SINGLES, Way.UPDATE, (KUBECTL, OURS), _of_the_retreat, CRASHING, shares_first_node=True),
    BenchCase("room-update", 3, _TIGHT, Way.UPDATE, (ONE_AT_A_TIME, OURS), _of_room, size=XLARGE, join_seconds=10),
    BenchCase("room-roll", 3, _TIGHT, Way.ROLL, (ONE_AT_A_TIME, OURS), _of_room, size=XLARGE, join_seconds=10),
    _TRAFFIC,
    replace(_TRAFFIC, name="traffic-slow-targets", targets=_of_slow_targets, registration_seconds=180),
]
