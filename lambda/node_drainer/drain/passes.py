"""Passes over one marked node. Each observes, decides and acts, and is safe to repeat."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import Event

from ..kube import nodes
from ..kube.cluster import ClusterError, path
from ..model.node import Node
from ..model.pod import Pod
from ..model.verdict import PENDING, Reason, State, Verdict
from ..model.view import Terms, View
from ..model.wire import fitting
from ..model.workload import should_serve
from ..outside.announce import Notifier
from .decide import decide, has_more_to_evict, is_empty, needed_until
from .evictor import Evictor
from .observe import observe
from .pod_outcomes import MAX_PODS, PodOutcomes
from .safeguard import DrainContext, Safeguard, guards_for

# A pod that the scheduler chose just before the node was marked is bound within this time.
SETTLE_SECONDS = 0.2
# A record may be 400 KB in all, and has them twice.
ORIGINAL_BYTES = 30_000


@dataclass(frozen=True)
class PassResult:
    done: bool = False
    unreachable: bool = False
    # The pass has work under way.
    busy: bool = False
    # What the drain waits for besides pods.
    waiting_for: str = ""
    # The moments at which something falls due.
    due: Sequence[float] = ()
    needed_until: float = 0
    # It only waits for load balancers.
    is_idle: bool = False


class NodeDrain:
    def __init__(
        self,
        context: DrainContext,
        safeguards: Sequence[type[Safeguard]],
        pod_outcomes: PodOutcomes,
        notifier: Notifier,
        wake: Event,
        ended: Event,
    ) -> None:
        now = context.clients.clock.now()
        self.context = context
        self._pod_outcomes = pod_outcomes
        self._notifier = notifier
        self._guards = guards_for(context, safeguards)
        self._evictor = Evictor(context.clients.cluster, pod_outcomes, wake, ended, now)
        self._nodes = context.reader.mirror(
            path("nodes"), Node.parse, fieldSelector=f"metadata.name={context.node.name}"
        )
        self._pods = context.reader.mirror(path("pods"), Pod.parse, fieldSelector=f"spec.nodeName={context.node.name}")
        self._settled_at = now + SETTLE_SECONDS

    def step(self, terms: Terms) -> PassResult:
        progress = self._pass(terms, consistent=False)
        # A watch can lag. Before the instance goes, read once more, with a consistent list.
        return self._pass(terms, consistent=True) if progress.done else progress

    def _pass(self, terms: Terms, consistent: bool) -> PassResult:
        now = self.context.clients.clock.now()
        self._evictor.collect(now)
        self._check_node()
        view = observe(self.context, terms, self._guards, self._pod_outcomes, self._pods.read(consistent))
        verdicts = decide(view)
        self._note(view, verdicts)
        if view.skips_waits:  # No safeguard's slow request may come before these evictions.
            self._evictor.send(view, verdicts)
        for guard in self._guards:
            guard.act(view, verdicts)
        # A safeguard may have added to the mark, and this may be the invocation's last pass.
        self.context.record.mark = self.context.node.mark or self.context.record.mark
        if not view.skips_waits:
            self._evictor.send(view, verdicts)
        return self._progress(view, verdicts, settled=now >= self._settled_at)

    def _check_node(self) -> None:
        context = self.context
        current = next(iter(self._nodes.read()), None)
        if current is None or not nodes.is_still(current, context.node):
            raise nodes.NodeGone(context.node.name)
        if int(current.version) >= int(context.node.version):  # The watch may be behind our own last write.
            context.node = current
        if context.marked:
            context.record.mark = nodes.mark_of(context.node)

    def _note(self, view: View, verdicts: Sequence[Verdict]) -> None:
        """Write down what later invocations must know, before any request of this pass is sent."""
        record = self.context.record
        earlier = record.pods
        for verdict in self._pod_outcomes.note(verdicts, view.now):
            self._notifier.pod_blocked(verdict)
        record.has_culprit = any(pod.is_stuck(view.now) for pod in view.culprits.values())
        unsignalled = (each.pod for each in verdicts if each.state in PENDING and each.state is not State.TERMINATING)
        record.grace_owed = max((pod.grace for pod in unsignalled), default=0)
        record.empty = is_empty(verdicts)
        record.emptied = (record.emptied or view.now) if record.empty else None
        if record.pods != earlier and any(_goes_for_lack_of_time(verdict, view) for verdict in verdicts):
            # The write fails if `extend` has just moved the deadline, and then nothing is sent. It also keeps a
            # kill from turning a forced drain into a clean one.
            self.context.save()
        self._note_originals(view, verdicts)

    def _note_originals(self, view: View, verdicts: Sequence[Verdict]) -> None:
        """Which pods a family has here, if its replacements can land here. Those must not be evicted in a loop."""
        context = self.context
        pending = [verdict.pod for verdict in verdicts if verdict.state in PENDING]
        leaving = [pod for pod in pending if pod.can_return or not context.marked]
        new: dict[str, list[str]] = {}
        for pod in leaving:
            for family in set(pod.families) - view.originals.keys():
                new.setdefault(family, []).append(pod.short_uid)
        # A family that finds no room has its successors evicted too, until the deadline.
        new = dict(fitting(list(new.items()), ORIGINAL_BYTES - len(json.dumps(view.originals))))
        if not new:
            return
        context.record.originals = context.record.originals | new
        context.save()
        if context.marked and any(pod.owner for pod in leaving):
            with suppress(ClusterError):  # The mark's copy only matters while the table is down.
                context.node = nodes.amend(
                    context.clients.cluster,
                    context.node,
                    lambda mark: {**mark, "originals": new | mark.get("originals", {})},
                )

    def _progress(self, view: View, verdicts: Sequence[Verdict], settled: bool) -> PassResult:
        busy = self._evictor.busy or not settled
        if view.unreachable:  # Nothing will change there, so there is only what may be evicted to do.
            return PassResult(not busy and not has_more_to_evict(verdicts), True, busy, due=[self._settled_at])
        waits = [] if view.skips_waits else [wait for guard in self._guards if (wait := guard.wait(view))]
        due = [self._settled_at, *(wait.until for wait in waits if wait.until)]
        due += [view.last_call(each.pod, view.protects(each)) for each in verdicts if each.state in PENDING]
        is_idle = bool(waits) and all(wait.is_idle for wait in waits)
        self.context.record.is_needed = is_needed = any(wait.keeps for wait in waits)
        needed = view.terms.longest if is_needed else needed_until(view, verdicts)
        if not is_empty(verdicts):
            is_idle &= all(each.reason is Reason.LOAD_BALANCER for each in verdicts if each.state in PENDING)
            return PassResult(busy=busy, due=due, needed_until=needed, is_idle=is_idle)
        if not (waits or view.skips_waits) and self._begins_a_last_round(verdicts):
            return PassResult(busy=True, due=[view.now + SETTLE_SECONDS])
        waiting_for = waits[0].message if waits else ""
        return PassResult(
            settled and not waits, busy=busy, waiting_for=waiting_for, due=due, needed_until=needed, is_idle=is_idle
        )

    def _begins_a_last_round(self, verdicts: Sequence[Verdict]) -> bool:
        """Servers that came back to the node are about to die with it, so they get their signal too."""
        record = self.context.record
        if record.last_round or not record.hooked:
            return False
        returned = (each.pod for each in verdicts if each.reason is Reason.SUCCESSOR)
        record.last_round = [pod.short_uid for pod in returned if should_serve(pod) and not pod.dispensable][:MAX_PODS]
        return bool(record.last_round)

    def close(self) -> None:
        self._evictor.close()
        self.context.reader.close()


def _goes_for_lack_of_time(verdict: Verdict, view: View) -> bool:
    if view.skips_waits:  # More time would change nothing, so no eviction waits for the table.
        return verdict.state is State.DELETE
    return verdict.asks_for_real and view.now >= view.terms.last_call(verdict.pod)
