"""The function's entry point: parse the event, and hand it to the module that deals with it."""

import os
from functools import cache
from typing import Any

from . import action, check, events, groups, preview
from . import node as nodes
from .aws import Aws
from .clock import Clock
from .cluster import Json
from .report import log
from .results import Outcome, result
from .runtime import Runtime
from .settings import Installation


@cache
def _runtime() -> Runtime:
    return Runtime(Installation.from_environment(os.environ), Aws(), Clock())


def handler(event: Any, context: Any) -> Json:
    return handle(event, context, _runtime())


def handle(raw: Any, context: Any, runtime: Runtime) -> Json:
    event, installation = events.parse(raw), runtime.installation
    if isinstance(event, events.Foreign):
        return result(Outcome.IGNORED, event.why)
    if isinstance(event, events.Command):
        checks = check.access(runtime)
        return {"ok": all(each["ok"] for each in checks), "checks": checks}
    detail = event.detail
    if detail.group not in installation.auto_scaling_groups or detail.hook != installation.name:
        return result(Outcome.IGNORED, "Not our group and hook.", detail.instance_id)
    hook = groups.Hook(runtime.aws, detail.hook, detail.group, detail.instance_id, detail.token)
    if not hook.heartbeat():
        node = nodes.find(runtime.cluster, hook.instance_id, [groups.machine(runtime.aws, hook.instance_id).dns_name])
        pods = (
            preview.first_pass(runtime, node, preview.pods_on(runtime, node), preview.read_budgets(runtime))
            if node
            else []
        )
        name = node.name if node else None
        return result(Outcome.NO_ACTION, "No action is open.", hook.instance_id, name, pods=[p.to_json() for p in pods])
    now = runtime.clock.now()
    started = event.time.timestamp() if event.time and detail.token else now
    answer = action.work(runtime, hook, started, now + context.get_remaining_time_in_millis() / 1000 - 45)
    log.info("Finished", outcome=answer["outcome"], instance_id=hook.instance_id)
    return answer
