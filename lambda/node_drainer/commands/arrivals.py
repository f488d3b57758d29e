"""What AWS and the sweep send: is it ours, and what to answer if there is no such action."""

from contextlib import suppress

from ..action import start
from ..action.lease import hook_of
from ..action.run import Wiring
from ..aws.partition import TableError
from ..model.record import Cause
from ..model.result import Outcome, Result, result
from ..outside.clients import FAILURES
from ..rollouts.reconcile import PATIENCE_SECONDS, Busy, reconciler_of
from . import events
from .plan import preview


def _has_hook(wiring: Wiring, cause: Cause, group: str) -> bool:
    return (cause != "launch" or wiring.installation.launch_gate) and wiring.groups.may_cover(group)


def lifecycle(wiring: Wiring, event: events.Lifecycle, stop_at: float) -> Result:
    detail = event.detail
    cause: Cause = "launch" if isinstance(event, events.Launch) else "termination"
    hook = hook_of(wiring, cause, detail.group, detail.instance_id, detail.token)
    if detail.hook not in (hook.name, hook.former_name) or not _has_hook(wiring, cause, detail.group):
        message = f"Not our action. We answer hook {wiring.installation.hook} on {wiring.groups}."
        return result(Outcome.IGNORED, message, detail.instance_id)
    answer = start.on_hook(wiring, cause, hook, event.time.timestamp() if event.time else None, stop_at)
    if answer:
        return answer
    if cause == "launch":
        return result(Outcome.NO_ACTION, "Our launch hook holds no such action.", detail.instance_id)
    return preview.no_action(wiring, detail.instance_id, "Our hook holds no such action")


def spot_notice(wiring: Wiring, event: events.Spot, stop_at: float) -> Result:
    instance_id = event.detail.instance_id
    answer = start.on_spot_notice(wiring, instance_id, event.time.timestamp(), stop_at)
    return answer or preview.no_action(wiring, instance_id, "The notice's two minutes are over")


def resume(wiring: Wiring, event: events.Resume, stop_at: float) -> Result:
    cause: Cause = "launch" if event.launch else "termination"
    if not (_has_hook(wiring, cause, event.group) or _is_under_way(wiring, event)):
        return result(Outcome.IGNORED, "We have no such hook on this group.", event.instance_id)
    answer = start.resume(wiring, cause, event.group, event.instance_id, stop_at)
    return answer or result(Outcome.NO_ACTION, "There is nothing to resume.", event.instance_id)


def _is_under_way(wiring: Wiring, event: events.Resume) -> bool:
    """A drain goes on when its group stops being ours, for as long as our hook holds the instance."""
    with suppress(TableError):
        record = wiring.table.get(event.instance_id)
        return record is not None and record.group == event.group and not event.launch
    return False


def refresh_started(wiring: Wiring, group: str) -> Result:
    try:
        if wiring.groups.covers(group) and reconciler_of(wiring).notice(group):
            reconciler_of(wiring).reconcile(wiring.clock.now(), PATIENCE_SECONDS)
            return result(Outcome.IN_PROGRESS, f"The rollout of {group} is guarded.")
    except (Busy, *FAILURES) as error:
        return result(Outcome.IN_PROGRESS, f"The next sweep will try again: {error}")
    return result(Outcome.IGNORED, f"{group} has no refresh that we guard.")
