"""The sandbox as a whole: start it, deploy into it with the real cdk CLI, and tear it down."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config

from . import DUMMIES, tools
from .aws import stacks
from .aws.balancers import Balancers
from .aws.bus import Bus
from .aws.ec2 import Ec2
from .aws.eks import CLUSTER, Eks
from .aws.fleet import Fleet
from .aws.fleet_api import AutoScaling
from .aws.functions import Function, Functions
from .aws.gateway import ELB, Gateway
from .aws.groups import AutoScalingGroup
from .aws.iam import ACCOUNT, REGION, Iam
from .aws.refresh import Refreshes
from .aws.resources import Resources
from .aws.rolling_update import RollingUpdates
from .aws.second_drainer import SecondDrainer
from .clock import SandboxClock
from .cluster.control_plane import ControlPlane
from .cluster.kube import Json, url
from .cluster.kubelet import Kubelets
from .processes import Processes, SandboxError, Timers, until

APP = f"{shlex.quote(sys.executable)} -m node_drainer_cdk"
STACK = f"NodeDrainer-{CLUSTER}"


@dataclass(frozen=True)
class Deployed:
    """One installation of the drainer."""

    functions: Functions
    function_name: str

    @property
    def function(self) -> Function:
        return self.functions.get(self.function_name)

    @property
    def settings(self) -> Json:
        return dict(json.loads(self.function.variables["NODE_DRAINER_SETTINGS"]))

    def invoke(self, event: Any) -> Json:
        return dict(json.loads(self.functions.invoke(self.function_name, json.dumps(event).encode())[0]))


class Sandbox:
    """moto keeps its state in module variables, so a process holds one sandbox at a time."""

    def __init__(self, cleanup: ExitStack, say: Callable[[str], None], speed: float) -> None:
        self.tools = tools.fetch(say)
        say("Starting etcd, Kubernetes and the simulated AWS")
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="node-drainer-")))
        self.processes, self.timers, self.clock, self.iam = Processes(), Timers(), SandboxClock(speed), Iam()
        cleanup.callback(self.processes.close)
        cleanup.callback(self.timers.close)
        self.gateway, self.eks = Gateway(self.iam), Eks(self.iam)
        cleanup.callback(self.gateway.close)
        self.endpoint = f"http://localhost:{self.gateway.port}"  # moto misreads template URLs on 127.0.0.1.
        self._session = boto3.Session(region_name=REGION)
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()
        self.functions = Functions(self.tools, self.folder, self.processes, self.clock, self.gateway.port)
        cleanup.callback(self.functions.close)
        self.bus = Bus(self.clock, self.functions, self.timers, self.client)
        self.journal: list[tuple[str, str]] = []
        self.gateway.routes["authenticate"] = lambda _, body: (
            json.dumps(self.eks.review(json.loads(body))).encode(),
            {},
        )
        self.gateway.routes["runtime"] = lambda path, body: self.functions.runtime_api(path[0], path[-1], body)

        webhook = f"http://127.0.0.1:{self.gateway.port}/authenticate"
        self.control_plane = ControlPlane(self.tools, self.folder, self.processes, webhook)
        self.kube = self.control_plane.kube
        self.kubelets = Kubelets(self.kube, self.timers, lambda: self.clock.speed)
        self.fleet = Fleet(self.clock, self.kubelets, self.timers, self.bus.publish)
        self.refreshes = Refreshes(self.fleet, self.timers)
        self.updates = RollingUpdates(self.fleet, self.timers)
        self.second_drainer = SecondDrainer(self.fleet, self.kube, self.timers)
        self.gateway.group_stacks = self.updates.serve
        self.gateway.groups = lambda name: self.fleet.groups.get(name)
        self.gateway.group_of = lambda key: each.group.name if (each := self.fleet.instances.get(key)) else ""
        self.balancers = Balancers(self.clock, self.kube, self.timers)
        self.gateway.services |= {
            ELB: self.balancers,
            "autoscaling": AutoScaling(self.fleet, self.refreshes),
            "ec2": Ec2(self.fleet),
            "eks": self.eks,
            "events": self.bus,
            "lambda": self.functions,
        }
        resources = Resources(
            gateway=self.gateway,
            iam=self.iam,
            eks=self.eks,
            fleet=self.fleet,
            bus=self.bus,
            functions=self.functions,
            client=self.client,
            folder=self.folder,
        )
        stacks.install(resources.put, self.journal)

        # Bootstrapping needs no cluster, so it runs while Kubernetes starts.
        pool = ThreadPoolExecutor(1)
        bootstrap = pool.submit(self.cdk, "bootstrap", f"aws://{ACCOUNT}/{REGION}")
        pool.shutdown(wait=False)
        self.start_cluster()
        cleanup.callback(self.kubelets.follow_pods().close)
        bootstrap.result()

    def start_cluster(self) -> None:
        self.eks.endpoint, self.eks.ca_data = self.control_plane.server, self.control_plane.ca_data
        self.control_plane.start()

    def client(self, service: str) -> Any:
        with self._lock:
            if service not in self._clients:
                config = Config(s3={"addressing_style": "path"}, proxies={}, read_timeout=900)
                self._clients[service] = self._session.client(service, endpoint_url=self.endpoint, config=config)
            return self._clients[service]

    def variables(self) -> dict[str, str]:
        """What points kubectl, aws, cdk and node-drainer at the sandbox, and away from anything real."""
        return {
            "KUBECONFIG": str(self.control_plane.kubeconfig),
            "KUBECACHEDIR": str(self.folder / "kube-cache"),
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            **DUMMIES,
            "CDK_HOME": str(self.folder / "cdk-home"),
            "CDK_S3_FORCE_PATH_STYLE": "true",
            "CDK_DISABLE_CLI_TELEMETRY": "true",
            "CDK_DISABLE_VERSION_CHECK": "1",
            "CDK_NOTICES": "false",
            "NO_PROXY": "localhost,127.0.0.1",
            "no_proxy": "localhost,127.0.0.1",
        }

    def environment(self) -> dict[str, str]:
        # The CDK's own check of a template takes half of a synthesis. tests/template has it.
        quicker = {"NODE_COMPILE_CACHE": str(self.tools / "compiled"), "CDK_VALIDATION": "false"}
        return os.environ | self.variables() | quicker | {"PATH": f"{self.tools}/path:{os.environ['PATH']}"}

    def run(self, *command: str | Path, seconds: float = 180) -> str:
        """Run a program against the sandbox, and return what it printed."""
        log = self.folder / f"run-{uuid.uuid4().hex}.log"
        process = self.processes.start(command, log, self.environment(), self.folder)
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            process.kill()
        if process.wait():
            raise SandboxError(f"{Path(command[0]).name} failed:\n{log.read_text()[-3000:]}")
        return log.read_text()

    def cdk(self, *arguments: str, **context: str) -> str:
        settings = [part for name, value in context.items() for part in ("-c", f"{name}={value}")]
        return self.run(self.tools / "path/cdk", *arguments, *settings, "--no-notices", "--no-color")

    def add_group(self, name: str, count: int = 0, **options: Any) -> AutoScalingGroup:
        """The options are fields of AutoScalingGroup, such as `zones` and `size`."""
        group = self.fleet.groups.setdefault(name, AutoScalingGroup(name, **options))
        for _ in range(count):
            self.fleet.add(name)
        return group

    def clear(self, namespace: str) -> None:
        """Remove all instances and nodes, and the namespace's workloads, so that the next run starts afresh."""
        kube, fleet = self.kube, self.fleet
        self.balancers.clear()
        with fleet.lock:
            instances = list(fleet.instances.values())
            fleet.instances, fleet.actions, fleet.activities = {}, [], []
            self.refreshes.all.clear()
            self.updates.all.clear()
            for group in fleet.groups.values():
                group.desired, group.versions, group.suspended = 0, [], set()
        for kind in ("Deployment", "StatefulSet", "DaemonSet", "PodDisruptionBudget", "Service"):
            kube.delete(kind, namespace)

        def empty() -> bool:
            kube.delete("ReplicaSet", namespace)
            kube.call("DELETE", url("Pod", namespace), gracePeriodSeconds=0)
            for pod in (left := kube.items("Pod", namespace)):
                if pod["metadata"].get("finalizers"):
                    kube.patch("Pod", namespace, pod["metadata"]["name"], {"metadata": {"finalizers": []}})
            return not left

        until(empty, "the pods to go")
        for instance in instances:
            self.kubelets.power_off(instance.node, keep_node=True)
        kube.delete("Node", None)

    def deploy(self, **context: str) -> Deployed:
        self.cdk("deploy", "--app", APP, "--require-approval=never", **{"cluster_name": CLUSTER} | context)
        return self.deployed(STACK)

    def deployed(self, stack: str) -> Deployed:
        outputs = self.client("cloudformation").describe_stacks(StackName=stack)["Stacks"][0]["Outputs"]
        return Deployed(self.functions, outputs[0]["OutputValue"])


@contextmanager
def running(say: Callable[[str], None] = lambda _: None, speed: float = 1) -> Iterator[Sandbox]:
    with ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            cleanup.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        yield Sandbox(cleanup, say, speed)
