"""A pass over the lines, if a group has one or seems about to need one."""

import shlex
from contextlib import suppress

from ..aws.groups import weight_of
from ..aws.refreshes import resume_by_hand
from ..aws.telemetry import log, metrics
from ..model.wire import Json
from ..outside.clients import FAILURES, Clients
from ..rollouts.queue_state import QueueState
from ..rollouts.reconcile import PATIENCE_SECONDS, Busy, reconciler_of
from ..rollouts.stored import Line
from .periodic import SweepState


def guard_rollouts(clients: Clients, sweep: SweepState) -> None:
    reconciler = reconciler_of(clients)
    for name, group in sweep.groups.items():
        try:
            if _has_spares(group):
                with suppress(Busy):
                    reconciler.notice(name)
        except FAILURES as error:
            sweep.problems.append(f"Cannot guard the rollout of {name}: {error}")
    store, records = reconciler.store, (sweep.records or {}).values()
    lines = dict(store.lines.by_key())
    for name, line in lines.items():
        if isinstance(line, Line) and line.suspended_for and name not in sweep.groups and "resumed" not in line.seen:
            remedy = f"Run `{shlex.join(['node-drainer', 'unpause', name])}`, and `{resume_by_hand(name)}`."
            sweep.problems.append(f"Group {name} is no longer ours, and we have suspended its refresh. {remedy}")
    if any(each.notes(QueueState) for each in records) or lines or any(store.reports.by_key()):
        with suppress(Busy):
            # Only its own pass tells the sweep what fails.
            run = reconciler.reconcile(float("inf"), PATIENCE_SECONDS)
            sweep.problems += run.problems if run else []
            lines = dict(run.lines) if run else lines
    # Each sweep says so again, so that the alarm lasts as long as the pause.
    for line in (each for each in lines.values() if isinstance(each, Line) and each.status.pages):
        log.warning("Paused", group=line.group, detail=line.status.paused or line.status.trouble)
        metrics(clients.installation.name, RolloutStopped=1)


def _has_spares(group: Json) -> bool:
    """A refresh that launches first has spare instances. One that terminates first is noticed by its drains."""
    staying = (each for each in group.get("Instances", ()) if not each["LifecycleState"].startswith("Terminating"))
    return sum(map(weight_of, staying)) > int(group["DesiredCapacity"])
