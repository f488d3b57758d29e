"""`make chaos`: roll a group while things fail, and have the observer judge what happened.

Time runs at ten times its speed for AWS and the function, so that leases and sweeps take seconds.
"""

import argparse
import random
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from threading import Event, Thread

from ..aws.fleet import Instance
from ..aws.gateway import Call
from ..aws.iam import AwsError
from ..cluster import workloads
from ..cluster.kube import KubeError
from ..cluster.kubelet import timestamp
from ..processes import SandboxError, until
from ..sandbox import Deployed, Sandbox, running
from .observer import Observer
from .rollout import rolling_update

SPEED = 10
GROUP = "workers"
DRAIN_SECONDS = 600
# As an account's limit would. It also keeps cold starts, which share this machine's cores as they would not on
# Lambda, from slowing each other until leases lapse and the sweep starts yet more.
CONCURRENCY = 20
WEIGHTS = {"kill": 6, "drop": 2, "repeat": 2, "delay": 2, "throttle": 3, "table": 2}


@dataclass(frozen=True)
class Fault:
    # In real seconds from the start of the rollout.
    at: float
    kind: str
    seconds: float
    # Picks the victim, or the share of calls that fail.
    draw: float


def schedule(seed: int) -> Iterator[Fault]:
    """Endless, and the same for the same seed. One early fault is a restart of the API server."""
    generator, at = random.Random(seed), 0.0
    restart = generator.randint(2, 8)
    for number in count():
        at += generator.expovariate(1 / 1.2)
        kind = "restart" if number == restart else generator.choices(list(WEIGHTS), list(WEIGHTS.values()))[0]
        yield Fault(at, kind, generator.uniform(1, 4), generator.random())


class Injector:
    def __init__(self, box: Sandbox, seed: int, say: Callable[[str], None]) -> None:
        self._box, self._seed, self._say = box, seed, say
        self._random = random.Random(seed)
        self._active: dict[str, tuple[float, Fault]] = {}
        self._stop = Event()
        # What the faults hit: processes, events and calls.
        self.hits: Counter[str] = Counter()
        self.refusals: list[float] = []
        box.gateway.fault, box.functions.deliveries = self._on_call, self._on_event
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        box, began = self._box, time.monotonic()
        for fault in schedule(self._seed):
            if self._stop.wait(began + fault.at - time.monotonic()):
                return
            self._say(
                f"  {fault.at:5.1f}s {fault.kind}" + ("" if fault.kind == "kill" else f" for {fault.seconds:.1f}s")
            )
            self._active[fault.kind] = time.monotonic() + fault.seconds, fault
            if fault.kind == "kill" and (busy := list(box.functions.busy)):
                busy[int(fault.draw * len(busy))].process.kill()
                self.hits["invocations killed"] += 1
            elif fault.kind == "restart":
                self.hits["API server restarts"] += 1
                paused = time.monotonic()
                box.control_plane.stop()
                time.sleep(fault.seconds)
                box.start_cluster()
                began += time.monotonic() - paused

    def _now(self, kind: str) -> Fault | None:
        ends, fault = self._active.get(kind, (0, None))
        return fault if time.monotonic() < ends else None

    def _on_call(self, call: Call) -> None:
        if call.role and call.action.startswith("dynamodb") and self._now("table"):
            self._refuse("table calls failed", AwsError("ServiceUnavailable", "injected", 503))
        if call.role and (fault := self._now("throttle")) and self._random.random() < 0.3 + fault.draw / 2:
            self._refuse("calls throttled", AwsError("Throttling", "Rate exceeded"))

    def _refuse(self, hit: str, error: AwsError) -> None:
        self.hits[hit] += 1
        self.refusals.append(self._box.clock.now())
        raise error

    def _on_event(self, payload: bytes) -> list[float]:
        if self._now("drop"):
            self.hits["events dropped"] += 1
            return []
        delays = [0.0]
        if fault := self._now("delay"):
            self.hits["events delayed"] += 1
            delays = [fault.draw * 100]
        if fault := self._now("repeat"):
            self.hits["events repeated"] += 1
            delays += [0, fault.draw * 100]
        return delays

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
        self._box.gateway.fault, self._box.functions.deliveries = lambda _: None, lambda _: [0]


