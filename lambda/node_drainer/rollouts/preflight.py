"""What a person should know about a group before a refresh of it starts."""

from collections.abc import Iterator
from itertools import islice
from typing import TypedDict

from .. import group_settings
from ..aws import ec2, groups
from ..aws.coverage import tags_of
from ..health.back import WorkloadStatus, judge
from ..kube import workloads
from ..kube.reader import Reader
from ..model.wire import Json
from ..model.workload import Moved, followed_title, was_down
from ..outside.clients import Clients
from ..settings import Settings
from .store import Store

RECORDS_SEARCHED = 500
NEEDED_PROCESSES = {"Launch", "Terminate", "InstanceRefresh"}


class Preflight(TypedDict):
    group: str
    # Where it is known: the name and version of the launch template, and its image.
    template: str | None
    image: str | None
    nodes: int
    max_draining: str
    matching: int | None
    warnings: list[str]
    blockers: list[str]


def preflight(clients: Clients, group: Json, skip_matching: bool) -> Preflight:
    target = ec2.template_of(clients.aws, group)
    settings = group_settings.for_group(clients.installation, tags_of(group))
    serving = [each for each in group.get("Instances", ()) if each["LifecycleState"] == "InService"]
    unclear = f"{group['AutoScalingGroupName']} {target.unclear}" if target and target.unclear else ""
    no_skipping = f"{unclear}, so --skip-matching cannot tell which nodes to keep. Leave it out."
    return {
        "group": group["AutoScalingGroupName"],
        "template": f"{target.name} version {target.version}" if target else None,
        "image": target.image if target and target.image and target.unclear != ec2.OWN_TEMPLATES else None,
        "nodes": len(serving),
        "max_draining": settings.max_draining,
        "matching": sum(map(target.is_run_by, serving)) if target and not unclear else None,
        "warnings": list(_warnings(settings)),
        "blockers": [
            *([no_skipping] if unclear and skip_matching else []),
            *_obstacles(group),
            *_frozen(clients, group["AutoScalingGroupName"]),
            *_left_down(clients),
        ],
    }


def _warnings(settings: Settings) -> Iterator[str]:
    if not settings.recovery_timeout:
        yield "recovery_timeout is 0s, so a workload that does not come back will not stop the rollout."


def _obstacles(group: Json) -> Iterator[str]:
    fails = "A refresh would wait an hour for that, and then fail."
    instances = group.get("Instances", ())
    if protected := [each["InstanceId"] for each in instances if each.get("ProtectedFromScaleIn")]:
        remedy = "See `aws autoscaling set-instance-protection`."
        yield f"Protected from scale-in: {', '.join(protected[:10])}. {fails} {remedy}"
    if standby := [each["InstanceId"] for each in instances if each["LifecycleState"].endswith("Standby")]:
        yield f"In standby: {', '.join(standby[:10])}. {fails} See `aws autoscaling exit-standby`."
    for process in sorted(groups.suspended(group) & NEEDED_PROCESSES):
        name = group["AutoScalingGroupName"]
        yield f"{name} has suspended {process}, which a refresh needs. See `aws autoscaling resume-processes`."


def _frozen(clients: Clients, group: str) -> Iterator[str]:
    freeze = Store(clients.table).freeze()
    if freeze and freeze.covers(group, clients.clock.now()):
        yield f"Every group is paused by {freeze.by}. `node-drainer unpause {group}` lets this one go on."


def _left_down(clients: Clients) -> Iterator[str]:
    records = [each for each in islice(clients.table.history(), RECORDS_SEARCHED) if each.recovered is False]
    followed = [each for record in records for each in record.notes(Moved).followed or () if not each.get("back")]
    watches = (watch for line in Store(clients.table).lines.all(lambda _: None) for watch in line.watches)
    followed += [watch.followed for watch in watches if was_down(watch.followed)]
    read = workloads.evidence(clients.cluster, Reader(clients.cluster, clients.clock), followed)
    judged = [judge(*each, clients.clock.now(), clients.installation.recovery_timeout) for each in read]
    down = {
        followed_title(each.followed): each.workload
        for each in judged
        if each.status is WorkloadStatus.DOWN or each.stuck
    }
    for name, workload in down.items():
        yield f"An earlier drain left {name} down, and it has not come back. {workload['message'] if workload else ''}"
