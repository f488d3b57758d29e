"""Sending the requests that verdicts ask for: several at once, and refusals retried at a low rate."""

import random
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from threading import Event

from ..kube import pods
from ..kube.cluster import CONCURRENCY, Cluster, ClusterError
from ..model.pod import Pod
from ..model.verdict import Method, Reason, Request, State, Verdict, When
from ..model.view import Answer, Attempt, View
from .pod_outcomes import PodOutcomes

# A refused pod is tried again after 1, 2, 4... seconds, up to this.
MAX_BACKOFF = 30
# However many pods are refused, their retries share this rate, after a first burst.
RETRIES_PER_SECOND = 0.5
RETRY_BURST = 10
PROBE_SECONDS = 30


@dataclass(frozen=True)
class _Flight:
    pod: Pod
    request: Request
    view: View
    # Whether it was sent. If not, its confirmation said no.
    future: Future[bool]


class Evictor:
    """Only requests run in the pool. All state belongs to the caller's thread."""

    def __init__(self, cluster: Cluster, pod_outcomes: PodOutcomes, wake: Event, ended: Event, now: float) -> None:
        """Once `ended` is set, nothing more is sent."""
        self._cluster = cluster
        self._pod_outcomes = pod_outcomes
        self._wake = wake
        self._ended = ended
        self._pool = ThreadPoolExecutor(CONCURRENCY)
        self._flights: dict[str, _Flight] = {}
        self._credit = float(RETRY_BURST)
        self._credited = now
        # An invocation that makes only one pass must also give the API server its say.
        self._probe_at = now if pod_outcomes.entries() else now + PROBE_SECONDS

    @property
    def busy(self) -> bool:
        return bool(self._flights)

    def send(self, view: View, verdicts: Sequence[Verdict]) -> None:
        # Two evictions at once under one budget collide in the API server, which then sleeps 0.5 s.
        taken = {str(budget) for flight in self._flights.values() for budget in view.guarding(flight.pod)}
        for verdict, request in self._due(verdicts, view.now):
            repeat = request.when is not When.NOW
            if len(self._flights) >= 2 * CONCURRENCY or (repeat and self._credit < 1):
                break  # A short queue keeps every request as fresh as the last pass.
            pod = verdict.pod
            budgets = set() if request.method is Method.DELETE else set(map(str, view.guarding(pod)))
            if taken & budgets:
                continue
            taken |= budgets
            if verdict.state is State.EVICT and request.method is Method.EVICT:
                self._pod_outcomes.drawn_on |= budgets
            self._credit -= repeat
            self._pod_outcomes[pod].attempt = Attempt(verdict, Answer.IN_FLIGHT, view.versions(pod))
            future = self._pool.submit(self._request, pod, request, view)
            future.add_done_callback(lambda _: self._wake.set())
            self._flights[pod.uid] = _Flight(pod, request, view, future)

    def _due(self, verdicts: Sequence[Verdict], now: float) -> list[tuple[Verdict, Request]]:
        """First tries, then a probe, then retries."""
        asked: dict[When, list[tuple[Verdict, Request]]] = {when: [] for when in When}
        for verdict in verdicts:
            if verdict.request:
                asked[verdict.request.when].append((verdict, verdict.request))
        probes = []
        if now >= self._probe_at and asked[When.PROBE]:
            self._probe_at = now + PROBE_SECONDS
            probes = [random.choice(asked[When.PROBE])]
        retries = [pair for pair in asked[When.RETRY] if self._pod_outcomes[pair[0].pod].retry_at <= now]
        retries.sort(key=lambda pair: self._pod_outcomes[pair[0].pod].retry_at)
        return asked[When.NOW] + probes + retries

    def _request(self, pod: Pod, request: Request, view: View) -> bool:
        confirmed = request.confirm is None or request.confirm.ask()
        if not confirmed or self._ended.is_set():
            return False
        if request.method is Method.DELETE:
            pods.delete(self._cluster, pod, max(view.terms.deadline, view.terms.longest) - view.now)
        else:
            pods.evict(self._cluster, pod, dry_run=request.method is Method.DRY_RUN, as_seen=request.as_seen)
        return True

    def collect(self, now: float) -> None:
        """Take in the answers that have arrived."""
        self._credit = min(self._credit + (now - self._credited) * RETRIES_PER_SECOND, RETRY_BURST)
        self._credited = now
        for flight in [flight for flight in self._flights.values() if flight.future.done()]:
            del self._flights[flight.pod.uid]
            pod_outcome = self._pod_outcomes[flight.pod]
            if pod_outcome.uid != flight.pod.uid or pod_outcome.attempt is None:
                continue  # The pod has gone meanwhile.
            verdict, answer, retry_after = _outcome(flight)
            pod_outcome.attempt = Attempt(verdict, answer, pod_outcome.attempt.versions)
            if answer in (Answer.ACCEPTED, Answer.DRY_RUN_PASSED):
                self._credit += flight.request.when is not When.NOW  # Only refusals are rationed.
            else:
                backoff = 2 ** min(pod_outcome.refusals, 10) * random.uniform(0.75, 1)
                pod_outcome.retry_at = now + min(max(backoff, retry_after), MAX_BACKOFF)
                pod_outcome.refusals += 1
            if verdict.state is State.BLOCKED and verdict.asks_for_real:
                self._pod_outcomes.refused(verdict)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        for flight in self._flights.values():  # Nobody will hear these answers, so the next evictor must ask again.
            self._pod_outcomes[flight.pod].attempt = None


def _outcome(flight: _Flight) -> tuple[Verdict, Answer, int]:
    """The verdict, the kind of answer, and how many seconds the API server asks us to wait."""
    pod, request = flight.pod, flight.request
    try:
        sent = flight.future.result()
    except ClusterError as error:
        verdict = replace(pods.classify(pod, error, flight.view.guarding(pod)), request=request)
        answer = Answer.NOT_YET if verdict.reason.startswith(Reason.BUDGET) else Answer.REFUSED
        return verdict, answer, error.retry_after
    if not sent:
        return Verdict(pod, State.BLOCKED, *(request.confirm or request).why), Answer.NOT_YET, 0
    answer = Answer.DRY_RUN_PASSED if request.method is Method.DRY_RUN else Answer.ACCEPTED
    return Verdict(pod, State.TERMINATING, *request.why), answer, 0
