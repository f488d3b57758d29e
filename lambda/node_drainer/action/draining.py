"""The work of a drain: find the node, mark it, and run passes until there is an answer."""

from contextlib import suppress

from ..aws import ec2, groups
from ..drain.passes import NodeDrain, PassResult
from ..drain.pod_outcomes import PodOutcomes
from ..drain.safeguard import DrainContext
from ..kube import nodes
from ..kube.cluster import ClusterError, ClusterGone
from ..kube.reader import Reader
from ..model import timing
from ..model.node import Machine, Node
from ..model.result import Ending, Outcome, Result
from ..model.verdict import State, Verdict
from ..model.wire import Json
from ..outside.announce import Notifier
from ..outside.clients import FAILURES
from . import rules
from .kinds import KINDS, terms_of
from .lease import Lease
from .run import Hold, Step, Wiring

# A node that is only just joining shows up within this time.
SECOND_READ_SECONDS = 5
MAX_BACKOFF_SECONDS = 8
PACE_SECONDS_PER_POD = 0.0004
MAX_PACE_SECONDS = 0.1
# Marks that are lost more often than this are being fought over.
MAX_SETBACKS = 2
# A wait that needs no invocation gets this many passes, so that each safeguard has seen the node as it now is.
IDLE_PASSES = 3
# Each pass over a line reads all its records, so they name few pods.
PODS_IN_LINE = 3
# This long before a kept instance must go, we start to ask whether its group would retain it.
RETENTION_SECONDS = 2 * 3600


