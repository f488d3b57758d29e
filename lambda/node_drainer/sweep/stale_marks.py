"""Taking our marks off nodes that are back in service, and reporting marks that cannot be read."""

import json
from itertools import islice

from ..aws import groups
from ..aws.telemetry import log
from ..kube import nodes
from ..model import timing
from ..model.clock import from_text
from ..model.mark import ANNOTATION, MARKED, Mark
from ..model.node import Node
from ..model.result import Outcome, result
from ..outside.clients import Clients
from .periodic import SweepState

RECORDS_SEARCHED = 100


def remove_stale_marks(clients: Clients, sweep: SweepState) -> None:
    instances = {each.id: each for group in sweep.members.values() for each in group if each.state == "InService"}
    ours = {each.id for group in sweep.members.values() for each in group}
    for node in nodes.scan(clients.cluster, labelSelector=MARKED):
        if node.instance_id in ours and _is_damaged(node):
            remedy = "What cannot be read is ignored, and `node-drainer uncordon` removes it."
            sweep.problems.append(f"The annotation {ANNOTATION} of node {node.name} is damaged. {remedy}")
        instance = instances.get(node.instance_id)
        if instance is None or instance.id in (sweep.records or ()):
            continue
        mark = last_mark(clients, node)
        if mark is None or mark["installation"] != clients.installation.name or _still_wanted(clients, node, mark):
            continue
        # Its action may have begun since the groups were read, and these be that action's marks.
        if groups.instance(clients.aws, instance.id) == instance:
            nodes.unmark(clients.cluster, node, mark)
            log.info("Back in service, so uncordoned", node=node.name)
            sweep.results.append(result(Outcome.UNCORDONED, "It is in service again.", instance.id, node.name))


def _still_wanted(clients: Clients, node: Node, mark: Mark) -> bool:
    if mark["cause"] == "spot":
        return clients.clock.now() - from_text(mark["time"]) < timing.SPOT_REPRIEVE
    # A manual drain's marks stay until a person uncordons the node, with our command or with kubectl.
    return mark["cause"] == "manual" and node.cordoned


def _is_damaged(node: Node) -> bool:
    try:
        return bool(json.loads(node.annotations.get(ANNOTATION, "null")) != node.mark)
    except ValueError:
        return True


def last_mark(clients: Clients, node: Node) -> Mark | None:
    """The node's mark or, if someone stripped only the annotation, the copy in its last drain's record."""
    if node.mark or not node.has_any_mark:
        return node.mark
    recent = islice(clients.table.history(), RECORDS_SEARCHED)
    return next((record.mark for record in recent if record.instance_id == node.instance_id and record.mark), None)
