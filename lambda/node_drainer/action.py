"""One invocation's work on one drain: find the node, mark it, and run passes until there is an answer."""

from threading import Event

from . import ending, groups
from . import node as nodes
from .clock import span, to_text
from .cluster import ClusterError, ClusterGone, Json
from .drain import Drain, Progress
from .lease import HEARTBEAT_SECONDS, Lease, Lost
from .ledger import Ledger
from .node import NodeGone, Unmarked
from .notices import Notices
from .report import log, metrics
from .results import Outcome
from .runtime import Runtime
from .verdicts import PENDING, Reason, State

# After this long with no pod moving, paying for a process that waits is waste. Each sweep then has one look.
STALL_SECONDS = 300
# What falls due before the next sweep can come is waited for.
SWEEP_SECONDS = 75
# A node that is only just joining shows up within this time.
SECOND_LOOK_SECONDS = 5
MAX_BACKOFF_SECONDS = 8
PACE_SECONDS_PER_POD = 0.0002
# A replacement that takes longer than this to become ready is worth a message.
QUIET_SECONDS = 60
# Between a pod's deletion and its replacement, a sound budget can look like one that never allows.
LASTING_SECONDS = 2

Ending = tuple[Outcome, str]


class Work:
    def __init__(self, runtime: Runtime, lease: Lease, stop_at: float) -> None:
        self._runtime, self._lease, self._stop_at = runtime, lease, stop_at
        self._clock, self._wake = runtime.clock, Event()
        self._notices = Notices(runtime.cluster, lease.record.started)
        self._drain: Drain | None = None
        self._progress = Progress(False, busy=True)
        self._machine = groups.Machine()
        self._machine_seen = self._alarmed = self._announced = float("-inf")
        self._misses = self._failures = self._setbacks = 0
        self._ledger = Ledger(lease.record)

    def run(self) -> Json:
        try:
            answer = self._loop()
        except Lost as lost:
            answer = lost.answer
        finally:
            if self._drain:
                self._drain.close()
            self._notices.close()
        return answer | {"pods": list(self._ledger.pods.values())}

    def _loop(self) -> Json:
        while True:
            self._wake.clear()
            now, pause = self._clock.now(), 1.0
            try:
                end = self._look(now)
                self._failures = 0
                if self._drain is None:
                    pause = SECOND_LOOK_SECONDS
                elif self._drain.settled_at > now:
                    pause = self._drain.settled_at - self._clock.now()
            except (NodeGone, Unmarked):
                if self._drain:
                    self._drain.close()
                # Whoever did this may have ended the drain too, so make sure before marking again.
                self._setbacks += 1
                again = self._setbacks > 2
                self._drain, self._misses, self._progress = None, 0, Progress(False, busy=not again)
                if again:
                    self._lease.say("Something keeps uncordoning the node. Stop it, so that the drain can go on.")
                self._lease.keep(at_once=True)
                self._wake.clear()
                end, pause = None, MAX_BACKOFF_SECONDS if again else 0.2
            except ClusterGone as error:
                end = Outcome.CLUSTER_GONE, f"{error}."
            except ClusterError as error:
                self._failures += 1
                self._progress, self._lease.record.empty, end = Progress(False), False, None
                self._lease.say(f"The cluster cannot be asked, so the instance is held: {error}")
                pause = min(2 ** min(self._failures - 1, 10), MAX_BACKOFF_SECONDS)
            record = self._lease.record
            if end is None and now >= record.deadline:
                end = ending.conclusion(record)
            if end:
                return self._finish(*end)
            self._alarm(now)
            self._announce(now)
            if now >= self._stop_at or self._stalled(now):
                return self._lease.hand_over()
            self._lease.keep()
            # On a full node, changes come faster than passes are worth making.
            self._clock.wait(min(record.remaining * PACE_SECONDS_PER_POD, 0.05))
            # While the cluster fails, its dying watches must not cut the back-off short.
            self._clock.wait(min(pause, record.deadline - self._clock.now()), None if self._failures else self._wake)

    def _look(self, now: float) -> Ending | None:
        runtime, record = self._runtime, self._lease.record
        if now - self._machine_seen >= HEARTBEAT_SECONDS:
            self._machine, self._machine_seen = groups.machine(runtime.aws, record.instance_id), now
            if self._machine.gone:
                return Outcome.INSTANCE_GONE, "EC2 has already stopped or terminated the instance."
        if self._drain is None:
            node = nodes.find(runtime.cluster, record.instance_id, [record.node, self._machine.dns_name])
            if node is None:
                self._misses += 1
                gone = Outcome.NODE_NOT_FOUND, f"No node of cluster {runtime.cluster.name} has this instance's id."
                return gone if self._misses > 1 else None
            self._drain = self._begin(node, now)
        self._progress = self._drain.step(self._clock.now(), runtime.terms(record))
        self._take_note(self._drain, now)
        if self._progress.done and self._progress.unreachable:
            return Outcome.NODE_UNREACHABLE, "The kubelet is silent. What could be evicted was, without waiting."
        return ending.conclusion(record) if self._progress.done else None

    def _begin(self, node: nodes.Node, now: float) -> Drain:
        runtime, record = self._runtime, self._lease.record
        node = nodes.mark(runtime.cluster, node, runtime.installation.name, record.cause, record.started, now)
        if record.node != node.name or not record.moved:
            record.node, record.moved, self._lease.changed = node.name, now, True
            log.info("Draining", node=node.name, cause=record.cause, deadline=to_text(record.deadline))
            message = f"Draining ({record.cause}) until {to_text(record.deadline)} at the latest."
            self._notices.post(node, "DrainStarted", message, now)
        return Drain(runtime.cluster, runtime.installation, node, self._clock.now(), self._wake, record.pods)

    def _take_note(self, drain: Drain, now: float) -> None:
        record = self._lease.record
        before, record.empty = (record.pods, record.remaining), self._progress.empty
        for verdict in self._ledger.update(record, drain.verdicts, now):
            pod = verdict.pod
            log.info("Blocked", pod=f"{pod.namespace}/{pod.name}", reason=verdict.reason, detail=verdict.message)
            self._notices.post(pod, "DrainBlocked", verdict.message, now, warning=True)
        self._lease.changed |= before != (record.pods, record.remaining)
        self._lease.say(self._progress.waiting_for and f"Waiting for {self._progress.waiting_for}.")

    def _alarm(self, now: float) -> None:
        record = self._lease.record
        if now < self._runtime.terms(record).half_time or now - self._alarmed < HEARTBEAT_SECONDS:
            return
        held = any(pod["state"] in PENDING and pod["reason"] != Reason.LET_FINISH for pod in record.pods)
        if held or self._failures:
            self._alarmed = now
            log.warning(f"Still held up, with {span(record.deadline - now)} left", node=record.node)
            metrics(self._runtime.installation.name, BlockedAtHalfTime=1)

    def _announce(self, now: float) -> None:
        """Once for each drain. A pod that is only waiting its turn under a budget is not news."""
        record = self._lease.record
        if record.announced or now - self._announced < HEARTBEAT_SECONDS:
            return
        reasons = {pod["reason"] for pod in record.pods if pod["state"] == State.BLOCKED}
        patience = LASTING_SECONDS if reasons - {Reason.BUDGET, Reason.LOAD_BALANCER} else QUIET_SECONDS
        if (reasons or self._failures) and now - (record.moved or record.opened) >= patience:
            self._announced, self._lease.changed = now, True
            record.announced = ending.announce(self._runtime, ending.BLOCKED, record)

    def _stalled(self, now: float) -> bool:
        record, terms = self._lease.record, self._runtime.terms(self._lease.record)
        if self._progress.busy or now - (record.moved or record.opened) < STALL_SECONDS:
            return False
        pending = [each.pod for each in self._drain.verdicts.values() if each.state in PENDING] if self._drain else []
        return not any(
            now < moment <= now + SWEEP_SECONDS for moment in (record.deadline, *map(terms.last_call, pending))
        )

    def _finish(self, outcome: Outcome, message: str) -> Json:
        answer = self._lease.finish(outcome, message, patience=min(60, self._stop_at - self._clock.now()))
        if self._drain and answer["outcome"] == outcome:
            warning = outcome is not Outcome.DRAINED
            self._notices.post(self._drain.node, "DrainFinished", f"{outcome}: {message}", self._clock.now(), warning)
        return answer
