"""`node-drainer demo` rolls a small cluster, and `node-drainer sandbox` keeps a larger one running."""

import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.table import Table

from .. import tools
from ..aws.eks import CLUSTER
from ..aws.rolling_update import STACK_TAG
from ..cluster import workloads
from ..cluster.kube import Follower, Json
from ..cluster.kubelet import CRASHES_ON_IMAGE
from ..processes import until
from ..sandbox import Sandbox, running
from . import production
from .observer import Observer
from .rollout import rolling_update

GROUP = "workers"
NAMESPACE = "default"
# Long enough to see a drain wait for its replacement.
JOIN_SECONDS = 3
READY_SECONDS = 1
BAD_IMAGE = "v2-broken"
# The fewest ready replicas that each budget allows.
FLOORS = {"web": 5, "db": 2}
REAL_CREDENTIALS = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")


def populate(box: Sandbox) -> None:
    group = box.add_group(GROUP, 3, joins_after=JOIN_SECONDS, ready_after=READY_SECONDS)
    group.tags[f"kubernetes.io/cluster/{CLUSTER}"] = "owned"
    group.tags[STACK_TAG] = GROUP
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
        say("cdk deploy -c cluster_name=sandbox")
        box.deploy()
        workloads.wait_until_ready(box.kube, NAMESPACE, 12)
        say("CloudFormation replaces three nodes at once. They run web (6 replicas), db (3) and a DaemonSet")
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
                node = action.instance.node
                state = "was let go" if action.ended else "has its turn" if node in observer.cordoned else "is held"
                if states.get(node) != state:
                    states[node] = state
                    say(f"[bold]{node}[/] {state}")

        follower = Follower(box.kube, "Pod", pod_changed)
        old = rolling_update(box, GROUP, "v2", watch=show_states)
        workloads.wait_until_ready(box.kube, NAMESPACE, 12)
        follower.close()
        observer.close()

        table = Table("Node", "Held for", "Evicted", "Killed", "Hook")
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
        return not problems and _heal_a_bad_image(box, console, say)


def _heal_a_bad_image(box: Sandbox, console: Console, say: Callable[[str], None]) -> bool:
    def told(count: int) -> Json:
        def stops() -> list[Json]:
            return [each["detail"] for each in box.bus.events if each["detail-type"] == "Rollout Stopped"]

        detail: Json = until(lambda: stops()[count - 1 :], "the group's message", 240)[0]
        say("Rollout Stopped:")
        console.print(detail["message"], style="yellow", markup=False)
        return detail

    observer = Observer(box, FLOORS, drain_timeout=3600)
    say("CloudFormation replaces them again, with an image on which web crashes")
    box.updates.start(GROUP, BAD_IMAGE)
    told(1)
    is_suspected = "The image may be at fault" in told(2)["message"]
    healed = box.kube.items("Deployment", NAMESPACE)[0]["status"].get("readyReplicas", 0)
    say(f"With nobody there, web has {healed} of 6 ready again. Now someone reverts the stack")
    rolling_update(box, GROUP, "v2")
    until(lambda: not box.fleet.open_actions(), "the last nodes", 180)
    workloads.wait_until_ready(box.kube, NAMESPACE, 12)
    observer.close()
    images = {each.machine.image for each in box.fleet.members(GROUP)}
    killed = [pod for each in box.fleet.instances.values() for pod in each.killed]
    is_well = is_suspected and healed == 6 and images == {"v2"} and not (killed or observer.broken_budgets())
    verdict = (
        "The cluster is healthy, on image v2, and no budget was broken." if is_well else "The cluster did not heal."
    )
    console.print(verdict, style="green" if is_well else "red")
    return is_well
