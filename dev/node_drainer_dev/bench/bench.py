"""What the parts of the benchmark share: timing a drain by either tool, and clearing up after it."""

import itertools
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import mock

from rich.console import Console

from node_drainer_sandbox.aws.functions import peak_memory
from node_drainer_sandbox.aws.groups import Ec2Instance
from node_drainer_sandbox.cluster.kube import Json
from node_drainer_sandbox.cluster.kubelet import timestamp
from node_drainer_sandbox.processes import SandboxError, until
from node_drainer_sandbox.sandbox import Deployed, Sandbox

from .meter import cpu_seconds

GROUP = "workers"
SMALL_GROUP = "batch"
_numbers = itertools.count()


def realistic_container() -> Json:
    """Brings a pod to about 10 KB of JSON, as is usual with its managed fields."""
    return {
        "name": "main",
        "image": "registry.example.com/team/service@sha256:" + "0" * 64,
        "env": [{"name": f"SETTING_NUMBER_{n}", "value": f"https://service-{n}.example.com/path"} for n in range(50)],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
        "livenessProbe": {"httpGet": {"path": "/live", "port": 8080}},
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
    }


@dataclass(frozen=True)
class DrainRun:
    seconds: float
    ended: float
    requests: list[Json]
    megabytes: float
    # Of the function's own process. It is not measured for kubectl.
    cpu_seconds: float = 0


@dataclass
class Bench:
    box: Sandbox
    deployed: Deployed
    console: Console
    missed: list[str] = field(default_factory=list)

    def expect(self, holds: bool, target: str) -> str:
        if not holds:
            self.missed.append(target)
        return "met" if holds else "MISSED"

    def at_most(self, value: float, limit: float, unit: str, name: str) -> str:
        """Says by how much a target is missed."""
        target = f"{value:.3g} {unit}, at most {limit:g}"
        if value <= limit:
            return f"{target}: met"
        self.missed.append(f"{name}: {target}")
        return f"{target}: MISSED by {value - limit:.3g}"

    @contextmanager
    def configured(self, **settings: object) -> Iterator[None]:
        """With settings that need no more rights than the defaults."""
        function = self.deployed.function
        changed = {"NODE_DRAINER_SETTINGS": json.dumps(self.deployed.settings | settings)}
        with mock.patch.dict(function.variables, changed):
            self.box.functions.cool(function)
            yield
        self.box.functions.cool(function)

    @contextmanager
    def running(self, speed: float, has_events: bool) -> Iterator[None]:
        """Meanwhile, AWS runs at that speed, and may send events to the function. Nothing is left in its table."""
        box = self.box
        box.clock.epoch, box.clock.speed = time.time(), speed
        box.functions.cool(self.deployed.function)
        for rule in box.bus.rules.values():
            rule.due = 0
        box.bus.delivering = has_events
        try:
            yield
        finally:
            box.bus.delivering = False
            self.forget()
            box.clock.speed = 1

    def forget(self) -> None:
        box = self.box

        def is_idle() -> bool:
            for worker in (busy := list(box.functions.busy)):
                worker.process.kill()
            return not busy

        until(is_idle, "the invocations to end", every=0.5)
        box.functions.cool(self.deployed.function)
        table, name = box.client("dynamodb"), self.deployed.settings["table"]
        for item in table.get_paginator("scan").paginate(TableName=name).search("Items"):
            table.delete_item(TableName=name, Key={"pk": item["pk"], "sk": item["sk"]})

    def namespace(self) -> str:
        self.box.kube.create({"kind": "Namespace", "metadata": {"name": (name := f"bench-{next(_numbers)}")}})
        return name

    def event(self, instance: Ec2Instance) -> Json:
        self.box.fleet.terminate(instance)
        action = self.box.fleet.actions[-1]
        return action.event | {"time": timestamp(action.started)}

    def fresh_process(self) -> None:
        """A new process, so that its peak memory is this run's, but past its cold start."""
        self.box.functions.cool(self.deployed.function)
        self.deployed.invoke(self.event(self.box.fleet.add(GROUP)))

    def start_run(self) -> Callable[[], DrainRun]:
        """Start to measure the function's warm process. Calling the answer gives the run so far."""
        pid = self.deployed.function.idle[-1].process.pid
        position = self.box.control_plane.audit_position()
        cpu_before = cpu_seconds(pid)
        began = time.time()

        def stop() -> DrainRun:
            ended = time.time()
            requests = self.box.control_plane.requests(position)
            return DrainRun(ended - began, ended, requests, peak_memory(pid), cpu_seconds(pid) - cpu_before)

        return stop

    def ours(self, instance: Ec2Instance) -> DrainRun:
        event = self.event(instance)
        action = self.box.fleet.actions[-1]
        stop = self.start_run()
        began = time.time()
        result = self.deployed.invoke(event)
        if result.get("outcome") != "drained" or instance.killed or action.ended is None:
            raise SandboxError(f"the drain failed: {str(result)[:500]}")
        return replace(stop(), seconds=action.ended - began, ended=action.ended)

    def kubectl(self, instance: Ec2Instance) -> DrainRun:
        box, memory = self.box, 0.0
        position, began = box.control_plane.audit_position(), time.time()
        command: list[str | Path] = [box.tools / "bin/kubectl", "drain", instance.node, "--ignore-daemonsets"]
        process = box.processes.start(command, box.folder / "kubectl.log", box.variables())
        while process.poll() is None:
            with suppress(OSError, IndexError):
                memory = peak_memory(process.pid)
            time.sleep(0.02)
        if process.returncode:
            raise SandboxError(f"kubectl drain failed: {(box.folder / 'kubectl.log').read_text()[-500:]}")
        return DrainRun(time.time() - began, time.time(), box.control_plane.requests(position), memory)
