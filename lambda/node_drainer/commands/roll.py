"""The function's side of `node-drainer roll`. The command line starts the refresh, and the guard does the rest."""

from collections.abc import Mapping
from contextlib import suppress

from ..aws import refreshes
from ..clients import FAILURES, Clients
from ..events import Roll
from ..model.result import Outcome, result
from ..rollouts.guard import RolloutGuard
from ..rollouts.preflight import preflight
from . import targets


def roll(clients: Clients, command: Roll) -> Mapping[str, object]:
    guard, group = RolloutGuard(clients), command.group
    if command.step == "follow":
        guard.renew(group)
    elif command.step == "withdraw":
        guard.tend(group, queued_until=0)
    else:
        described = targets.described(clients, group)[group]
        if command.step == "preflight":
            return preflight(clients, described)
        if command.step == "cancel":
            return _cancel(clients, guard, command)
        guard.queue(group, command.by, command.skip_matching, command.next_groups)
    return result(Outcome.IN_PROGRESS, "The guard has had a look. `node-drainer status` shows the rollout.")


def _cancel(clients: Clients, guard: RolloutGuard, command: Roll) -> Mapping[str, object]:
    group = command.group
    refresh = refreshes.active(clients.aws, group)
    if refresh and refresh["Status"] not in (*refreshes.ROLLING, "Cancelling"):
        return result(Outcome.NO_ACTION, f"The refresh of {group} is rolling back, so it was left alone.")
    if refresh is None:
        queued = guard.tend(group, queued_until=0)
        if queued and not queued.refresh_id:
            return result(Outcome.STOPPED, f"{group} was queued, and will not be rolled.")
        return result(Outcome.NO_ACTION, f"No refresh of {group} is under way.")
    if refresh["Status"] in refreshes.ROLLING:
        refreshes.cancel(clients.aws, group)
    with suppress(*FAILURES):  # The sweep does the rest, and only the name is lost.
        guard.tend(group, cancelled_by=command.by or "someone")
    return result(Outcome.STOPPED, f"The refresh of {group} was cancelled. Instances that are leaving still go.")
