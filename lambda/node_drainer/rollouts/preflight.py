"""What a person should know about a group before a refresh of it starts."""

from collections.abc import Iterator
from itertools import islice
from typing import TypedDict

from ..aws import refreshes
from ..aws.coverage import tags_of
from ..clients import Clients
from ..clock import span
from ..model.wire import Json
from ..model.workload import title
from . import down
from .rollout import Rollouts

RECORDS_SEARCHED = 500
ROLLOUTS_SEARCHED = 20
# About as long as a node takes to join and fill with pods.
WARM_UP_SECONDS = 300
NEEDED_PROCESSES = ("Launch", "Terminate", "InstanceRefresh")


class Preflight(TypedDict):
    group: str
    # Where it is known: the name and version of the launch template, and its image.
    template: str | None
    image: str | None
    nodes: int
    matching: int
    # What `roll` should send. None if the group has a warm-up of its own.
    warm_up: int | None
    warnings: list[str]
    blockers: list[str]


def preflight(clients: Clients, group: Json) -> Preflight:
    target = refreshes.template_of(clients.aws, group)
    serving = [each for each in group.get("Instances", ()) if each["LifecycleState"] == "InService"]
    ours = min(WARM_UP_SECONDS, clients.installation.launch_timeout // 2)
    own = group.get("DefaultInstanceWarmup", -1)
    # A refresh falls back on the grace period. That was chosen for health checks, and is often only seconds.
    grace = group.get("HealthCheckGracePeriod", 0)
    in_force = own if own >= 0 else max(grace, ours)
    return {
        "group": group["AutoScalingGroupName"],
        "template": f"{target.name} version {target.version}" if target else None,
        "image": target.image if target and target.image else None,
        "nodes": len(serving),
        "matching": sum(map(target.is_run_by, serving)) if target else 0,
        "warm_up": None if own >= 0 or grace >= ours else ours,
        "warnings": list(_warnings(clients, group, in_force)),
        "blockers": [*_obstacles(group), *_left_down(clients)],
    }


def _warnings(clients: Clients, group: Json, warm_up: int) -> Iterator[str]:
    if not clients.installation.launch_gate:
        yield "launch_gate is off, so old nodes can go before the guard sees that new ones never join."
    if not clients.installation.recovery_timeout:
        yield "recovery_timeout is 0s, so a workload that does not come back will not stop the rollout."
    if warm_up < min(WARM_UP_SECONDS, clients.installation.recovery_timeout):
        yield (
            f"The warm-up is only {span(warm_up)}. If the refresh does not wait for "
            "drains, it can take many nodes before a workload counts as down. --soak or a longer warm-up prevents that."
        )
    if node_group := tags_of(group).get("eks:nodegroup-name"):
        yield (
            f"{group['AutoScalingGroupName']} belongs to managed node group {node_group}. A refresh does not change "
            "its image or version: use EKS's own update, `aws eks update-nodegroup-version`."
        )


def _obstacles(group: Json) -> Iterator[str]:
    fails = "A refresh would wait an hour for that, and then fail."
    instances = group.get("Instances", ())
    if protected := [each["InstanceId"] for each in instances if each.get("ProtectedFromScaleIn")]:
        remedy = "See `aws autoscaling set-instance-protection`."
        yield f"Protected from scale-in: {', '.join(protected[:10])}. {fails} {remedy}"
    if standby := [each["InstanceId"] for each in instances if each["LifecycleState"].endswith("Standby")]:
        yield f"In standby: {', '.join(standby[:10])}. {fails} See `aws autoscaling exit-standby`."
    for process in (each["ProcessName"] for each in group.get("SuspendedProcesses", ())):
        if process in NEEDED_PROCESSES:
            name = group["AutoScalingGroupName"]
            yield f"{name} has suspended {process}, which a refresh needs. See `aws autoscaling resume-processes`."


def _left_down(clients: Clients) -> Iterator[str]:
    rollouts = Rollouts(clients.table)
    records = [each for each in islice(clients.table.history(), RECORDS_SEARCHED) if each.recovered is False]
    earlier = [*rollouts.open.all(lambda _: None), *islice(rollouts.done.all(lambda _: None), ROLLOUTS_SEARCHED)]
    left = [workload for record in records for workload in record.workloads]
    left += [workload for rollout in earlier for workload in rollout.workloads]
    troubles = {title(workload): workload["message"] for workload in down.still(clients.cluster, left)}
    if clients.installation.recovery_timeout:  # Only then may we read controllers.
        followed = (each for record in records for each in record.followed or ())
        troubles = dict.fromkeys(down.without_pods(clients.cluster, followed), "It lacks pods.") | troubles
    for name, trouble in troubles.items():
        yield f"An earlier drain left {name} down, and it has not come back. {trouble}"
