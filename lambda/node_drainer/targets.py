"""Which instance a person's command is about. It must be one of ours."""

from contextlib import suppress

from . import groups
from . import node as nodes
from .events import Targeted
from .groups import Instance
from .node import Node
from .record import TableError
from .results import Outcome
from .runtime import Runtime


class Refused(Exception):
    """An answer, and not an error: a typing mistake should not set off the alarm on function errors."""

    def __init__(self, outcome: Outcome, message: str) -> None:
        super().__init__(message)
        self.outcome = outcome


def instance(runtime: Runtime, command: Targeted) -> Instance:
    instance_id = command.instance_id or _instance_of(runtime, command.node or "")
    found = groups.instance(runtime.aws, instance_id) if instance_id else None
    ours = runtime.installation.auto_scaling_groups
    if found is None or found.group not in ours:
        raise Refused(Outcome.IGNORED, f"{command.node or instance_id} is in none of our groups: {', '.join(ours)}.")
    return found


def _instance_of(runtime: Runtime, name: str) -> str:
    # The records come first, so that `complete` works by name while the cluster is down.
    with suppress(TableError):
        if len(known := {record.instance_id for record in runtime.table.open() if record.node == name}) == 1:
            return known.pop()
    if node := nodes.get(runtime.cluster, name):
        return node.instance_id if node.instance_id.startswith("i-") else ""
    message = f"Cluster {runtime.cluster.name} has no node {name}. Give a node's name or its instance id."
    raise Refused(Outcome.NODE_NOT_FOUND, message)


def node(runtime: Runtime, command: Targeted, of: Instance) -> Node:
    names = [command.node or groups.machine(runtime.aws, of.id).dns_name]
    if found := nodes.find(runtime.cluster, of.id, names):
        return found
    raise Refused(Outcome.NODE_NOT_FOUND, f"No node has the id of instance {of.id}. It may not have joined yet.")


def members(runtime: Runtime, group: str | None) -> list[Instance]:
    ours = runtime.installation.auto_scaling_groups
    if group and group not in ours:
        raise Refused(Outcome.IGNORED, f"{group} is none of our groups: {', '.join(ours)}.")
    found = groups.members(runtime.aws, [group] if group else ours)
    if missing := [name for name in ([group] if group else ours) if name not in found]:
        raise Refused(Outcome.FAILED, f"There is no group {missing[0]}. Correct auto_scaling_groups and deploy again.")
    return [each for instances in found.values() for each in instances]
