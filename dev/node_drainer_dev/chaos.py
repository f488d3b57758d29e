"""`make chaos`: roll a group while things fail, and have the observer judge what happened.

Time runs at ten times its speed for AWS and the function, so that leases and sweeps take seconds.
"""

import argparse
import math
import random
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from threading import Event, Thread

from node_drainer_sandbox.aws.gateway import Call, no_fault
from node_drainer_sandbox.aws.groups import Ec2Instance
from node_drainer_sandbox.aws.iam import AwsError
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kube import KubeError
from node_drainer_sandbox.cluster.kubelet import CRASHES_ON_IMAGE, timestamp
from node_drainer_sandbox.cluster.machine import FIRST_IMAGE
from node_drainer_sandbox.processes import SandboxError, until
from node_drainer_sandbox.sandbox import Deployed, Sandbox, running
from node_drainer_sandbox.scenarios import spot
from node_drainer_sandbox.scenarios.observer import STARTUP, Extras, Observer
from node_drainer_sandbox.scenarios.rollout import rolling_update

SPEED = 10
GROUP = "workers"
DRAIN_SECONDS = 600
HOLD_SECONDS = 20
# In real seconds, from a node's launch until it is Ready.
BOOT_SECONDS = 1
SYSTEM = "kube-system"
BAD_IMAGE = "bad"
SETTINGS = {
    "drain_timeout": f"{DRAIN_SECONDS}s",
    "on_timeout": "continue",
    "load_balancer_hold": f"{HOLD_SECONDS}s",
    "keep_available": "true",
    "launch_gate": "true",
    "required_daemon_sets": f"{SYSTEM}/cni",
}
EXTRAS = Extras(kept=("solo-0", "solo-1", "solo-2"), local=("edge",), hold=HOLD_SECONDS)
# As an account's limit would. It also keeps cold starts, which share this machine's cores as they would not on
# Lambda, from slowing each other until leases lapse and the sweep starts yet more.
CONCURRENCY = 20
# Among the next nodes to leave.
SPOT_CANDIDATES = 16
WEIGHTS = {
    "kill": 6,
    "drop": 2,
    "repeat": 2,
    "delay": 2,
    "throttle": 3,
    "table": 2,
    "spot": 2,
    "kill a pass": 2,
    "pause": 1,
}
# In real seconds, beyond those of its fault.
PAUSE_SECONDS = 5


@dataclass(frozen=True)
class ScheduledFault:
    # In real seconds from the start of the rollout.
    at: float
    kind: str
    seconds: float
    # Picks the victim, or the share of calls that fail.
    draw: float


def schedule(seed: int) -> Iterator[ScheduledFault]:
    """Endless, and the same for the same seed. One early fault is a restart of the API server."""
    generator, at = random.Random(seed), 0.0
    restart = generator.randint(2, 8)
    for number in count():
        at += generator.expovariate(1 / 1.2)
        kind = "restart" if number == restart else generator.choices(list(WEIGHTS), list(WEIGHTS.values()))[0]
        yield ScheduledFault(at, kind, generator.uniform(1, 4), generator.random())


