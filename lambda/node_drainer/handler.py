"""The function's entry point: parse the event, and hand it to the module that deals with it."""

import os
from functools import cache
from typing import Any

from . import check, events, manual, plan, sweep, triggers
from .aws import Aws
from .clock import Clock
from .cluster import Json
from .report import log
from .results import Outcome, result
from .runtime import Runtime
from .settings import Installation
from .targets import Refused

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
            return triggers.resume(runtime, event.instance_id, event.group, event.launch, stop_at)
        case events.Sweep():
            return sweep.sweep(runtime, context.function_name)
        case events.Check():
            checks = check.access(runtime) if event.access_only else check.everything(runtime, context.function_name)
            return {"ok": all(each["ok"] for each in checks), "checks": checks}
    try:
        match event:
            case events.Plan():
                return plan.plan(runtime, event)
            case events.Drain():
                return manual.drain(runtime, event, context.function_name, stop_at)
            case events.Uncordon():
                return manual.uncordon(runtime, event)
            case events.Complete():
                return manual.complete(runtime, event)
            case events.Outgoing():
                return manual.outgoing(runtime, event)
    except Refused as refusal:
        return result(refusal.outcome, str(refusal), subject)
    except sweep.FAILURES as error:
        return result(Outcome.FAILED, f"{error}. `node-drainer check` names the remedy.", subject)
