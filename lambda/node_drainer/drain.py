"""Passes over one marked node. Each looks at the cluster, decides, and acts, and is safe to repeat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from threading import Event

from . import node as nodes
from .availability import Restarts, is_ready_elsewhere, take_turn
from .cluster import Cluster, ClusterError, Json, path
from .deployments import Deployment, last_replicas
from .eviction import Evictor, delete, evict
from .node import Node, NodeGone, Unmarked
from .pods import Budget, Budgets, Pod
from .policy import decide, done, last_replica, needs_hold, needs_spare, short, wants_exclusion
from .report import log
from .settings import Settings
from .traffic import Traffic
from .verdicts import PENDING, Reason, State, Verdict, removed
from .view import Terms, View
from .volumes import DETACH_SECONDS, Volumes
from .watch import Mirror

# Ready goes Unknown 40 s after a kubelet's last word. After this much more, it is not a blip.
UNREACHABLE_SECONDS = 120
# A pod that the scheduler chose just before the node was marked is bound within this time.
SETTLE_SECONDS = 0.2


@dataclass(frozen=True)
class Progress:
    done: bool
    # No pod is left to wait for.
    empty: bool = False
    unreachable: bool = False
    # What the drain waits for besides pods.
    waiting_for: str = ""
    # The pass has work under way, or a short wait of its own to see out.
    busy: bool = False


def is_unreachable(node: Node, now: float) -> bool:
    return node.ready == "Unknown" and now - node.ready_since >= UNREACHABLE_SECONDS


def _do_without(courtesy: str, error: ClusterError, now: float, terms: Terms) -> None:
    """Raises while there is hope and time. Past that, evicting without a courtesy beats not evicting at all."""
    if error.status != 403 and not terms.hurried and now < terms.half_time:
        raise error
    log.warning(f"Going on without {courtesy}", error=str(error))


class Drain:
    def __init__(
        self, cluster: Cluster, settings: Settings, node: Node, now: float, wake: Event, earlier: list[Json]
    ) -> None:
        self.node = take_turn(cluster, node) if settings.keep_available else node
        # The last word on each pod seen, by UID, including those that have gone.
        self.verdicts: dict[str, Verdict] = {}
        self._cluster, self._wake = cluster, wake
        self._nodes = Mirror(cluster, path("nodes"), Node.parse, wake, fieldSelector=f"metadata.name={node.name}")
        self._pods = Mirror(cluster, path("pods"), Pod.parse, wake, fieldSelector=f"spec.nodeName={node.name}")
        self._budgets = Mirror(cluster, path("policy/poddisruptionbudgets"), Budget.parse, wake)
        self._deployments = Mirror(cluster, path("apps/deployments"), Deployment.parse, wake)
        self._restarts = Restarts(cluster) if settings.keep_available else None
        self._traffic = Traffic(cluster, settings.load_balancer_hold)
        self._volumes = Volumes(cluster, node.name, wake)
        self._evictor = Evictor(wake, now, earlier)
        self._originals: Json = dict(node.mark.get("originals", {}))
        self.settled_at = now + SETTLE_SECONDS
        self._detach_by: float | None = None

    def step(self, now: float, terms: Terms) -> Progress:
        progress = self._pass(now, terms)
        if progress.done and not self._pods.fresh:
            # A watch can lag. Before the instance goes, look once more with a consistent list.
            self._pods.close()
            progress = self._pass(now, terms, watch=False)
            self._wake.set()
        return progress

    def _pass(self, now: float, terms: Terms, watch: bool = True) -> Progress:
        view = self._look(now, terms, watch)
        verdicts = decide(view, terms)
        if self._note_originals(verdicts):
            verdicts = decide(view := replace(view, originals=self._originals), terms)
        self._act(view, verdicts, terms)
        self._remember(verdicts)

        empty, unreachable = done(verdicts, unreachable=False), view.unreachable
        if now < self.settled_at or not done(verdicts, unreachable) or (unreachable and self._evictor.busy):
            self._detach_by = None
            holding = any((each.state, each.reason) == (State.WAITING, Reason.LOAD_BALANCER) for each in verdicts)
            return Progress(False, empty, busy=self._evictor.busy or holding or now < self.settled_at)
        if not (unreachable or terms.hurried):
            if volumes := self._detaching(view.pods, now):
                return Progress(False, empty, waiting_for=f"volume {', '.join(volumes[:5])} to detach", busy=True)
            if now < (self._traffic.hold_ends(self.node) or 0):
                return Progress(False, empty, waiting_for="load balancers to let go of the node", busy=True)
        return Progress(True, empty, unreachable)

    def _look(self, now: float, terms: Terms, watch: bool) -> View:
        self._evictor.collect(now)
        self._check_node()
        pods, budgets = self._pods.read(watch), Budgets(self._budgets.read())
        self._evictor.recall(pods, now)
        view = View(now, pods, budgets, self._evictor.attempts, self._originals, is_unreachable(self.node, now))
        try:
            if self._restarts and not terms.hurried:
                kept = last_replicas(pods, self._deployments.read(), self._volumes.claims)
                view = replace(view, kept=self._restarts.with_refusals(kept))
        except ClusterError as error:
            _do_without("keep_available", error, now, terms)
            self._restarts = None
        try:
            if self._traffic.applies(self.node, now):
                view = replace(view, local=self._traffic.local(pods, budgets))
        except ClusterError as error:
            _do_without("the load balancer hold", error, now, terms)
            self._traffic = Traffic(self._cluster, hold=0)
        return replace(view, cleared=frozenset(self._evictor.cleared), hold_ends=self._traffic.hold_ends(self.node))

    def _act(self, view: View, verdicts: list[Verdict], terms: Terms) -> None:
        node = self.node

        def remove(verdict: Verdict) -> Verdict | None:
            pod, dry_run = verdict.pod, needs_hold(verdict.pod, view, terms)
            if verdict.state is State.DELETE:
                delete(self._cluster, pod, terms.deadline - view.now)
                return None
            if (spare := needs_spare(pod, view, terms)) and not is_ready_elsewhere(self._cluster, node, spare):
                return last_replica(pod, spare, State.BLOCKED)
            evict(self._cluster, pod, dry_run=dry_run)
            return replace(verdict, reason=Reason.LOAD_BALANCER) if dry_run else None

        self._evictor.send(view, verdicts, remove)
        if self._traffic.applies(node, view.now) and (wanted := wants_exclusion(view, verdicts)) is not None:
            self.node = self._traffic.exclude(node, wanted, view.now)
        for each in verdicts:
            if self._restarts and each.reason is Reason.RESTARTING:
                self.node = self._restarts.start(self.node, each.pod, view.kept[each.pod.uid].deployment, view.now)

    def _check_node(self) -> None:
        current = next(iter(self._nodes.read()), None)
        if current is None or current.instance_id != self.node.instance_id:
            raise NodeGone(self.node.name)
        if int(current.version) >= int(self.node.version):  # The watch may be behind our own last write.
            self.node = current
        if not self.node.draining:
            raise Unmarked(current.name)

    def _note_originals(self, verdicts: list[Verdict]) -> bool:
        """Before a controller's first pod here is evicted, write down which pods it has here.

        Only for controllers that can put a replacement on this node. It is kept on the node, so that
        no later invocation takes a replacement for an original and evicts in a loop.
        """
        new: dict[str, list[str]] = {}
        for each in verdicts:
            pod = each.pod
            if pod.sticky and pod.owner and pod.owner.uid not in self._originals and each.state in PENDING:
                new.setdefault(pod.owner.uid, []).append(short(pod.uid))
        if new:
            self.node = nodes.amend(
                self._cluster, self.node, originals=lambda node: new | node.mark.get("originals", {})
            )
            self._originals = self.node.mark["originals"]
        return bool(new)

    def _remember(self, verdicts: list[Verdict]) -> None:
        present = {each.pod.uid: each for each in verdicts}
        for uid, last in (self.verdicts | present).items():
            # A pod that we evicted has left once it has stopped, whether or not its object lingers.
            if uid in present and last.reason is not Reason.FINISHED:
                self.verdicts[uid] = last
            elif (attempt := self._evictor.attempts.get(uid)) and (attempt.accepted or attempt.in_flight):
                self.verdicts[uid] = removed(attempt.verdict, gone=True)
            elif uid in present:
                self.verdicts[uid] = last
            else:
                self.verdicts[uid] = Verdict(last.pod, State.GONE, Reason.ALREADY_LEAVING, "It left by other means.")

    def _detaching(self, pods: Sequence[Pod], now: float) -> list[str]:
        self._detach_by = self._detach_by or now + DETACH_SECONDS
        had_volumes = self.node.has_volumes or any(each.pod.claims for each in self.verdicts.values())
        if not had_volumes or now >= self._detach_by:
            return []
        return self._volumes.detaching(pod for pod in pods if not pod.finished and pod.deleted_at is None)

    def close(self) -> None:
        self._evictor.close()
        for mirror in (self._nodes, self._pods, self._budgets, self._deployments, self._volumes.attachments):
            mirror.close()
