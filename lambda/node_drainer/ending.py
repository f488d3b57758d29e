"""The end of an action: let the instance go, close the record, and tell the world once."""

import json

from .aws import AWS_ERRORS
from .clock import persist
from .cluster import Json
from .record import Record, TableError
from .report import log, metrics
from .results import Outcome, of_record
from .runtime import Runtime
from .verdicts import Reason

SOURCE = "node-drainer"
BLOCKED, FINISHED, REJECTED = "Drain Blocked", "Drain Finished", "Launch Rejected"
# An event may be 256 KB.
MAX_ANNOUNCED_PODS = 50


def finish(
    runtime: Runtime, record: Record, outcome: Outcome, message: str, token: str | None = None, patience: float = 0
) -> Json:
    """Raises if Auto Scaling cannot be reached. The record then stays open, for the sweep."""
    if record.hooked:
        abandon = outcome is Outcome.REJECTED or (
            outcome is Outcome.TIMED_OUT and runtime.installation.on_timeout == "abandon"
        )
        result, hook = "ABANDON" if abandon else "CONTINUE", runtime.hook(record, token)
        if persist(runtime.clock, patience, AWS_ERRORS, lambda: hook.complete(result)):
            record.lifecycle_result = result
    return close(runtime, record, outcome, message)


def close(runtime: Runtime, record: Record, outcome: Outcome, message: str, strict: bool = False) -> Json:
    now = runtime.clock.now()
    record.outcome, record.message, record.finished = outcome, message, now
    first = True
    try:
        first = runtime.table.archive(record)
        runtime.table.remove(record)
    except TableError as error:
        if strict:
            raise
        log.warning("Could not close the record; the sweep will", error=str(error))
    answer = of_record(record, outcome, message)
    if first:
        seconds = round(now - record.started, 1)
        summary = {key: value for key, value in answer.items() if key != "message"}
        log.info(f"Finished: {message}", extra=summary | {"cause": record.cause, "seconds": seconds})
        if record.cause != "launch":
            timed_out = {"TimedOut": 1} if outcome is Outcome.TIMED_OUT else {}
            metrics(runtime.installation.name, DrainSeconds=seconds, **timed_out)
            announce(runtime, FINISHED, record)
        elif outcome is Outcome.REJECTED:
            metrics(runtime.installation.name, Rejected=1)
            announce(runtime, REJECTED, record)
    return answer


def announce(runtime: Runtime, kind: str, record: Record) -> bool:
    """Publish to EventBridge, for people to route to chat. Failing to never fails the work."""
    detail = of_record(record, record.outcome, record.message) | {"pods": record.pods[:MAX_ANNOUNCED_PODS]}
    detail |= {"cluster": runtime.cluster.name, "group": record.group, "cause": record.cause}
    entry = {"Source": SOURCE, "DetailType": kind, "Detail": json.dumps(detail)}
    try:
        failure = runtime.aws["events"].put_events(Entries=[entry])["Entries"][0].get("ErrorMessage")
    except AWS_ERRORS as error:
        failure = str(error)
    if failure:
        log.warning("Could not publish to EventBridge", error=failure)
    return not failure


def conclusion(record: Record) -> tuple[Outcome, str]:
    """How a drain went that ends now, because it is done or its time is up."""
    if record.empty and not any(pod["reason"] == Reason.FORCED for pod in record.pods):
        return Outcome.DRAINED, "No pod is left to wait for."
    names = [
        f"{pod['namespace']}/{pod['name']}" for pod in record.pods if pod["state"] not in ("evicted", "gone", "left")
    ]
    more = " and more" if len(names) > 5 else ""
    held_by = f" Not drained in time: {', '.join(names[:5])}{more}." if names else ""
    return Outcome.TIMED_OUT, f"Time ran out.{held_by} {record.message}".strip()