def populate(box: Sandbox, namespace: str, nodes: int, stuck: Instance | None) -> dict[str, int]:
    """Two pods a node, most under budgets. Returns the fewest ready pods that each budget allows."""
    floors = {}
    for number in range(nodes // 3):
        name, kind = f"app-{number}", "StatefulSet" if number % 4 == 3 else "Deployment"
        box.kube.create(workloads.workload(kind, namespace, name, 6, start=0.2, stop=0.5))
        if number % 5 != 4:
            box.kube.create(workloads.budget(namespace, name, maxUnavailable=1 + number % 2))
            floors[name] = 5 - number % 2
    if stuck:
        box.kube.create(workloads.pod(namespace, "stuck", stuck.node))
        box.kube.create(workloads.budget(namespace, "stuck", minAvailable=1))
    workloads.wait_until_ready(box.kube, namespace, 6 * (nodes // 3) + bool(stuck))
    return floors


def expire_disruptions(box: Sandbox) -> None:
    """Kubernetes gives back after two minutes a disruption that it never saw happen, as when a restart
    hides it. Its clock cannot be sped up, so this does the same at the run's speed."""
    with suppress(KubeError):
        for budget in box.kube.items("PodDisruptionBudget"):
            metadata, pods = budget["metadata"], budget["status"].get("disruptedPods", {})
            old = [name for name, since in pods.items() if since < timestamp(time.time() - 120 / SPEED)]
            if old:
                patch = {"status": {"disruptedPods": dict.fromkeys(old)}}
                box.kube.patch("PodDisruptionBudget", metadata["namespace"], f"{metadata['name']}/status", patch)


def run(
    box: Sandbox, deployed: Deployed, seed: int | None, nodes: int, say: Callable[[str], None], stuck: bool = True
) -> list[str]:
    """One rollout under the seed's faults or, with no seed, one burst. Returns the violations.

    With `stuck`, one pod can never go, so the run lasts until its deadline.
    """
    began, namespace = time.monotonic(), f"chaos-{uuid.uuid4().hex[:8]}"
    box.kube.create({"kind": "Namespace", "metadata": {"name": namespace}})
    old = [box.fleet.add(GROUP) for _ in range(nodes)]
    floors = populate(box, namespace, nodes, old[0] if stuck else None)
    # A bystander in a group that is not ours.
    box.fleet.add(box.add_group("others").name)
    observer = Observer(box, floors, DRAIN_SECONDS)
    calls, errors, throttles = len(box.gateway.calls), len(box.functions.errors), box.functions.throttles
    injector = Injector(box, seed, say) if seed is not None else None
    limit, box.functions.concurrency = box.functions.concurrency, CONCURRENCY
    found, ticks = [], count()

    def watch() -> None:
        if next(ticks) % 10 == 0:
            expire_disruptions(box)

    try:
        rolling_update(box, GROUP, max(nodes // 6, 4) if injector else nodes, watch, seconds=2 * DRAIN_SECONDS / SPEED)
    except SandboxError as error:
        found.append(f"the rollout did not finish: {error}")
    finally:
        box.functions.concurrency = limit
        if injector:
            injector.close()
    observer.close()
    found += observer.violations(injector.refusals if injector else ())
    # Only the pod that can never go may be left at a deadline. The observer alone would excuse others.
    found += [f"left at the deadline: {pod}" for each in old for pod in each.killed if pod != f"{namespace}/stuck"]
    found += [f"the function raised {each}" for each in box.functions.errors[errors:]]
    found += [f"IAM refused {each.action}" for each in box.gateway.denied]
    scaling = sum(each.action.startswith("autoscaling") for each in box.gateway.calls[calls:])
    held = [(each.ended or 0) - each.started - DRAIN_SECONDS for each in box.fleet.actions]
    hits = {**(injector.hits if injector else {}), "invocations throttled": box.functions.throttles - throttles}
    say(
        f"{'burst' if seed is None else f'seed {seed}'}: {nodes} nodes in {time.monotonic() - began:.0f} s; "
        f"{', '.join(f'{number} {what}' for what, number in sorted(hits.items()))}; "
        f"{scaling / nodes:.1f} Auto Scaling calls a node; latest release {max(held):+.0f} s from its deadline; "
        f"{len(found)} violations"
    )
    for violation in found:
        say(f"  VIOLATION {violation}")
    box.clear(namespace)
    until(lambda: not box.functions.busy, "the last invocations")
    box.functions.cool(deployed.function)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help="one rollout for each; a random one if none is given")
    parser.add_argument("--nodes", type=int, default=60)
    parser.add_argument("--burst", action="store_true", help="terminate 100 instances at once, with no other faults")
    options = parser.parse_args()
    seeds = options.seeds or ([] if options.burst else [random.randrange(10**6)])
    with running(print, SPEED) as box:
        box.add_group(GROUP)
        deployed = box.deploy(auto_scaling_groups=GROUP, drain_timeout=f"{DRAIN_SECONDS}s")
        found = [each for seed in seeds for each in run(box, deployed, seed, options.nodes, print)]
        found += run(box, deployed, None, 100, print) if options.burst else []
    print(f"{len(found)} violations in all")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
