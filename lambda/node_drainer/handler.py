"""The function's entry point: parse the event, and hand it to the module that deals with it."""

import os
from functools import cache
from typing import Any

from . import check, events, sweep, triggers
from .aws import Aws
from .clock import Clock
from .cluster import Json
from .report import log
from .results import Outcome, result
from .runtime import Runtime
from .settings import Installation

# Left over for one slow pass and for saving the record, before Lambda would kill the invocation.
RESERVE_SECONDS = 60


@cache
def _runtime() -> Runtime:
    return Runtime(Installation.from_environment(os.environ), Aws(), Clock())


def handler(event: Any, context: Any) -> Json:
    return handle(event, context, _runtime())


def handle(raw: Any, context: Any, runtime: Runtime) -> Json:
    event = events.parse(raw)
    subject = getattr(getattr(event, "detail", event), "instance_id", None)
    log.append_keys(request_id=context.aws_request_id, instance_id=subject)
    stop_at = runtime.clock.now() + context.get_remaining_time_in_millis() / 1000 - RESERVE_SECONDS
    match event:
        case events.Foreign():
            return result(Outcome.IGNORED, event.why)
        case events.Lifecycle():
            return triggers.lifecycle(runtime, event, stop_at)
        case events.Spot():
            return triggers.spot(runtime, event, stop_at)
        case events.Resume():
            return triggers.resume(runtime, event.instance_id, event.group, stop_at)
        case events.Sweep():
            return sweep.sweep(runtime, context.function_name)
        case events.Check():
            checks = check.access(runtime) if event.access_only else check.everything(runtime)
            return {"ok": all(each["ok"] for each in checks), "checks": checks}
