"""Sending evictions: several at once, each answer classified once, and refusals retried at a low rate."""

import random
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event

from .cluster import CONCURRENCY, Cluster, ClusterError, Json, path
from .pods import Budgets, Pod
from .policy import by_budget
from .verdicts import Reason, State, Verdict, removed
from .view import Attempt, View

# A refused pod is tried again after 1, 2, 4... seconds, up to this.
MAX_BACKOFF = 30
# However many pods are refused, their retries share this rate, after a first burst.
RETRIES_PER_SECOND = 0.5
RETRY_BURST = 10
# Our copy of a budget may be wrong, so the API server is asked this often anyway.
PROBE_SECONDS = 30


def evict(cluster: Cluster, pod: Pod, dry_run: bool = False) -> None:
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        # A StatefulSet reuses the name for a pod that may be on another node by now.
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    cluster.request(
        "POST", path("pods", pod.namespace, pod.name) + "/eviction", body, **({"dryRun": "All"} if dry_run else {})
    )


def delete(cluster: Cluster, pod: Pod, seconds_left: float) -> None:
    # Never 0, which would drop the pod from the API without waiting for it to stop.
    grace = max(min(pod.grace, int(seconds_left)), 1)
    options = {"gracePeriodSeconds": grace, "preconditions": {"uid": pod.uid}}
    cluster.request("DELETE", path("pods", pod.namespace, pod.name), options)


def classify(pod: Pod, error: ClusterError, budgets: Budgets) -> Verdict:
    """What a refused eviction means. No answer counts as gone: only a look at the pods says that."""
    causes = {cause.get("reason") for cause in error.details.get("causes", ())}
    message = str(error)
    if "NamespaceTerminating" in causes:
        return Verdict(pod, State.WAITING, Reason.NAMESPACE_TERMINATING, "Its namespace is being deleted, and it too.")
    if "admission webhook" in message or "failed calling webhook" in message or "AdmissionPolicy" in message:
        return Verdict(pod, State.BLOCKED, Reason.WEBHOOK, message)
    if "more than one PodDisruptionBudget" in message:
        return Verdict(pod, State.BLOCKED, Reason.BUDGET_OVERLAP, message)
    if "DisruptionBudget" in causes or error.details.get("kind") == "poddisruptionbudget":
        known = budgets.guarding(pod)
        return by_budget(pod, known[0]) if known else Verdict(pod, State.BLOCKED, Reason.BUDGET, message)
    if error.status == 403:
        remedy = "Grant the right that this names; `node-drainer rbac` prints the full set."
        return Verdict(pod, State.BLOCKED, Reason.FORBIDDEN, f"{message}. {remedy}")
    return Verdict(pod, State.WAITING, Reason.RETRYING, f"The eviction will be tried again: {message}")


@dataclass
class _Flight:
    future: Future[Verdict | None]
    budgets: Budgets
    retry: bool


