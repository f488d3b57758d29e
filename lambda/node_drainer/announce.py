"""Telling people how an action goes: the log, Kubernetes Events, metrics for the alarms, and events for chat.

Failing to tell never fails the work.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from .aws.clients import AWS_ERRORS
from .clients import FAILURES, Clients
from .clock import span, to_text, within
from .kube.notices import Notices
from .model.node import Node
from .model.record import Record
from .model.result import Outcome, of_record
from .model.verdict import TAKING_TURNS, PodEntry, Reason, State, Verdict
from .model.wire import fitting
from .model.workload import not_back
from .telemetry import log, metrics

SOURCE = "node-drainer"
MAX_PODS = 50
# An event may be 256 KB.
POD_BYTES = 150_000
# Waits that the user has asked for, and that are no cause for alarm.
BY_REQUEST = (Reason.LET_FINISH, Reason.EVICT_LAST)
# A message quotes the cluster. Chat reads <...> as a link or a mention, and EventBridge's templates escape nothing.
_HARMLESS = str.maketrans('<>"\\', "()'/")
LISTENER_SECONDS = 15
REPEAT_SECONDS = 30
# A replacement that takes longer than this to become ready is worth a message.
QUIET_SECONDS = 60
# Between a pod's deletion and its replacement, a sound budget can look like one that never allows.
LASTING_SECONDS = 2


class Herald:
    """Speaks for one drain, during one invocation."""

    def __init__(self, clients: Clients, record: Record) -> None:
        self._clients = clients
        self._record = record
        self._notices = Notices(clients.cluster, record.started)
        self._alarmed = self._announced = float("-inf")

    def started(self, node: Node) -> None:
        cause, deadline = self._record.cause, to_text(self._record.deadline)
        log.info("Draining", node=node.name, cause=cause, deadline=deadline)
        message = f"Draining ({cause}) until {deadline} at the latest."
        self._notices.post(node, "DrainStarted", message, self._clients.clock.now())

    def pod_blocked(self, verdict: Verdict) -> None:
        log.info("Blocked", pod=str(verdict.pod), reason=verdict.reason, detail=verdict.message)
        self._notices.post(verdict.pod, "DrainBlocked", verdict.message, self._clients.clock.now(), warning=True)

    def speak_up(self, failing: bool) -> None:
        """Say so if the drain is held up. `failing` means that it cannot even get to the pods."""
        now = self._clients.clock.now()
        record = self._record
        alarming = now >= (record.began + record.due) / 2 and (failing or bool(_holding_up(record, now)))
        if alarming and now - self._alarmed >= REPEAT_SECONDS:
            self._alarmed = now
            log.warning(f"Still held up, with {span(record.deadline - now)} left", node=record.node)
            metrics(self._clients.installation.name, BlockedAtHalfTime=1)
        may_announce = not record.announced and now - self._announced >= REPEAT_SECONDS
        if may_announce and (alarming or self._is_blocked(failing, now)):
            self._announced = now
            record.announced = _publish(self._clients, "Drain Blocked", record, _why_blocked(record, now))

    def _is_blocked(self, failing: bool, now: float) -> bool:
        """A pod that is only waiting its turn under a budget is not news."""
        reasons = {pod["reason"] for pod in self._record.pods if pod["state"] == State.BLOCKED}
        patience = LASTING_SECONDS if reasons - set(TAKING_TURNS) else QUIET_SECONDS
        return bool(reasons or failing) and self._record.still_for(now) >= patience

    def finished(self, node: Node) -> None:
        record = self._record
        if record.finished and record.outcome != Outcome.NO_ACTION:
            warning = record.outcome != Outcome.DRAINED or record.recovered is False
            self._notices.post(node, "DrainFinished", f"{record.outcome}: {record.message}", record.finished, warning)

    def close(self) -> None:
        self._notices.close()


def decided(clients: Clients, record: Record) -> None:
    for listener in clients.listeners:
        try:
            within(LISTENER_SECONDS, partial(listener, record))
        except (TimeoutError, *FAILURES) as error:
            log.warning("Left a listener's work to the sweep", error=str(error))
        except Exception:
            log.exception("A listener crashed")


def ended(clients: Clients, record: Record) -> None:
    name = clients.installation.name
    node = record.node or record.instance_id
    seconds = round(clients.clock.now() - record.began, 1)
    summary = {key: value for key, value in of_record(record, record.outcome, "").items() if key != "message"}
    log.info(f"Finished: {record.message}", extra=summary | {"cause": record.cause, "seconds": seconds})
    if record.cause != "launch":
        timed_out = {"TimedOut": 1} if record.outcome == Outcome.TIMED_OUT else {}
        # A person who calls a drain off has seen the trouble, and has just given the pods their node back.
        down = record.recovered is False and record.outcome != Outcome.UNCORDONED and not record.lacks_room_by_request
        not_recovered = {"NotRecovered": 1} if down else {}
        metrics(name, DrainSeconds=seconds, **timed_out, **not_recovered)
        _publish(clients, "Drain Finished", record, f"The drain of {node} ended as {record.outcome}. {record.message}")
        if not_recovered:  # An event of its own, since filters for trouble go by the outcome.
            message = f"After the drain of {node}, {not_back(record.workloads)}"
            _publish(clients, "Drain Not Recovered", replace(record, outcome=Outcome.NOT_RECOVERED), message)
    elif record.outcome == Outcome.REJECTED:
        metrics(name, Rejected=1)
        _publish(
            clients, "Launch Rejected", record, f"New node {node} of {record.group} was rejected. {record.message}"
        )


def _holding_up(record: Record, now: float) -> list[PodEntry]:
    slow_to_stop = [State.TERMINATING] if record.still_for(now) >= QUIET_SECONDS else []
    states = (State.WAITING, State.BLOCKED, State.DELETE, *slow_to_stop)
    return [pod for pod in record.pods if pod["state"] in states and pod["reason"] not in BY_REQUEST]


def _why_blocked(record: Record, now: float) -> str:
    blocked = [pod for pod in record.pods if pod["state"] == State.BLOCKED] or _holding_up(record, now)
    blocked = [pod for pod in blocked if pod["reason"] not in TAKING_TURNS] or blocked
    more = f" (one of {len(blocked)})" if len(blocked) > 1 else ""
    why = record.message or "".join(
        f"Pod {pod['namespace']}/{pod['name']}{more}: {pod['message']}" for pod in blocked[:1]
    )
    node = record.node or record.instance_id
    deadline = "" if record.why_kept else f", and its deadline is {to_text(record.deadline)}"
    return f"The drain of {node} is blocked{deadline}. {why} {record.why_kept}"


def _publish(clients: Clients, detail_type: str, record: Record, message: str) -> bool:
    detail = {
        **of_record(record, record.outcome, message),
        "pods": fitting(record.pods[:MAX_PODS], POD_BYTES),
        "group": record.group,
        "cause": record.cause,
    }
    return publish(clients, detail_type, detail)


def publish(clients: Clients, detail_type: str, detail: Mapping[str, object]) -> bool:
    """Its message is made fit to be posted as it is."""
    message = " ".join(f"Cluster {clients.cluster.name}: {detail['message']}".split()).translate(_HARMLESS)
    body = json.dumps({**detail, "message": message, "cluster": clients.cluster.name})
    entry = {"Source": SOURCE, "DetailType": detail_type, "Detail": body}
    try:
        failure = clients.aws.call("events", "put_events", Entries=[entry])["Entries"][0].get("ErrorMessage")
    except AWS_ERRORS as error:
        failure = str(error)
    if failure:
        log.warning("Could not publish to EventBridge", error=failure)
    return not failure
