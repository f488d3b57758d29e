"""What has become of each pod, over all the invocations of one drain."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..model import timing
from ..model.pod import Pod
from ..model.record import Record
from ..model.verdict import PENDING, REMOVALS, ROUTINE, Method, PodEntry, Reason, State, Verdict
from ..model.view import Answer, Attempt
from ..model.wire import fitting

MAX_PODS = 250
# A record may be 400 KB in all.
POD_BYTES = 100_000
MAX_REFUSED = 750
_ENDS: dict[str, State] = {Reason.FORCED: State.DELETED, Reason.RESTARTING: State.RESTARTED}
_URGENT = (State.BLOCKED, State.DELETE, State.DELETED)


@dataclass
class PodOutcome:
    # The last word on the pod. It is None until the first verdict.
    entry: PodEntry | None = None
    # Empty for a pod that only an earlier invocation has seen.
    uid: str = ""
    attempt: Attempt | None = None
    refusals: int = 0
    retry_at: float = 0
    # When it was last seen not to be terminating.
    seen_running: float = 0


class PodOutcomes:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._pod_outcomes = {(entry["namespace"], entry["name"]): PodOutcome(entry) for entry in record.pods}
        self.drawn_on: set[str] = set()

    def __getitem__(self, pod: Pod) -> PodOutcome:
        return self._pod_outcomes[pod.namespace, pod.name]

    def entries(self) -> list[PodEntry]:
        return [pod_outcome.entry for pod_outcome in self._pod_outcomes.values() if pod_outcome.entry]

    def attempts(self) -> dict[str, Attempt]:
        return {
            pod_outcome.uid: pod_outcome.attempt for pod_outcome in self._pod_outcomes.values() if pod_outcome.attempt
        }

    def meet(self, pods: Sequence[Pod], now: float) -> list[Pod]:
        """Take in the pods that are on the node now, and return them."""
        present = {(pod.namespace, pod.name): pod for pod in pods}
        for key, pod_outcome in self._pod_outcomes.items():
            if key not in present or pod_outcome.uid not in ("", present[key].uid):
                self._write(pod_outcome, _departed(pod_outcome), now)
                pod_outcome.attempt = None
        for key, pod in present.items():
            if key not in self._pod_outcomes or self._pod_outcomes[key].uid not in ("", pod.uid):
                self._pod_outcomes[key] = PodOutcome()
            pod_outcome = self._pod_outcomes[key]
            if not pod_outcome.uid:
                pod_outcome.uid = pod.uid
                self._recall(pod_outcome, pod, now)
            if pod.deleted_at is None:
                pod_outcome.seen_running = now
            elif pod.deleted_at + timing.SKEW < pod_outcome.seen_running + pod.stop_seconds:
                # If our clock is ahead of the cluster's, that must not cut the pod's grace period short.
                present[key] = replace(pod, deleted_at=pod_outcome.seen_running + pod.stop_seconds)
        return list(present.values())

    def _recall(self, pod_outcome: PodOutcome, pod: Pod, now: float) -> None:
        """Take over an earlier invocation's refusal, so that retries stay rationed."""
        reason = self._record.refused.get(pod.short_uid)
        if reason in (Reason.WEBHOOK, Reason.FORBIDDEN, Reason.BUDGET):
            message = pod_outcome.entry["message"] if pod_outcome.entry else "Its last eviction was refused."
            answer = Answer.NOT_YET if reason == Reason.BUDGET else Answer.REFUSED
            pod_outcome.attempt = Attempt(Verdict(pod, State.BLOCKED, Reason(reason), message), answer)
            pod_outcome.retry_at = now - random.random()

    def refused(self, verdict: Verdict) -> None:
        known = self._record.refused | {verdict.pod.short_uid: verdict.reason.value}
        self._record.refused = dict(list(known.items())[-MAX_REFUSED:])
        if verdict.request and verdict.request.method is Method.DELETE:
            self._record.go_without("deleting the pods that were left", verdict.message)

    def note(self, verdicts: Sequence[Verdict], now: float) -> list[Verdict]:
        """Bring the record up to date, and return the pods that are newly blocked, or for a new reason."""
        newly_blocked = []
        for verdict in verdicts:
            pod_outcome = self[verdict.pod]
            entry = _next(pod_outcome, verdict)
            if verdict.state is State.BLOCKED and entry != pod_outcome.entry:
                newly_blocked.append(verdict)
            if (
                verdict.state is State.BLOCKED
                and pod_outcome.attempt
                and pod_outcome.attempt.answer is Answer.DRY_RUN_PASSED
            ):
                pod_outcome.attempt = None  # That dry run is outdated.
            self._write(pod_outcome, entry, now)
        record = self._record
        remaining = sum(verdict.state in PENDING for verdict in verdicts)
        if remaining != record.remaining:
            record.remaining = remaining
            record.moved = now
        notable = [entry for entry in self.entries() if entry["state"] in PENDING or entry["reason"] not in ROUTINE]
        notable.sort(key=lambda entry: entry["state"] not in _URGENT)
        if notable[:MAX_PODS] != record.pods:
            record.pods = fitting(notable[:MAX_PODS], POD_BYTES)
        return newly_blocked

    def _write(self, pod_outcome: PodOutcome, entry: PodEntry | None, now: float) -> None:
        if entry and pod_outcome.entry and entry["state"] != pod_outcome.entry["state"]:
            self._record.evicted += entry["state"] == State.EVICTED
            self._record.restarted += entry["state"] == State.RESTARTED
            if entry["state"] in (State.TERMINATING, State.EVICTED):
                self._record.moved = now
        pod_outcome.entry = entry