class Evictor:
    """Only requests run in the pool. All state belongs to the caller's thread."""

    def __init__(self, wake: Event, now: float, earlier: Iterable[Json]) -> None:
        """`earlier` is what the last invocation recorded of the pods."""
        self.attempts: dict[str, Attempt] = {}
        # Pods whose eviction passed as a dry run.
        self.cleared: set[str] = set()
        self._wake = wake
        self._pool = ThreadPoolExecutor(CONCURRENCY)
        self._flights: dict[str, _Flight] = {}
        self._refusals: dict[str, int] = {}
        self._retry_at: dict[str, float] = {}
        self._credit, self._credited = float(RETRY_BURST), now
        self._earlier = {(pod["namespace"], pod["name"]): pod for pod in earlier}
        # An invocation that only takes one look must also give the API server its say.
        self._probe_at = now if self._earlier else now + PROBE_SECONDS
        self._delete_at: dict[str, float] = {}

    def recall(self, pods: Iterable[Pod], now: float) -> None:
        """Take over earlier refusals, so that retries stay rationed across invocations."""
        earlier, self._earlier = self._earlier, {}
        for pod in pods if earlier else ():
            entry = earlier.get((pod.namespace, pod.name))
            if entry and entry["reason"] in (Reason.WEBHOOK, Reason.FORBIDDEN, Reason.LAST_REPLICA):
                self.attempts[pod.uid] = Attempt(Verdict(pod, State.BLOCKED, Reason(entry["reason"]), entry["message"]))
                self._retry_at[pod.uid] = now - random.random()

    @property
    def busy(self) -> bool:
        return bool(self._flights)

    def collect(self, now: float) -> None:
        """Take in the answers that have arrived."""
        self._credit = min(self._credit + (now - self._credited) * RETRIES_PER_SECOND, RETRY_BURST)
        self._credited = now
        for uid in [uid for uid, flight in self._flights.items() if flight.future.done()]:
            flight, sent = self._flights.pop(uid), self.attempts.pop(uid)
            pod, retry_after = sent.verdict.pod, 0
            try:
                verdict = flight.future.result() or removed(sent.verdict, gone=False)
            except ClusterError as error:
                verdict, retry_after = classify(pod, error, flight.budgets), error.retry_after
            if verdict.reason is Reason.LOAD_BALANCER:
                self.cleared.add(uid)
                continue
            self.attempts[uid] = attempt = Attempt(verdict, versions=sent.versions)
            if attempt.accepted:
                self._credit += flight.retry  # Only refusals are rationed.
            else:
                self._refusals[uid] = count = self._refusals.get(uid, 0) + 1
                backoff = min(2 ** min(count - 1, 10), MAX_BACKOFF) * random.uniform(0.75, 1)
                self._retry_at[uid] = now + max(backoff, min(retry_after, MAX_BACKOFF))
                if sent.verdict.state is State.DELETE:
                    self._delete_at[uid] = now + 1 + retry_after

    def send(self, view: View, verdicts: Sequence[Verdict], remove: Callable[[Verdict], Verdict | None]) -> None:
        """Start `remove` for the pods to evict or delete, and for those whose retry is due.

        It returns None if it removed the pod, and otherwise why it did not.
        """
        budgets, now = view.budgets, view.now
        self.cleared -= {each.pod.uid for each in verdicts if each.state is State.BLOCKED}
        # Two evictions at once under one budget collide in the API server, which then sleeps 0.5 s.
        taken = {name for uid in self._flights for name in _names(self.attempts[uid].verdict.pod, budgets)}
        chosen = [
            each
            for each in verdicts
            if each.state is State.EVICT or (each.state is State.DELETE and now >= self._delete_at.get(each.pod.uid, 0))
        ]
        for verdict in [*chosen, *self._due(verdicts, now)]:
            pod, retry = verdict.pod, verdict.state not in (State.EVICT, State.DELETE)
            if len(self._flights) >= 2 * CONCURRENCY or (retry and self._credit < 1):
                break  # A short queue keeps every request as fresh as the last pass.
            names = set() if verdict.state is State.DELETE else _names(pod, budgets)
            if pod.uid in self._flights or taken & names:
                continue
            taken |= names
            self._credit -= retry
            self.attempts[pod.uid] = Attempt(verdict, True, view.versions(pod))
            self._flights[pod.uid] = flight = _Flight(self._pool.submit(remove, verdict), budgets, retry)
            flight.future.add_done_callback(lambda _: self._wake.set())

    def _due(self, verdicts: Sequence[Verdict], now: float) -> list[Verdict]:
        due = [each for each in self._refused(verdicts) if self._retry_at[each.pod.uid] <= now]
        due.sort(key=lambda each: self._retry_at[each.pod.uid])
        if now >= self._probe_at:
            self._probe_at = now + PROBE_SECONDS
            if held := [each for each in verdicts if each.reason.startswith(Reason.BUDGET)]:
                due.insert(0, random.choice(held))
        return due

    def _refused(self, verdicts: Iterable[Verdict]) -> list[Verdict]:
        """Pods that only our last attempt speaks against, and not what we know of their budgets."""
        return [
            each
            for each in verdicts
            if (attempt := self.attempts.get(each.pod.uid))
            and attempt.verdict is each
            and not (attempt.in_flight or attempt.accepted)
        ]

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def _names(pod: Pod, budgets: Budgets) -> set[tuple[str, str]]:
    return {(each.namespace, each.name) for each in budgets.guarding(pod)}
