"""`node-drainer demo` rolls a small cluster twice, and `node-drainer sandbox` keeps a larger one running."""

import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.table import Table

from .. import tools
from ..aws.eks import CLUSTER
from ..cluster import workloads
from ..cluster.kube import Follower, Json
from ..cluster.kubelet import CRASHES_ON_IMAGE
from ..sandbox import Sandbox, running
from . import production
from .observer import Observer
from .rollout import rolling_update

GROUP = "workers"
NAMESPACE = "default"
# Long enough to see a drain wait for its replacement.
JOIN_SECONDS = 3
READY_SECONDS = 1
# These two are minutes by default.
WARM_UP_SECONDS = 20
RECOVERY_TIMEOUT = "10s"
BAD_IMAGE = "v2-broken"
# The fewest ready replicas that each budget allows.
FLOORS = {"web": 5, "db": 2}
REAL_CREDENTIALS = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")


def populate(box: Sandbox) -> None:
    group = box.add_group(GROUP, 3, joins_after=JOIN_SECONDS, ready_after=READY_SECONDS)
    group.tags[f"kubernetes.io/cluster/{CLUSTER}"] = "owned"
    group.inert["DefaultInstanceWarmup"] = WARM_UP_SECONDS
    for manifest in (
        workloads.workload(
            "Deployment", NAMESPACE, "web", 6, start=1, stop=1, annotations={CRASHES_ON_IMAGE: BAD_IMAGE}
        ),
        workloads.budget(NAMESPACE, "web", maxUnavailable=1),
        workloads.workload("StatefulSet", NAMESPACE, "db", 3, start=1, stop=1),
        workloads.budget(NAMESPACE, "db", minAvailable=2),
        workloads.workload("DaemonSet", NAMESPACE, "log-agent", tolerations=[{"operator": "Exists"}]),
    ):
        box.kube.create(manifest)


def serve() -> None:
    """`node-drainer sandbox`. The environment goes to standard output, as lines for a shell."""

    def say(text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    with running(say) as box:
        aws = tools.fetch_aws(say)
        say("Starting the cluster's workloads")
        production.populate(box)
        say("Deploying with the cdk CLI")
        box.deploy()
        lines = [f"unset {' '.join(REAL_CREDENTIALS)}"]
        lines += [f"export {name}={shlex.quote(value)}" for name, value in box.variables().items()]
        lines += [f'export PATH={shlex.quote(f"{box.tools}/path:{aws}:{Path(sys.executable).parent}")}:"$PATH"']
        print("\n".join(lines), flush=True)
        say(f"Ready: cluster sandbox, groups {production.WORKERS} and {production.SYSTEM}.")
        say("Paste the lines above into another shell. Ctrl-C ends the sandbox.")
        while True:
            box.timers.check()
            time.sleep(1)


def demo(output: Console | None = None) -> bool:
    """Returns whether every promise held."""
    began, console = time.monotonic(), output or Console(highlight=False)

    def say(text: str) -> None:
        console.print(f"[dim]{time.monotonic() - began:5.1f}s[/]", text)

    with running(say) as box:
        populate(box)
        say(f"cdk deploy -c cluster_name=sandbox -c recovery_timeout={RECOVERY_TIMEOUT}")
        box.deploy(recovery_timeout=RECOVERY_TIMEOUT)
        workloads.wait_until_ready(box.kube, NAMESPACE, 12)
        say("Rolling three nodes that run web (6 replicas), db (3) and a DaemonSet")
        observer = Observer(box, FLOORS, drain_timeout=3600)
        evicted: dict[str, dict[str, str]] = {}
        states: dict[str, str] = {}

        def pod_changed(pod: Json, deleted: bool) -> None:
            uid, name = pod["metadata"]["uid"], pod["metadata"]["name"]
            if any(
                each["reason"] == "EvictionByEvictionAPI"
                for each in pod["status"].get("conditions", ())
                if "reason" in each
            ):
                on_node = evicted.setdefault(pod["spec"]["nodeName"], {})
                if uid not in on_node:
                    on_node[uid] = name
                    say(f"  evicted {name}")

        def show_states() -> None:
            for action in box.fleet.actions:
                node, state = action.instance.node, "is draining" if action.ended is None else "was let go"
                if states.get(node) != state:
                    states[node] = state
                    say(f"[bold]{node}[/] {state}")

        follower = Follower(box.kube, "Pod", pod_changed)
        old = rolling_update(box, GROUP, watch=show_states)
        workloads.wait_until_ready(box.kube, NAMESPACE, 12)
        follower.close()
        observer.close()

        table = Table("Node", "Drained in", "Evicted", "Killed", "Hook")
        for action in box.fleet.actions:
            instance, seconds = action.instance, (action.ended or 0) - action.started
            counts = len(evicted.get(instance.node, ())), len(instance.killed)
            table.add_row(instance.node, f"{seconds:.1f} s", *map(str, counts), action.result)
        console.print(table)
        for app, floor in FLOORS.items():
            console.print(f"Fewest ready replicas of {app}: {observer.fewest[app]} (its budget needs {floor})")
        # The observer excuses pods that are left at a deadline, and cannot judge an instance that no hook held.
        problems = observer.violations() + [f"killed {pod}" for instance in old for pod in instance.killed]
        for problem in problems:
            console.print(problem, style="red", markup=False)
        if not problems:
            console.print("No budget was broken, and no instance went with a workload pod on it.", style="green")
        return not problems and _stop_a_bad_image(box, console, say)


def _stop_a_bad_image(box: Sandbox, console: Console, say: Callable[[str], None]) -> bool:
    good = box.fleet.members(GROUP)
    box.fleet.groups[GROUP].image = BAD_IMAGE
    say(f"Rolling to an image on which web crashes: node-drainer roll {GROUP} --yes")
    log = box.folder / "roll.log"
    command: list[str | Path] = [Path(sys.executable).with_name("node-drainer"), "roll", GROUP, "--yes"]
    code = box.processes.start(command, log, box.environment()).wait(180)
    say(f"It exited with {code}:")
    console.print(log.read_text().splitlines()[-1], style="yellow", markup=False)
    serving = sum(each.state == "InService" for each in good)
    ready = box.kube.items("Deployment", NAMESPACE)[0]["status"].get("readyReplicas", 0)
    stopped = code == 1 and box.refreshes.all[-1].status == "Cancelled" and ready >= FLOORS["web"]
    verdict = "The bad image was stopped." if stopped else "The bad image was not stopped in time."
    summary = f"{verdict} {serving} of the 3 good nodes are in service, and web has {ready} ready replicas."
    console.print(summary, style="green" if stopped else "red")
    return stopped
