"""The commands with which a person changes something: drain, uncordon, complete, and a roll's taints."""

from contextlib import suppress
from dataclasses import replace

from . import ending, sweep, targets, triggers
from . import node as nodes
from .cluster import Json
from .events import Drain, Outgoing, Targeted
from .groups import TERMINATION_WAITS
from .lease import Lease, Lost
from .record import Record, TableError
from .results import Outcome, result
from .runtime import Runtime
from .targets import Refused

OUTGOING = {"key": "node-drainer/outgoing", "effect": "PreferNoSchedule"}


def drain(runtime: Runtime, command: Drain, function_name: str, stop_at: float) -> Json:
    instance = targets.instance(runtime, command)
    if instance.state in TERMINATION_WAITS:
        raise Refused(Outcome.NO_ACTION, f"{instance.id} is {instance.state} already. `node-drainer status` shows it.")
    node, now = targets.node(runtime, command, instance), runtime.clock.now()
    record = Record(instance.id, instance.group, "manual", now, now + runtime.installation.drain_timeout, now)
    if command.wait:
        return triggers.work(runtime, replace(record, node=node.name), stop_at)
    try:
        lease = Lease(runtime, replace(record, node=node.name))
    except Lost as lost:
        return lost.answer
    if not lease.stored:
        raise Refused(Outcome.FAILED, "The table is down, so the drain could not be followed. Try again later.")
    answer = lease.hand_over()
    sweep.dispatch(runtime, function_name, instance.id, instance.group)
    return answer


def uncordon(runtime: Runtime, command: Targeted) -> Json:
    instance = targets.instance(runtime, command)
    node = targets.node(runtime, command, instance)
    # The record goes first: a drain that still had it would put the marks back.
    while (record := runtime.table.get(instance.id)) or instance.state in TERMINATION_WAITS:
        if not record or record.cause != "manual" or instance.state in TERMINATION_WAITS:
            raise Refused(Outcome.NO_ACTION, f"{node.name} is about to be terminated, so it stays cordoned.")
        ending.close(runtime, record, Outcome.UNCORDONED, "A person called the drain off.", strict=True)
    node = nodes.get(runtime.cluster, node.name) or node
    if not (node.mark or node.has_taint(nodes.TAINT["key"])) or node.instance_id != instance.id:
        return result(Outcome.NO_ACTION, f"{node.name} has none of our marks.", instance.id, node.name)
    still = " It was cordoned before the drain, and stays so." if nodes.unmark(runtime.cluster, node).cordoned else ""
    return result(Outcome.UNCORDONED, f"Our marks are off {node.name}.{still}", instance.id, node.name)


def complete(runtime: Runtime, command: Targeted) -> Json:
    instance, now = targets.instance(runtime, command), runtime.clock.now()
    record = Record(instance.id, instance.group, "termination", now, now, now)
    if not runtime.hook(record).heartbeat():
        raise Refused(Outcome.NO_ACTION, f"Our hook does not hold {instance.id}, which is {instance.state}.")
    with suppress(TableError):
        record = runtime.table.get(instance.id) or record
    message = "A person let the instance go."
    return ending.finish(runtime, replace(record, hooked=True), Outcome.RELEASED, message, patience=20)


def outgoing(runtime: Runtime, command: Outgoing) -> Json:
    """Steer evicted pods away from nodes that are about to go too, so that each pod moves once."""
    ours, wanted = {each.id for each in targets.members(runtime, command.group)}, set(command.instance_ids)
    results = []
    for node in [each for each in nodes.scan(runtime.cluster) if each.instance_id in ours]:
        with suppress(nodes.NodeGone):
            if nodes.set_taint(runtime.cluster, node, OUTGOING, node.instance_id in wanted).has_taint(OUTGOING["key"]):
                results.append(result(Outcome.MARKED, "New pods prefer other nodes.", node.instance_id, node.name))
    return {"results": results}
