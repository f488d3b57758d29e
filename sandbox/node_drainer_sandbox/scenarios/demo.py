"""`node-drainer demo` rolls a small cluster, and `node-drainer sandbox` keeps a larger one running."""

import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.table import Table

from ..cluster import workloads
from ..cluster.kube import Follower, Json
from ..sandbox import Sandbox, running
from . import production
from .observer import Observer
from .rollout import rolling_update

GROUP = "workers"
NAMESPACE = "default"
# Long enough to see a drain wait for its replacement.
JOIN_SECONDS = 3
READY_SECONDS = 1
# The fewest ready replicas that each budget allows.
FLOORS = {"web": 5, "db": 2}
REAL_CREDENTIALS = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")


def populate(box: Sandbox) -> None:
    box.add_group(GROUP, 3, joins_after=JOIN_SECONDS, ready_after=READY_SECONDS)
    for manifest in (
        workloads.workload("Deployment", NAMESPACE, "web", 6, start=1, stop=1),
        workloads.budget(NAMESPACE, "web", maxUnavailable=1),
        workloads.workload("StatefulSet", NAMESPACE, "db", 3, start=1, stop=1),
        workloads.budget(NAMESPACE, "db", minAvailable=2),
        workloads.workload("DaemonSet", NAMESPACE, "log-agent", tolerations=[{"operator": "Exists"}]),
    ):
        box.kube.create(manifest)


def serve() -> bool:
    """`node-drainer sandbox`. The environment goes to standard output, as lines for a shell."""

    def say(text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    with running(say) as box:
        say("Starting the cluster's workloads")
        production.populate(box)
        say("Deploying with the cdk CLI")
        box.deploy(auto_scaling_groups=f"{production.WORKERS},{production.SYSTEM}")
        lines = [f"unset {' '.join(REAL_CREDENTIALS)}"]
        lines += [f"export {name}={shlex.quote(value)}" for name, value in box.variables().items()]
        lines += [f'export PATH={shlex.quote(f"{box.tools}/path:{Path(sys.executable).parent}")}:"$PATH"']
        print("\n".join(lines), flush=True)
        say(f"Ready: cluster sandbox, groups {production.WORKERS} and {production.SYSTEM}.")
        say("Paste the lines above into another shell. Ctrl-C ends the sandbox.")
        with suppress(KeyboardInterrupt):
            while True:
                box.timers.check()
                time.sleep(1)
    return True


def demo(output: Console | None = None) -> bool:
    """Returns whether every promise held."""
    began, console = time.monotonic(), output or Console(highlight=False)

    def say(text: str) -> None:
        console.print(f"[dim]{time.monotonic() - began:5.1f}s[/]", text)

    with running(say) as box:
        populate(box)
        say(f"cdk deploy -c cluster_name=sandbox -c auto_scaling_groups={GROUP}")
        box.deploy(auto_scaling_groups=GROUP)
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
        return not problems
