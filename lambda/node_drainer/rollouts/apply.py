"""Bringing a decision's effects about. What came of each is noted in the snapshot, for the next decision to see."""

from collections.abc import Callable, Sequence

from ..kube.cluster import ClusterError
from ..model.refresh import CANCELLABLE, PROCESS
from ..outside.clients import FAILURES
from .calls import Calls
from .decide.decision import Effect, Evict, Publish, Replace, SetMarks, Steer, Wake
from .snapshot import Group, Snapshot, Unknown


def apply(calls: Calls, snapshot: Snapshot, effects: Sequence[Effect], renew: Callable[[], None]) -> None:
    """`renew` keeps the lease, and raises if it is lost. No effect's failure stops the others."""

    def attempt(effect: Effect) -> None:
        renew()
        try:
            snapshot.tried[effect] = _bring_about(calls, snapshot, effect)
        except FAILURES as error:
            snapshot.tried[effect] = str(error) or repr(error)

    # A refresh is suspended first, since AWS may give up more instances at any moment. People are told last.
    for kind in (Steer, SetMarks, Replace, Wake):
        calls.in_parallel(attempt, [each for each in effects if isinstance(each, kind)])
    for effect in effects:
        if isinstance(effect, Evict | Publish):
            attempt(effect)


def _bring_about(calls: Calls, snapshot: Snapshot, effect: Effect) -> str:
    """Why it did not work, or nothing."""
    match effect:
        case SetMarks():
            assert not isinstance(snapshot.nodes, Unknown)
            if node := calls.set_marks(effect.node, effect.marks):
                snapshot.nodes[effect.instance_id] = node
            else:
                snapshot.nodes.pop(effect.instance_id, None)
        case Evict():
            try:
                calls.evict(effect.pod)
            except ClusterError as error:
                if error.status not in (404, 409):  # If the pod has changed since we saw it, the next pass decides.
                    raise
        case Steer():
            _steer(calls, snapshot, effect)
        case Replace():
            calls.replace(effect.instance_id)
        case Wake():
            calls.wake(effect.group, effect.instance_id)
        case Publish():
            return "" if calls.publish(effect) else "EventBridge did not take the event."
    return ""


def _steer(calls: Calls, snapshot: Snapshot, order: Steer) -> None:
    group = snapshot.groups[order.group]
    assert isinstance(group, Group)
    if order.verb != "cancel":
        calls.steer(order)
        group.suspended = group.suspended | {PROCESS} if order.verb == "suspend" else group.suspended - {PROCESS}
        return
    # The call names no refresh. Without the status of this moment, it could hit a rollback, or the next refresh.
    group.refreshes = refreshes = calls.refreshes(order.group)
    if refreshes and refreshes[0].id == order.refresh_id and refreshes[0].status in CANCELLABLE:
        calls.steer(order)
        group.refreshes = [refreshes[0]._replace(status="Cancelling"), *refreshes[1:]]
