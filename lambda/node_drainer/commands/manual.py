"""The commands with which a person changes something: drain, uncordon and complete."""

from contextlib import suppress
from dataclasses import replace

from ..action import start
from ..action.finish import finish
from ..action.kinds import TERMINATION_WAITS, new_record
from ..action.lease import Lease, Lost, hook_of
from ..action.run import Wiring
from ..aws import groups
from ..aws.clients import AWS_ERRORS
from ..kube import nodes
from ..model import pages
from ..model.result import Ending, Outcome, Result, result
from ..model.wire import some_of
from ..outside.clients import Clients
from ..sweep.stale_marks import last_mark
from . import targets
from .events import Complete, Drain, Targeted
from .targets import Refused

PATIENCE_SECONDS = 20


def drain(wiring: Wiring, command: Drain, stop_at: float) -> Result:
    instance = targets.instance(wiring, command)
    if instance.state in TERMINATION_WAITS:
        raise Refused(Outcome.NO_ACTION, f"{instance.id} is {instance.state} already. `node-drainer status` shows it.")
    node = targets.node(wiring, command, instance)
    now = wiring.clock.now()
    news = replace(new_record(wiring.installation, "manual", instance.group, instance.id, now, now), node=node.name)
    if command.wait:
        return start.work(wiring, news, stop_at)
    try:
        lease = start.claim(wiring, news)
    except Lost as lost:
        return lost.answer
    if not lease.stored:
        raise Refused(Outcome.FAILED, "The table is down, so the drain could not be followed. Try again later.")
    answer = lease.hand_over()
    wiring.dispatch(instance.id, instance.group, "manual")
    return answer


def uncordon(clients: Clients, command: Targeted) -> Result:
    instance = targets.instance(clients, command)
    node = targets.node(clients, command, instance)
    # The record goes first: a drain that still had it would put the marks back.
    record = clients.table.get(instance.id)
    if instance.state in TERMINATION_WAITS or (record and record.cause != "manual"):
        raise Refused(Outcome.NO_ACTION, f"{node.name} is about to be terminated, so it stays cordoned.")
    if record:
        lease = Lease(clients, record)
        try:
            lease.seize()
            finish(lease, Ending(Outcome.UNCORDONED, "A person called the drain off."))
        except Lost:
            raise Refused(Outcome.FAILED, f"The drain of {node.name} has just changed. Try again.") from None
        node = nodes.fence(clients.cluster, targets.node(clients, command, instance))
    if not node.has_any_mark and not record:
        return result(Outcome.NO_ACTION, f"{node.name} has none of our marks.", instance.id, node.name)
    if node.has_any_mark:
        node = nodes.unmark(clients.cluster, node, record.mark if record else last_mark(clients, node))
    still = " It was cordoned before the drain, and stays so." if node.cordoned else ""
    return result(Outcome.UNCORDONED, f"Our marks are off {node.name}.{still}", instance.id, node.name)


def complete(clients: Clients, command: Complete) -> Result:
    instance = targets.instance(clients, command)
    if not hook_of(clients, "termination", instance.group, instance.id).heartbeat():
        raise Refused(Outcome.NO_ACTION, f"Our hook does not hold {instance.id}, which is {instance.state}.")
    now = clients.clock.now()
    news = replace(new_record(clients.installation, "termination", instance.group, instance.id, now, now), hooked=True)
    try:
        lease = start.claim(clients, news, insist=True)
        lease.record.released_by = caller = command.caller or "Someone"
        left = [f"{pod['namespace']}/{pod['name']}" for pod in pages.holding(lease.record.pods)]
        pods = f" These pods were still on it: {some_of(left, 5, lease.record.remaining)}." if left else ""
        answer = finish(lease, Ending(Outcome.RELEASED, f"{caller} let the instance go.{pods}"), PATIENCE_SECONDS)
    except Lost as lost:
        return lost.answer
    with suppress(*AWS_ERRORS):
        now_is = groups.instance(clients.aws, instance.id)
        is_held = now_is is not None and now_is.state in TERMINATION_WAITS
        if is_held and (others := groups.other_hooks(clients.aws, instance.group, clients.installation.hook)):
            answer["message"] = f"Our hook has let go, but hook {' or '.join(others)} still holds the instance.{pods}"
    return answer
