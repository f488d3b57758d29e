"""What the parts of the benchmark share: timing a drain by either tool, and clearing up after it."""

import itertools
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Console

from ...aws.fleet import Instance
from ...aws.functions import peak_memory
from ...cluster.kube import Json
from ...cluster.kubelet import timestamp
from ...processes import SandboxError
from ...sandbox import Deployed, Sandbox

GROUP = "workers"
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
class Run:
    seconds: float
    ended: float
    requests: list[Json]
    megabytes: float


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

    def namespace(self) -> str:
        self.box.kube.create({"kind": "Namespace", "metadata": {"name": (name := f"bench-{next(_numbers)}")}})
        return name

    def event(self, instance: Instance) -> Json:
        self.box.fleet.terminate(instance)
        action = self.box.fleet.actions[-1]
        return action.event | {"time": timestamp(action.started)}

    def fresh_process(self) -> None:
        """A new process, so that its peak memory is this run's, but past its cold start."""
        self.box.functions.cool(self.deployed.function)
        self.deployed.invoke(self.event(self.box.fleet.add(GROUP)))

    def ours(self, instance: Instance) -> Run:
        event, position = self.event(instance), self.box.control_plane.audit_position()
        action, began = self.box.fleet.actions[-1], time.time()
        result = self.deployed.invoke(event)
        if result.get("outcome") != "drained" or instance.killed or action.ended is None:
            raise SandboxError(f"the drain failed: {str(result)[:500]}")
        memory = peak_memory(self.deployed.function.idle[-1].process.pid)
        return Run(action.ended - began, action.ended, self.box.control_plane.requests(position), memory)

    def kubectl(self, instance: Instance) -> Run:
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
        return Run(time.time() - began, time.time(), box.control_plane.requests(position), memory)
