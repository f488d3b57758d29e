"""`pause` and `unpause`, for one group or for all. Each only edits stored facts, and then asks for a pass."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..aws.coverage import managed_node_group
from ..aws.partition import TableError
from ..model.clock import span, to_text
from ..model.result import Outcome, Result, result
from ..model.wire import Json, some_of
from ..outside import announce
from ..outside.clients import Clients
from ..rollouts import steering
from ..rollouts.decide.notifications import OUT_OF_TIME
from ..rollouts.reconcile import LEASE_SECONDS, Busy, reconciler_of
from ..rollouts.store import CLUSTER
from ..rollouts.stored import Freeze, Line
from . import targets
from .events import LONGEST_PAUSE, Pause, Unpause, end_of
from .targets import Refused

_FINISH = "Nodes that have their turn finish it."
_CHANGED = "Someone else has just changed the pause of all groups. Try again."


def change_line(clients: Clients, group: str, change: Callable[[Line], None]) -> None:
    try:
        reconciler_of(clients).edit(group, change)
    except Busy:
        raise Refused(Outcome.FAILED, f"The line of {group} keeps changing. Try again.") from None
    _reconcile(clients)


def _reconcile(clients: Clients) -> None:
    """It outwaits the lease of a pass that was killed. No turn is given meanwhile."""
    with suppress(Busy, TableError):  # The change is stored, and the next pass goes by it.
        reconciler_of(clients).reconcile(clients.clock.now(), LEASE_SECONDS + 5)


def refuse_if_managed(group: Json) -> None:
    if name := managed_node_group(group):
        raise Refused(
            Outcome.FAILED,
            f"{group['AutoScalingGroupName']} belongs to managed node group {name}. EKS drains its nodes whatever we "
            "do, so they take no turns, and nothing was changed. Update it with `aws eks update-nodegroup-version`.",
        )


def pause(clients: Clients, command: Pause) -> Result:
    group, by, now = command.group, command.caller or "someone", clients.clock.now()
    until = end_of(command.until, now) if command.until else 0
    if command.until and not now < until <= now + LONGEST_PAUSE:
        raise Refused(Outcome.IGNORED, f"until: {command.until} is not within the next year. It is {to_text(now)} now.")
    if group is None:
        return _freeze(clients, Freeze(by, until))
    refuse_if_managed(targets.described(clients, group)[group])
    change_line(clients, group, partial(steering.pause, by=by, now=now, until=until))
    after = reconciler_of(clients).store.line(group)
    if after and not after.status.paused and OUT_OF_TIME in after.announced:
        message = f"The first nodes of {group} cannot be held much longer, so they go on. It is paused after them."
        return result(Outcome.NO_ACTION, message)
    return result(Outcome.STOPPED, f"{(after and after.status.paused) or f'Group {group} is paused.'} {_FINISH}")


def _freeze(clients: Clients, freeze: Freeze) -> Result:
    store = reconciler_of(clients).store
    before = store.freeze()
    if not store.freezes.put(CLUSTER, replace(freeze, revision=before.revision if before else "")):
        raise Refused(Outcome.FAILED, _CHANGED)
    _reconcile(clients)
    end = f"until {to_text(freeze.until)}" if freeze.until else "until someone runs `node-drainer unpause --all`"
    longest = span(clients.installation.max_hold)
    limit = f"A node in line still goes shortly before its max_hold, which the stack sets to {longest}."
    answer = result(Outcome.STOPPED, f"Every group is paused by {freeze.by}, {end}. {_FINISH} {limit}")
    _announce(clients, "Rollout Stopped", answer)
    return answer


def _announce(clients: Clients, kind: str, answer: Result) -> None:
    about = {"group": None, "cause": "rollout", "refresh_id": None, "image_at_fault": None}
    announce.publish(clients, kind, {**answer, **about})


def unpause(clients: Clients, command: Unpause) -> Result:
    group, by, now = command.group, command.caller or "someone", clients.clock.now()
    if group is None:
        return _thaw(clients, by)
    store = reconciler_of(clients).store
    before, freeze = store.line(group), store.freeze()
    if before is None:  # A group that is no longer ours can still be let go.
        targets.described(clients, group)
    is_frozen = freeze is not None and freeze.covers(group, now)
    if not (is_frozen or (before and (before.paused_by or before.status.trouble or before.status.alarms))):
        message = f"{group} is not paused, so nothing was changed. `node-drainer status` shows its line."
        raise Refused(Outcome.NO_ACTION, message)
    if freeze and is_frozen and not store.freezes.put(CLUSTER, replace(freeze, except_for=(*freeze.except_for, group))):
        raise Refused(Outcome.FAILED, _CHANGED)
    change_line(clients, group, partial(steering.unpause, by=by, now=now))
    after = store.line(group)
    if after and after.status.paused:
        return result(Outcome.STOPPED, f"{after.status.paused} {_FINISH}")
    others = " The other groups stay paused." if is_frozen else ""
    return result(Outcome.RESUMED, f"{group} goes on. New trouble pauses it again.{others}")


def _thaw(clients: Clients, by: str) -> Result:
    """It ends every pause by a person. Trouble is excused only group by group, by someone who has read of it."""
    store, now = reconciler_of(clients).store, clients.clock.now()
    freeze = store.freeze()
    by_people = [line.group for line in store.lines.all(lambda _: None) if line.paused_by]
    if not (by_people or (freeze and freeze.lasts(now))):
        raise Refused(Outcome.NO_ACTION, "Nobody has paused a group, so nothing was changed.")
    if freeze and not store.freezes.delete(CLUSTER, freeze):
        raise Refused(Outcome.FAILED, _CHANGED)
    for group in by_people:
        change_line(clients, group, partial(steering.end_pause, by=by, now=now))
    _reconcile(clients)
    still = sorted(line.group for line in store.lines.all(lambda _: None) if line.status.trouble or line.status.alarms)
    rest = f" These stay paused for trouble or an alarm: {some_of(still, 10)}." if still else ""
    answer = result(Outcome.RESUMED, f"{by} has ended every pause by a person.{rest}")
    _announce(clients, "Rollout Resumed", answer)
    return answer
