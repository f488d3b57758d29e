"""The function's entry point: parse the event, and hand it to the module that deals with it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from . import events
from .action import start
from .action.lease import hook_of
from .aws.clients import Aws
from .aws.table import TableError
from .clients import FAILURES
from .clock import Clock
from .commands import preview
from .model import timing
from .model.record import Cause
from .model.result import Outcome, Result, result
from .runtime import Runtime
from .settings import Installation
from .telemetry import log

Answer = Mapping[str, object]


@cache
def _runtime() -> Runtime:
    return Runtime(Installation.from_environment(os.environ), Aws(), Clock())


def handler(event: Any, context: Any) -> Answer:
    return handle(event, context, _runtime())


def handle(raw: Any, context: Any, runtime: Runtime) -> Answer:
    event = events.parse(raw)
    subject = getattr(getattr(event, "detail", event), "instance_id", None)
    log.append_keys(request_id=context.aws_request_id, instance_id=subject)
    runtime.function_name = context.function_name
    stop_at = runtime.clock.now() + context.get_remaining_time_in_millis() / 1000 - timing.RESERVE
    match event:
        case events.Foreign():
            return result(Outcome.IGNORED, event.why)
        case events.Lifecycle():
            return _lifecycle(runtime, event, stop_at)
        case events.Spot():
            answer = start.on_spot_notice(runtime, event.detail.instance_id, event.time.timestamp(), stop_at)
            return answer or preview.no_action(runtime, event.detail.instance_id, "The notice's two minutes are over")
        case events.Refresh():
            return _refresh_started(runtime, event.detail.group)
        case events.Resume():
            return _resume(runtime, event, stop_at)
    # The rest is loaded only when it is needed, to keep a drain's cold start short.
    from .commands.dispatch import dispatch

    return dispatch(runtime, runtime.chores, event, stop_at)


def _has_hook(runtime: Runtime, cause: Cause, group: str) -> bool:
    return (cause != "launch" or runtime.installation.launch_gate) and runtime.groups.may_cover(group)


def _lifecycle(runtime: Runtime, event: events.Lifecycle, stop_at: float) -> Result:
    detail = event.detail
    cause: Cause = "launch" if isinstance(event, events.Launch) else "termination"
    hook = hook_of(runtime, cause, detail.group, detail.instance_id, detail.token)
    if detail.hook not in (hook.name, hook.former_name) or not _has_hook(runtime, cause, detail.group):
        message = f"Not our action. We answer hook {runtime.installation.hook} on {runtime.groups}."
        return result(Outcome.IGNORED, message, detail.instance_id)
    answer = start.on_hook(runtime, cause, hook, event.time.timestamp() if event.time else None, stop_at)
    if answer:
        return answer
    if cause == "launch":
        return result(Outcome.NO_ACTION, "Our launch hook holds no such action.", detail.instance_id)
    return preview.no_action(runtime, detail.instance_id, "Our hook holds no such action")


def _resume(runtime: Runtime, event: events.Resume, stop_at: float) -> Result:
    cause: Cause = "launch" if event.launch else "termination"
    if not (_has_hook(runtime, cause, event.group) or _is_under_way(runtime, event)):
        return result(Outcome.IGNORED, "We have no such hook on this group.", event.instance_id)
    answer = start.resume(runtime, cause, event.group, event.instance_id, stop_at)
    return answer or result(Outcome.NO_ACTION, "There is nothing to resume.", event.instance_id)


def _is_under_way(runtime: Runtime, event: events.Resume) -> bool:
    """A drain goes on when its group stops being ours, for as long as our hook holds the instance."""
    with suppress(TableError):
        record = runtime.table.get(event.instance_id)
        return record is not None and record.group == event.group and not event.launch
    return False


def _refresh_started(runtime: Runtime, group: str) -> Result:
    try:
        if runtime.groups.covers(group) and runtime.rollouts.notice(group):
            return result(Outcome.IN_PROGRESS, f"The rollout of {group} is guarded.")
    except FAILURES as error:
        return result(Outcome.IN_PROGRESS, f"The next sweep will try again: {error}")
    return result(Outcome.IGNORED, f"{group} has no refresh that we guard.")