class Injector:
    def __init__(
        self, box: Sandbox, deployed: Deployed, seed: int, say: Callable[[str], None], spots: Sequence[Ec2Instance]
    ) -> None:
        """`spots` may get a Spot notice, and are in the order in which the rollout takes them."""
        self._box, self._seed, self._say = box, seed, say
        self._deployed = deployed
        self._spots = spots
        self.pauses: list[tuple[float, float]] = []
        self._pauser = Thread()
        self.interrupted: list[Ec2Instance] = []
        self._random = random.Random(seed)
        self._active: dict[str, tuple[float, ScheduledFault]] = {}
        self._stop = Event()
        # What the faults hit: processes, events and calls.
        self.hits: Counter[str] = Counter()
        self.refusals: list[float] = []
        # Each second in which the API server was away.
        self.downtime: list[float] = []
        box.gateway.fault, box.functions.deliveries = self._on_call, self._on_event
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        box, began = self._box, time.monotonic()
        for fault in schedule(self._seed):
            if self._stop.wait(began + fault.at - time.monotonic()):
                return
            lasting = "" if fault.kind in ("kill", "spot") else f" for {fault.seconds:.1f}s"
            self._say(f"  {fault.at:5.1f}s {fault.kind}{lasting}")
            self._active[fault.kind] = time.monotonic() + fault.seconds, fault
            if fault.kind == "kill" and (busy := list(box.functions.busy)):
                busy[int(fault.draw * len(busy))].process.kill()
                self.hits["invocations killed"] += 1
            elif fault.kind == "pause" and not (self._pauser.is_alive() or self._has_a_bad_image()):
                self._pauser = Thread(target=self._pause, args=(fault.seconds + PAUSE_SECONDS,), daemon=True)
                self._pauser.start()
            elif fault.kind == "spot":
                self._interrupt(fault.draw)
            elif fault.kind == "restart":
                self.hits["API server restarts"] += 1
                paused = time.monotonic()
                down = box.clock.now()
                box.control_plane.stop()
                time.sleep(fault.seconds)
                box.start_cluster()
                began += time.monotonic() - paused
                self.downtime += range(int(down), int(box.clock.now()) + 1)

    def _has_a_bad_image(self) -> bool:
        """`unpause` would then be the order to go on with it, whatever that does to the pods."""
        return self._spots[0].group.image == BAD_IMAGE

    def _pause(self, seconds: float) -> None:
        """As a person would, who tries again until it has worked."""

        def send(command: str) -> object:
            with suppress(AwsError):
                return self._deployed.invoke({"command": command, "group": self._spots[0].group.name}).get("outcome")
            return None

        if send("pause") == "stopped":
            began = self._box.clock.now()
            time.sleep(seconds)
            self.pauses.append((began, self._box.clock.now()))
            self.hits["pauses"] += 1
        while send("unpause") not in ("resumed", "no-action"):
            time.sleep(0.5)

    def _interrupt(self, draw: float) -> None:
        """Pick among the next to go, so that a notice comes now before a hook opens, and now after."""
        running = [each for each in self._spots if each.power == "running" and each not in self.interrupted]
        candidates = running[:SPOT_CANDIDATES]
        if candidates:
            instance = candidates[int(draw * len(candidates))]
            self.interrupted.append(instance)
            self.hits["Spot notices"] += 1
            spot.interrupt(self._box, instance)

    def _now(self, kind: str) -> ScheduledFault | None:
        ends, fault = self._active.get(kind, (0, None))
        return fault if time.monotonic() < ends else None

    def _on_call(self, call: Call) -> None:
        stores_a_line = call.action == "dynamodb:PutItem" and call.parameters["Item"]["pk"] == {"S": "lines"}
        if stores_a_line and self._now("kill a pass") and self._random.random() < 0.5:
            # A call does not say which process made it. This write still lands.
            self._active.pop("kill a pass", None)
            for worker in list(self._box.functions.busy):
                worker.process.kill()
            self.hits["kills during a pass"] += 1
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
        self._box.gateway.fault, self._box.functions.deliveries = no_fault, lambda _: [0]
        if self._pauser.is_alive():
            self._pauser.join()


