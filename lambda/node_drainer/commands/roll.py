"""The function's side of `node-drainer roll`. Each step edits the line's stored facts, and asks for a pass."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from ..aws import refreshes
from ..model.refresh import CANCELLABLE, ENDED
from ..model.result import Outcome, Result, result
from ..outside.clients import FAILURES, Clients
from ..rollouts import steering
from ..rollouts.preflight import preflight
from ..rollouts.reconcile import Busy, reconciler_of
from ..rollouts.stored import CANCELLED, Line, RollRequest, Undo
from . import targets
from .events import Roll
from .pause import change_line, refuse_if_managed
from .targets import Refused

# A queued group's taints go this long after its terminal fell silent.
QUEUE_SECONDS = 300
# From the word that a rollout is undone until its first node is held.
UNDO_SECONDS = 60
FOLLOW_SECONDS = 2


def roll(clients: Clients, command: Roll) -> Mapping[str, object]:
    group = command.group
    if command.step == "follow":
        return _follow(clients, group)
    if command.step == "withdraw":
        change_line(clients, group, _withdraw)
    else:
        described = targets.described(clients, group)[group]
        if command.step == "cancel":
            return _cancel(clients, command)
        refuse_if_managed(described)
        if command.step == "preflight":
            return preflight(clients, described, command.skip_matching)
        (_undo if command.step == "undo" else _queue)(clients, command)
    return result(Outcome.IN_PROGRESS, "`node-drainer status` shows the rollout.")


def _is_queued(line: Line | None) -> bool:
    return line is not None and line.request is not None and not line.request.refresh_id


def _follow(clients: Clients, group: str) -> Result:
    reconciler, now = reconciler_of(clients), clients.clock.now()

    def renew(line: Line) -> None:
        line.request = line.request and replace(line.request, until=now + QUEUE_SECONDS)

    with suppress(Busy):
        if _is_queued(reconciler.store.line(group)):
            reconciler.edit(group, renew)
        run = reconciler.reconcile(clients.clock.now(), FOLLOW_SECONDS)
        if run and run.problems:
            return result(Outcome.FAILED, f"{run.problems[0]}. `node-drainer check` names the remedy.")
    return result(Outcome.IN_PROGRESS, "`node-drainer status` shows the rollout.")


def _withdraw(line: Line) -> None:
    line.request = line.request and replace(line.request, until=0)
    line.undo = line.undo and replace(line.undo, until=0)


def _queue(clients: Clients, command: Roll) -> None:
    """Guard the group's refresh that is under way, or else its next one."""
    recent, now = refreshes.recent(clients.aws, command.group), clients.clock.now()
    latest = recent[0]["InstanceRefreshId"] if recent else ""
    request = RollRequest(now, command.by, now + QUEUE_SECONDS, latest, "", command.skip_matching, command.batch or "")

    def change(line: Line) -> None:
        # Whoever attaches to a refresh did not ask for it.
        if not recent or recent[0]["Status"] in ENDED:
            line.request, line.next_groups = request, ()
        line.next_groups = command.next_groups or line.next_groups
        line.status = replace(line.status, is_active=True)

    change_line(clients, command.group, change)


def _undo(clients: Clients, command: Roll) -> None:
    """The caller is about to replace the nodes of these builds. They take turns, and need not wait for the pause."""
    now, by = clients.clock.now(), command.by or "someone"

    def change(line: Line) -> None:
        steering.note(line, by, "undid it", now)
        line.undo = Undo(
            by, now + UNDO_SECONDS, command.good, tuple(each for each in command.bad if each != command.good)
        )

    change_line(clients, command.group, change)


def _cancel(clients: Clients, command: Roll) -> Result:
    group, now = command.group, clients.clock.now()
    refresh = refreshes.active(clients.aws, group)
    if refresh and refresh["Status"] not in CANCELLABLE:
        return result(Outcome.NO_ACTION, f"The refresh of {group} is rolling back, so it was left alone.")
    if refresh is None:
        if not _is_queued(reconciler_of(clients).store.line(group)):
            return result(Outcome.NO_ACTION, f"No refresh of {group} is under way.")
        change_line(clients, group, _withdraw)
        return result(Outcome.STOPPED, f"{group} was queued, and will not be rolled.")
    refreshes.cancel(clients.aws, group)
    with suppress(Refused, *FAILURES):  # The sweep does the rest, and only the name is lost.
        change_line(clients, group, lambda line: steering.note(line, command.by or "someone", CANCELLED, now))
    return result(
        Outcome.STOPPED,
        f"The refresh of {group} was cancelled. Instances that are leaving still go, unless you `pause` it.",
    )
