"""Which instance a person's command is about. It must be one of ours."""

from contextlib import suppress

from ..aws import ec2, groups
from ..aws.coverage import Described
from ..aws.groups import Instance
from ..aws.partition import TableError
from ..kube import nodes
from ..model.node import Node
from ..model.result import Outcome
from ..outside.clients import Clients
from ..settings import not_our_group
from .events import Targeted


class Refused(Exception):
    """An answer, and not an error: a typing mistake should not set off the alarm on function errors."""

    def __init__(self, outcome: Outcome, message: str) -> None:
        super().__init__(message)
        self.outcome = outcome


def instance(clients: Clients, command: Targeted) -> Instance:
    instance_id = command.instance_id or _instance_of(clients, command.node or "")
    found = groups.instance(clients.aws, instance_id) if instance_id else None
    if found is None or not clients.groups.covers(found.group):
        raise Refused(Outcome.IGNORED, f"{command.node or instance_id} is in none of our groups: {clients.groups}.")
    return found


def _instance_of(clients: Clients, name: str) -> str:
    # The records come first, so that `complete` works by name while the cluster is down.
    with suppress(TableError):
        if len(known := {record.instance_id for record in clients.table.open() if record.node == name}) == 1:
            return known.pop()
    if node := nodes.get(clients.cluster, name):
        return node.instance_id if node.instance_id.startswith("i-") else ""
    message = f"Cluster {clients.cluster.name} has no node {name}. Give a node's name or its instance id."
    raise Refused(Outcome.NODE_NOT_FOUND, message)


def node(clients: Clients, command: Targeted, of: Instance) -> Node:
    found = nodes.find(clients.cluster, ec2.machine(clients.aws, of.id), command.node or "")
    if found:
        return found
    raise Refused(Outcome.NODE_NOT_FOUND, f"No node has the id of instance {of.id}. It may not have joined yet.")


def described(clients: Clients, group: str | None) -> Described:
    """That group, or all of ours that exist."""
    if found := clients.groups.describe(*filter(None, [group])):
        return found
    named = clients.installation.auto_scaling_groups
    if group and group not in named:
        ours = named or tuple(clients.groups.describe())
        raise Refused(Outcome.IGNORED, not_our_group(group, ours))
    raise Refused(Outcome.FAILED, no_such_group(group or named[0]) if named else none_found(clients))


def no_such_group(name: str) -> str:
    return f"There is no group {name}. Correct auto_scaling_groups and deploy again."


def none_found(clients: Clients) -> str:
    return f"No group was found among {clients.groups}. Tag your groups, or change group_tags or skip_groups."