class Draining:
    def __init__(self, wiring: Wiring, lease: Lease) -> None:
        self._wiring = wiring
        self._lease = lease
        self._record = lease.record
        self._notifier = Notifier(wiring, lease.record)
        self._pod_outcomes = PodOutcomes(lease.record)
        self._drain: NodeDrain | None = None
        self._gate = wiring.gate(wiring, lease)
        self._machine = Machine(lease.record.instance_id)
        self._machine_seen = self._passed = float("-inf")
        # How often the node was not found, the cluster failed in a row, and our marks were lost.
        self._misses = self._failures = self._setbacks = 0
        self._idle_passes = 0

    def step(self) -> Step:
        self._record.rests_until = 0
        try:
            step = self._work()
            self._failures = 0
        except (nodes.NodeGone, nodes.Unmarked):
            step = self._start_again()
        except ClusterGone as error:
            step = Step(Ending(Outcome.CLUSTER_GONE, f"{error}."))
        except ClusterError as error:
            self._record.empty = False
            if self._gate.may_hold_unseen():
                rules.stay_in_line(self._record)
            trouble = "refuses a request" if error.is_refusal else "cannot be reached"
            self._lease.say(f"The cluster {trouble}, so the instance is held: {error}")
            # While the cluster fails, its dying watches must not cut the back-off short.
            pause = min(2 ** min(self._failures, 10), MAX_BACKOFF_SECONDS)
            step = Step(pause=pause, backing_off=True, stalled=self._is_stalled())
            self._failures += 1
        # A node that waits for its turn is not blocked, whatever fails meanwhile.
        waits = self._record.in_line and self._record.node
        if step.ending is None and not waits and self._wiring.clock.now() < self._record.deadline:
            self._notifier.speak_up(failing=self._failures > 0 or self._setbacks > MAX_SETBACKS)
        if self._record.announced and self._drain and not self._lease.stored:
            with suppress(*FAILURES, nodes.Unmarked):
                context = self._drain.context
                context.node = nodes.amend(self._wiring.cluster, context.node, lambda mark: {**mark, "announced": True})
        return step

    def conclude(self) -> Ending:
        return rules.conclusion(self._record)

    def _work(self) -> Step:
        wiring, record = self._wiring, self._record
        if wiring.clock.now() - self._machine_seen >= timing.HEARTBEAT:
            self._read_instance()
        if self._machine.gone:
            return Step(Ending(Outcome.INSTANCE_GONE, "EC2 has already stopped or terminated the instance."))
        if self._drain:
            # On a full node, changes come faster than passes are worth making.
            pace = min(record.remaining * PACE_SECONDS_PER_POD, MAX_PACE_SECONDS)
            wiring.clock.wait(self._passed + pace - wiring.clock.now())
            self._passed = wiring.clock.now()
            return self._after(self._drain.step(terms_of(wiring.installation, record)))
        node = nodes.find(wiring.cluster, self._machine, record.node)
        if node is None:
            self._misses += 1
            message = f"No node of cluster {wiring.cluster.name} has this instance's id."
            return Step(Ending(Outcome.NODE_NOT_FOUND, message) if self._misses > 1 else None, SECOND_READ_SECONDS)
        return self._start_on(node)

    def _read_instance(self) -> None:
        """What AWS has in store for it: its end, an event that no hook delays, its group's tags, or its retention."""
        wiring, record, now = self._wiring, self._record, self._wiring.clock.now()
        if self._machine_seen < 0 and record.cause == "termination" and wiring.installation.maintenance_lead:
            with suppress(*FAILURES):
                record.maintenance = ec2.scheduled(wiring.aws, record.instance_id).get(record.instance_id)
            record.deadline = min(record.deadline, record.latest)
        with suppress(*FAILURES):
            wiring.refresh_settings(wiring, record)
        self._machine_seen = now
        self._machine = ec2.machine(wiring.aws, record.instance_id)
        # No policy keeps an instance that AWS stops for maintenance.
        outlives = record.is_kept and record.event_at > record.started + timing.HOLD
        if outlives and now >= record.deadline - RETENTION_SECONDS:
            with suppress(*FAILURES):
                record.retains = groups.retains_abandoned(wiring.aws, record.group)

    def _start_on(self, node: Node) -> Step:
        wiring, record = self._wiring, self._record
        rules.learn_from(node.mark, record)
        if hold := self._gate(node):
            return self._stay_in_line(node, hold)
        if record.in_line:
            rules.leave_line(record, wiring.installation.overridden(record.overrides).drain_timeout, wiring.clock.now())
            self._pod_outcomes = PodOutcomes(record)
        terms = terms_of(wiring.installation, record)
        try:
            self._drain = self._begin(nodes.update(wiring.cluster, node, self._marking), marked=True)
        except ClusterError as error:
            fatal = KINDS[record.cause].fatal
            if error.is_refusal and not fatal:
                return Step(Ending(Outcome.FAILED, f"{node.name} cannot be marked, so nothing was evicted: {error}"))
            # Evicting from a node that may get the pods back beats letting it go with all of them.
            if not fatal or (wiring.clock.now() < terms.half_time and not (terms.is_spot and error.is_refusal)):
                raise
            record.go_without("our marks on the node", error)
            self._drain = self._begin(node, marked=False)
        return self._after(self._drain.step(terms))

    def _stay_in_line(self, node: Node, hold: Hold) -> Step:
        record = self._record
        rules.stay_in_line(record)
        record.node = node.name
        record.remaining = len(hold.pods)
        record.pods = [Verdict(pod, State.WAITING, *hold.why).entry() for pod in hold.pods[:PODS_IN_LINE]]
        record.rests_until = self._wiring.clock.now() + timing.REST if hold.rests else 0
        self._lease.say(hold.why.message)
        return Step(stalled=not hold.stays)

    def _marking(self, node: Node) -> Json | None:
        """Between reading the node and writing to it, make sure that the drain has not been called off."""
        mark = nodes.mark_for(node, self._record, self._wiring.installation.name, self._wiring.clock.now())
        if node.has_every_mark and mark == node.mark:
            return None
        self._record.mark = mark
        if not self._lease.save():
            raise nodes.Unmarked(node.name)
        return nodes.marking(node, mark)

    def _begin(self, node: Node, marked: bool) -> NodeDrain:
        wiring, lease, record = self._wiring, self._lease, self._record
        if record.node != node.name or not record.moved:
            record.node = node.name
            record.moved = wiring.clock.now()
            self._notifier.started(node)
        context = DrainContext(
            wiring, Reader(wiring.cluster, wiring.clock, lease.wake), record, node, lease.save, marked
        )
        return NodeDrain(context, wiring.safeguards, self._pod_outcomes, self._notifier, lease.wake, lease.ended)

    def _after(self, progress: PassResult) -> Step:
        self._keep(progress.needed_until)
        self._lease.say(f"Waiting for {progress.waiting_for}." if progress.waiting_for else "")
        if progress.done and progress.unreachable:
            message = "The kubelet is silent. What could be evicted was, without waiting."
            return Step(Ending(Outcome.NODE_UNREACHABLE, message))
        if progress.done:
            return Step(self.conclude())
        self._idle_passes = self._idle_passes + 1 if progress.is_idle else 0
        is_stalled = self._is_stalled() or self._idle_passes >= IDLE_PASSES
        return Step(stalled=is_stalled and not progress.busy, due=progress.due)

    def _keep(self, needed_until: float) -> None:
        wiring, record, before = self._wiring, self._record, self._record.deadline
        rules.keep(record, terms_of(wiring.installation, record), needed_until, wiring.clock.now())
        if record.deadline > before and wiring.clock.now() > before - timing.RECENT:
            self._lease.save()  # Otherwise a sweep could go by the old deadline.

    def _start_again(self) -> Step:
        """The node has gone, or lost our marks."""
        if self._drain:
            self._drain.close()
        self._drain = None
        self._misses = 0
        self._setbacks += 1
        # Whoever did this may have ended the drain too.
        self._lease.heartbeat()
        self._lease.save()
        if not self._lease.stored and not KINDS[self._record.cause].fatal:
            # Without a record, `uncordon` has no other way to reach this drain.
            return Step(Ending(Outcome.UNCORDONED, "A person called the drain off."))
        if self._setbacks <= MAX_SETBACKS:
            return Step(pause=0.2, backing_off=True)
        self._lease.say("Something keeps uncordoning the node. Stop it, so that the drain can go on.")
        return Step(pause=MAX_BACKOFF_SECONDS, backing_off=True, stalled=self._is_stalled())

    def _is_stalled(self) -> bool:
        return self._record.still_for(self._wiring.clock.now()) >= timing.STALL

    def report(self, answer: Result) -> Result:
        if self._drain:
            self._notifier.finished(self._drain.context.node)
        return answer if self._record.in_line else {**answer, "pods": self._pod_outcomes.entries()}

    def close(self) -> None:
        if self._drain:
            self._drain.close()
        self._notifier.close()