def _our_removal(pod_outcome: PodOutcome) -> PodEntry | None:
    """What we said of the pod when we removed it, if we did."""
    if pod_outcome.attempt and pod_outcome.attempt.answer in (Answer.ACCEPTED, Answer.IN_FLIGHT):
        pod, request = pod_outcome.attempt.verdict.pod, pod_outcome.attempt.verdict.request
        if request is None:
            return pod_outcome.attempt.verdict.entry()
        if request.method is not Method.DRY_RUN:
            return Verdict(pod, State.TERMINATING, *request.why).entry()
    if pod_outcome.entry and pod_outcome.entry["reason"] == Reason.RESTARTING:
        return {**pod_outcome.entry, "message": "We restarted its Deployment, which has replaced it."}
    return pod_outcome.entry if pod_outcome.entry and pod_outcome.entry["reason"] in REMOVALS else None


def _departed(pod_outcome: PodOutcome) -> PodEntry | None:
    if pod_outcome.entry is None or (pod_outcome.entry["state"] not in PENDING and pod_outcome.attempt is None):
        return pod_outcome.entry
    removal = _our_removal(pod_outcome)
    if removal:
        return {**removal, "state": _ENDS.get(removal["reason"], State.EVICTED).value}
    message = "It left by other means."
    return {**pod_outcome.entry, "state": State.GONE.value, "reason": Reason.ALREADY_LEAVING.value, "message": message}


def _next(pod_outcome: PodOutcome, verdict: Verdict) -> PodEntry | None:
    """A verdict sees only that a pod is being deleted, or has stopped. Its outcome knows whether we did that."""
    if verdict.pod.deleted_at is None:
        return verdict.entry()
    removal = _our_removal(pod_outcome)
    if removal and verdict.reason is Reason.ALREADY_LEAVING:
        return {**removal, "state": State.TERMINATING.value}
    if removal and (verdict.reason is Reason.FINISHED or removal["reason"] == Reason.FORCED):
        return {**removal, "state": State.TERMINATING.value} if verdict.state in PENDING else _departed(pod_outcome)
    return verdict.entry()
