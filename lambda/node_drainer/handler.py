"""The function's entry point: parse the event, and hand it to the module that deals with it."""

import gc
import os
from collections.abc import Mapping
from functools import cache
from typing import Any

# Imports make objects that last, and searching them for garbage would take a tenth of a cold start.
gc.disable()

from .aws.clients import Aws
from .aws.telemetry import log
from .commands import arrivals, events
from .model import timing
from .model.clock import Clock
from .model.result import Outcome, result
from .runtime import Runtime
from .settings import Installation

gc.freeze()
gc.enable()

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
            return arrivals.lifecycle(runtime, event, stop_at)
        case events.Spot():
            return arrivals.spot_notice(runtime, event, stop_at)
        case events.RefreshStarted():
            return arrivals.refresh_started(runtime, event.detail.group)
        case events.Resume():
            return arrivals.resume(runtime, event, stop_at)
    # The rest is loaded only when it is needed, to keep a drain's cold start short.
    from .commands.dispatch import dispatch

    return dispatch(runtime, runtime.periodic_tasks, event, stop_at)
