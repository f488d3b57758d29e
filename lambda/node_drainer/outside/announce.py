"""Telling people how an action goes: the log, Kubernetes Events, metrics for the alarms, and events for chat.

Failing to tell never fails the work.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from ..aws.clients import AWS_ERRORS
from ..aws.telemetry import log, metrics
from ..kube.notices import Notices
from ..model import pages
from ..model.clock import span, to_text, within
from ..model.commands import addressed
from ..model.node import Node
from ..model.record import Record
from ..model.result import Outcome, of_record
from ..model.verdict import WAITING_FOR_PEERS, PodEntry, State, Verdict
from ..model.wire import fitting
from .clients import FAILURES, Clients

SOURCE = "node-drainer"
MAX_PODS = 50
# An event may be 256 KB.
POD_BYTES = 150_000
# A message quotes the cluster. Chat reads <...> as a link or a mention, and EventBridge's templates escape nothing.
_HARMLESS = str.maketrans('<>"\\', "()'/")
LISTENER_SECONDS = 15
REPEAT_SECONDS = 30
# A wait for another replica is announced after QUIET_SECONDS if that one fails, and else after STARTING_SECONDS.
QUIET_SECONDS = 60
STARTING_SECONDS = 600
# Between a pod's deletion and its replacement, a sound budget can look like one that never allows.
LASTING_SECONDS = 2


class Notifier:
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
        is_held_up = failing or record.is_needed or bool(_holding_up(record, now))
        alarming = is_held_up and now >= (record.began + record.due) / 2
        if alarming and now - self._alarmed >= REPEAT_SECONDS:
            self._alarmed = now
            log.warning(f"Still held up, with {span(record.deadline - now)} left", node=record.node)
            metrics(self._clients.installation.name, BlockedAtHalfTime=1)
        may_announce = not record.announced and now - self._announced >= REPEAT_SECONDS
        if may_announce and (alarming or self._is_blocked(failing, now)):
            self._announced = now
            message = pages.blocked(record, self._clients.installation.overridden(record.overrides).on_timeout)
            record.announced = _publish(self._clients, "Drain Blocked", record, message)

    def _is_blocked(self, failing: bool, now: float) -> bool:
        """A pod that is only waiting for a fellow replica to start is not news."""
        reasons = {pod["reason"] for pod in self._record.pods if pod["state"] == State.BLOCKED}
        for_peers = QUIET_SECONDS if failing or self._record.has_culprit else STARTING_SECONDS
        patience = LASTING_SECONDS if reasons - set(WAITING_FOR_PEERS) else for_peers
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
    seconds = round(clients.clock.now() - record.began, 1)
    summary = {key: value for key, value in of_record(record, record.outcome, "").items() if key != "message"}
    log.info(f"Finished: {record.message}", extra=summary | {"cause": record.cause, "seconds": seconds})
    if record.cause != "launch":
        timed_out = {"TimedOut": 1} if record.outcome == Outcome.TIMED_OUT else {}
        # A person who calls a drain off has seen the trouble, and has just given the pods their node back.
        down = record.recovered is False and record.outcome != Outcome.UNCORDONED and not record.lacks_room_by_request
        not_recovered = {"NotRecovered": 1} if down else {}
        metrics(name, DrainSeconds=seconds, **timed_out, **not_recovered)
        _publish(clients, "Drain Finished", record, pages.finished(record))
        if not_recovered:  # An event of its own, since filters for trouble go by the outcome.
            message = pages.not_recovered(record)
            _publish(clients, "Drain Not Recovered", replace(record, outcome=Outcome.NOT_RECOVERED), message)
    elif record.outcome == Outcome.REJECTED:
        metrics(name, Rejected=1)
        _publish(clients, "Launch Rejected", record, pages.rejected(record))


def _holding_up(record: Record, now: float) -> list[PodEntry]:
    slow_to_stop = [State.TERMINATING] if record.still_for(now) >= QUIET_SECONDS else []
    states = (State.WAITING, State.BLOCKED, State.DELETE, *slow_to_stop)
    return [pod for pod in record.pods if pod["state"] in states and pod["reason"] not in pages.BY_REQUEST]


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
    where = {"cluster": clients.cluster.name, "region": clients.aws.region}
    one_line = " ".join(f"Cluster {clients.cluster.name}: {detail['message']}".split())
    message = addressed(one_line, where).translate(_HARMLESS)
    body = json.dumps({**detail, "message": message, "cluster": clients.cluster.name})
    entry = {"Source": SOURCE, "DetailType": detail_type, "Detail": body}
    try:
        failure = clients.aws.call("events", "put_events", Entries=[entry])["Entries"][0].get("ErrorMessage")
    except AWS_ERRORS as error:
        failure = str(error)
    if failure:
        log.warning("Could not publish to EventBridge", error=failure)
    return not failure