def populate(box: Sandbox, namespace: str, nodes: int, stuck: Ec2Instance | None) -> dict[str, int]:
    """Two pods a node, most under budgets, and work for each extra. Returns the fewest ready that budgets allow."""
    floors = {}
    for number in range(nodes // 3):
        name, kind = f"app-{number}", "StatefulSet" if number % 4 == 3 else "Deployment"
        box.kube.create(
            workloads.workload(kind, namespace, name, 6, start=0.2, stop=0.5, annotations={CRASHES_ON_IMAGE: BAD_IMAGE})
        )
        if number % 5 != 4:
            box.kube.create(workloads.budget(namespace, name, maxUnavailable=1 + number % 2))
            floors[name] = 5 - number % 2
    for name in EXTRAS.kept:
        box.kube.create(workloads.workload("Deployment", namespace, name, 1, start=0.2, stop=0.5))
    for name in EXTRAS.local:
        box.kube.create(workloads.workload("Deployment", namespace, name, 4, start=0.2, stop=0.5))
        box.kube.create(workloads.service(namespace, name, type="LoadBalancer", externalTrafficPolicy="Local"))
    box.kube.create(workloads.service(namespace, "app-0", type="NodePort"))
    box.kube.create(workloads.workload("DaemonSet", SYSTEM, "cni", tolerations=[{"operator": "Exists"}]))
    if stuck:
        box.kube.create(workloads.pod(namespace, "stuck", stuck.node))
        box.kube.create(workloads.budget(namespace, "stuck", minAvailable=1))
    extra = len(EXTRAS.kept) + 4 * len(EXTRAS.local) + bool(stuck)
    workloads.wait_until_ready(box.kube, namespace, 6 * (nodes // 3) + extra)
    workloads.wait_until_ready(box.kube, SYSTEM, nodes)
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


def all_tidy(box: Sandbox) -> bool:
    try:
        nodes = box.kube.items("Node")
    except KubeError:  # The API server may be restarting.
        return False
    return not box.fleet.open_actions() and not any(
        "node-drainer" in str((node["spec"], node["metadata"].get("annotations"))) for node in nodes
    )


def _retreat(box: Sandbox, group: str, seconds: float) -> None:
    """A bad image first. Once the pods that crash on it are back, the next rollout replaces it."""
    told = len(box.bus.events)
    box.updates.start(group, BAD_IMAGE)

    def is_diagnosed() -> bool:
        expire_disruptions(box)
        return any("is ready again on" in each["detail"].get("message", "") for each in box.bus.events[told:])

    until(is_diagnosed, "the retreat", seconds, every=0.3)


def run(
    box: Sandbox,
    deployed: Deployed,
    seed: int | None,
    nodes: int,
    say: Callable[[str], None],
    stuck: bool = True,
    retreat: bool = False,
) -> list[str]:
    """One rollout under the seed's faults or, with no seed, one burst. Returns the violations.

    `deployed` must have SETTINGS. With `stuck`, one pod can never go, so the run lasts until its deadline.
    With `retreat`, a bad image comes first.
    """
    began, namespace = time.monotonic(), f"chaos-{uuid.uuid4().hex[:8]}"
    box.kube.create({"kind": "Namespace", "metadata": {"name": namespace}})
    group = box.fleet.group(deployed.settings["auto_scaling_groups"][0])
    old = [box.fleet.add(group.name, image=FIRST_IMAGE) for _ in range(nodes)]
    group.taints = (STARTUP,)
    group.ready_after = BOOT_SECONDS
    floors = populate(box, namespace, nodes, old[0] if stuck else None)
    # A bystander in a group that is not ours.
    box.fleet.add(box.add_group("others").name)
    observer = Observer(box, floors, DRAIN_SECONDS, replace(EXTRAS, max_draining=math.ceil(2 * nodes / 10)))
    calls, errors, throttles = len(box.gateway.calls), len(box.functions.errors), box.functions.throttles
    injector = Injector(box, deployed, seed, say, old[1:]) if seed is not None else None
    limit, box.functions.concurrency = box.functions.concurrency, CONCURRENCY
    found, ticks = [], count()

    def watch() -> None:
        if next(ticks) % 10 == 0:
            expire_disruptions(box)

    patience = 2 * DRAIN_SECONDS / SPEED
    try:
        if retreat:
            _retreat(box, group.name, patience + 20 * nodes)
        rolling_update(box, group.name, "v2", watch, patience + 20 * nodes)
        if injector:
            injector.close()
        until(lambda: all_tidy(box), "the new nodes to be admitted, and to lose our marks", patience, every=0.2)
    except SandboxError as error:
        found.append(f"the rollout did not finish: {error}")
    finally:
        box.functions.concurrency = limit
        group.taints, group.image = (), FIRST_IMAGE
        group.ready_after = 0
        if injector:
            injector.close()
    observer.close()
    observer.pauses = injector.pauses if injector else []
    found += observer.violations(injector.refusals, injector.downtime) if injector else observer.violations()
    interrupted = injector.interrupted if injector else []
    # Only the pod that can never go may be left at a deadline. The observer alone would excuse others.
    # A Spot notice may be lost, or its two minutes spent on an outage, so its pods are only counted.
    left = [pod for each in old if each not in interrupted for pod in each.killed]
    found += [f"left at the deadline: {pod}" for pod in left if pod != f"{namespace}/stuck"]
    found += [f"the function raised {each}" for each in box.functions.errors[errors:]]
    found += [f"IAM refused {each.action}" for each in box.gateway.denied]
    scaling = sum(each.action.startswith("autoscaling") for each in box.gateway.calls[calls:])
    held = [
        (each.ended or 0) - observer.cordoned.get(each.instance.node, math.inf) - DRAIN_SECONDS
        for each in box.fleet.actions
    ]
    hits = {**(injector.hits if injector else {}), "invocations throttled": box.functions.throttles - throttles}
    hits["pods lost to Spot"] = sum(len(each.killed) for each in interrupted)
    say(
        f"{'burst' if seed is None else f'seed {seed}'}: {nodes} nodes in {time.monotonic() - began:.0f} s; "
        f"{', '.join(f'{number} {what}' for what, number in sorted(hits.items()))}; "
        f"{scaling / nodes:.1f} Auto Scaling calls a node; latest release {max(held):+.0f} s from its deadline; "
        f"{len(found)} violations"
    )
    for violation in found:
        say(f"  VIOLATION {violation}")
    box.clear(namespace)
    box.clear(SYSTEM)
    until(lambda: not box.functions.busy, "the last invocations")
    box.functions.cool(deployed.function)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help="one rollout for each; a random one if none is given")
    parser.add_argument("--nodes", type=int, default=48)
    parser.add_argument("--burst", action="store_true", help="roll 100 instances, with no faults")
    options = parser.parse_args()
    seeds = options.seeds or ([] if options.burst else [random.randrange(10**6)])
    with running(print, SPEED) as box:
        box.add_group(GROUP)
        deployed = box.deploy(auto_scaling_groups=GROUP, **SETTINGS)
        found = [
            each for seed in seeds for each in run(box, deployed, seed, options.nodes, print, retreat=seed % 2 == 0)
        ]
        found += run(box, deployed, None, 100, print) if options.burst else []
    print(f"{len(found)} violations in all")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
