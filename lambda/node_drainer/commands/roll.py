"""Steering a group's rollout: pause, unpause, and the function's side of `node-drainer roll`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from ..aws import refreshes
from ..model.build import name_of
from ..model.result import Outcome, Result, result
from ..model.workload import title
from ..outside.clients import FAILURES, Clients
from ..rollouts.guard import LOCK_SECONDS, RolloutGuard
from ..rollouts.look import Busy, Look
from ..rollouts.pacing import LATENESS
from ..rollouts.preflight import preflight
from ..rollouts.rollout import QUEUED, Rollout
from . import targets
from .events import Pause, Roll, Unpause
from .targets import Refused

# A queued group's taints go this long after its terminal fell silent.
QUEUE_SECONDS = 300
# From the word that a rollout is undone until its first node is held.
UNDO_SECONDS = 60


def _change(clients: Clients, group: str, change: Callable[[Look], None], create: bool = False) -> None:
    """It outwaits the lock of a look that was killed. No turn is given meanwhile."""
    try:
        RolloutGuard(clients).look(group, change, clients.clock.now() if create else 0, patience=LOCK_SECONDS + 5)
    except Busy:
        raise Refused(Outcome.FAILED, f"The line of {group} keeps changing. Try again.") from None


def _set(look: Look, **values: object) -> None:
    vars(look.rollout).update(values)


def pause(clients: Clients, command: Pause) -> Result:
    group, rollouts = command.group, RolloutGuard(clients).rollouts
    targets.described(clients, group)
    wanted = not isinstance(command, Unpause)
    before = rollouts.open.get(group)
    if not wanted and not (before and (before.line.paused_by or before.line.trouble)):
        raise Refused(
            Outcome.NO_ACTION, f"{group} is not paused, so nothing was changed. `node-drainer status` shows its line."
        )

    def change(look: Look) -> None:
        line = look.rollout.line
        line.paused_by = (command.caller or "someone") if wanted else ""
        look.note(command.caller, "paused it" if wanted else "let it go on")
        if not wanted and line.trouble:
            known = [*map(title, look.rollout.workloads), *(line.retreating.ways if line.retreating else ())]
            line.excused = sorted({*line.excused, *known, *([LATENESS] if line.lacking else [])})
            if line.retreat:
                line.retreat.over = True
            line.trouble = ""

    try:
        _change(clients, group, change, create=wanted)
    except FAILURES:  # The change is stored even if the rest of the look fails, as while the cluster is down.
        after = rollouts.open.get(group)
        if after is None or bool(after.line.paused) != wanted:
            raise
    after = rollouts.open.get(group)
    if after and after.line.paused:
        return result(Outcome.STOPPED, f"{after.line.paused} Nodes that have their turn finish it.")
    if wanted:
        return result(
            Outcome.NO_ACTION,
            f"AWS will not hold the first nodes of {group} much longer, so they go on. It is paused after them.",
        )
    return result(Outcome.RESUMED, f"{group} goes on. New trouble pauses it again.")


def roll(clients: Clients, command: Roll) -> Mapping[str, object]:
    group = command.group
    if command.step == "follow":
        with suppress(Busy):
            RolloutGuard(clients).look(
                group, partial(_set, queued_until=clients.clock.now() + QUEUE_SECONDS), patience=2
            )
    elif command.step == "withdraw":
        _change(clients, group, partial(_set, queued_until=0))
    else:
        described = targets.described(clients, group)[group]
        if command.step == "preflight":
            return preflight(clients, described, command.skip_matching)
        if command.step == "cancel":
            return _cancel(clients, command)
        (_undo if command.step == "undo" else _queue)(clients, command)
    return result(Outcome.IN_PROGRESS, "The guard has had a look. `node-drainer status` shows the rollout.")


def _queue(clients: Clients, command: Roll) -> None:
    """Guard the group's refresh that is under way, or else its next one."""
    recent, now = refreshes.recent(clients.aws, command.group), clients.clock.now()
    new = Rollout(command.group, now, command.by, queued_until=now + QUEUE_SECONDS, batch=command.batch or "")
    new.previous_id = recent[0]["InstanceRefreshId"] if recent else ""
    new.skip_matching = command.skip_matching

    def change(look: Look) -> None:
        # Whoever attaches to a refresh did not ask for it.
        if not recent or recent[0]["Status"] in refreshes.ENDED:
            look.succeed(new)
        look.rollout.next_groups = list(command.next_groups) or look.rollout.next_groups

    _change(clients, command.group, change, create=True)


def _undo(clients: Clients, command: Roll) -> None:
    """The caller is about to replace the nodes of these builds. They take turns, and need not wait for the pause."""

    def change(look: Look) -> None:
        look.note(command.by, "undid it")
        _set(look, undone_by=command.by or "someone", queued_until=clients.clock.now() + UNDO_SECONDS)
        # The good build is about to be a new one too, and a second undo must lead to the same place.
        _set(look, good_build=command.good, failed_builds=list(command.bad))
        suspect = {*look.rollout.line.suspect, *map(name_of, command.bad)}
        look.rollout.line.suspect = sorted(suspect - {name_of(command.good) if command.good else ""})

    _change(clients, command.group, change, create=True)


def _cancel(clients: Clients, command: Roll) -> Result:
    def noted(look: Look) -> None:
        look.note(command.by, "cancelled its refresh")
        look.rollout.cancelled_by = command.by or "someone"

    group = command.group
    refresh = refreshes.active(clients.aws, group)
    if refresh and refresh["Status"] not in (*refreshes.ROLLING, "Cancelling"):
        return result(Outcome.NO_ACTION, f"The refresh of {group} is rolling back, so it was left alone.")
    if refresh is None:
        queued = RolloutGuard(clients).rollouts.open.get(group)
        if queued is None or queued.status != QUEUED:
            return result(Outcome.NO_ACTION, f"No refresh of {group} is under way.")
        _change(clients, group, partial(_set, queued_until=0))
        return result(Outcome.STOPPED, f"{group} was queued, and will not be rolled.")
    if refresh["Status"] in refreshes.ROLLING:
        refreshes.cancel(clients.aws, group)
    with suppress(Refused, *FAILURES):  # The sweep does the rest, and only the name is lost.
        _change(clients, group, noted)
    return result(
        Outcome.STOPPED,
        f"The refresh of {group} was cancelled. Instances that are leaving still go, unless you `pause` it.",
    )
