"""Passes over one marked node. Each looks at the cluster, decides, and acts, and is safe to repeat."""

from dataclasses import dataclass, replace
from threading import Event

from . import node as nodes
from .cluster import Cluster, Json, path
from .eviction import Evictor, delete, evict
from .node import Node, NodeGone
from .pods import Budget, Budgets, Pod
from .policy import Terms, View, decide, done, short
from .verdicts import PENDING, Reason, State, Verdict, leaving
from .volumes import DETACH_SECONDS, Volumes
from .watch import Mirror

# Ready goes Unknown 40 s after a kubelet's last word. After this much more, it is not a blip.
UNREACHABLE_SECONDS = 120
# A pod that the scheduler chose just before the node was marked is bound within this time.
SETTLE_SECONDS = 0.2


class Unmarked(Exception):
    """Someone took our marks off the node."""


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


class Drain:
    def __init__(self, cluster: Cluster, node: Node, now: float, wake: Event, earlier: list[Json]) -> None:
        self.node = node
        # The last word on each pod seen, by UID, including those that have gone.
        self.verdicts: dict[str, Verdict] = {}
        self._cluster, self._wake = cluster, wake
        self._nodes = Mirror(cluster, path("nodes"), Node.parse, wake, fieldSelector=f"metadata.name={node.name}")
        self._pods = Mirror(cluster, path("pods"), Pod.parse, wake, fieldSelector=f"spec.nodeName={node.name}")
        self._budgets = Mirror(cluster, path("policy/poddisruptionbudgets"), Budget.parse, wake)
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
        self._evictor.collect(now)
        self._check_node()
        pods = self._pods.read(watch)
        self._evictor.recall(pods, now)
        unreachable = is_unreachable(self.node, now)
        view = View(now, pods, Budgets(self._budgets.read()), self._evictor.attempts, self._originals, unreachable)
        verdicts = decide(view, terms)
        if self._note_originals(verdicts):
            verdicts = decide(replace(view, originals=self._originals), terms)
        self._evictor.send(verdicts, view.budgets, now, lambda each: self._remove(each, terms.deadline - now))
        self._remember(verdicts)

        empty = done(verdicts, unreachable=False)
        if now < self.settled_at or not done(verdicts, unreachable) or (unreachable and self._evictor.busy):
            self._detach_by = None
            return Progress(False, empty, busy=self._evictor.busy or now < self.settled_at)
        if not (unreachable or terms.hurried) and (volumes := self._detaching(pods, now)):
            return Progress(False, empty, waiting_for=f"volume {', '.join(volumes[:5])} to detach", busy=True)
        return Progress(True, empty, unreachable)

    def _remove(self, verdict: Verdict, seconds_left: float) -> None:
        if verdict.state is State.DELETE:
            delete(self._cluster, verdict.pod, seconds_left)
        else:
            evict(self._cluster, verdict.pod)

    def _check_node(self) -> None:
        current = next(iter(self._nodes.read()), None)
        if current is None or current.instance_id != self.node.instance_id:
            raise NodeGone(self.node.name)
        self.node = current
        if not current.marked:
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

        def change(node: Node) -> Json:
            if not node.marked:
                raise Unmarked(node.name)
            return {"metadata": nodes.annotate(node.mark | {"originals": new | node.mark.get("originals", {})})}

        if new:
            self._originals = nodes.update(self._cluster, self.node, change).mark["originals"]
        return bool(new)

    def _remember(self, verdicts: list[Verdict]) -> None:
        present = {each.pod.uid: each for each in verdicts}
        for uid, last in (self.verdicts | present).items():
            # A pod that we evicted has left once it has stopped, whether or not its object lingers.
            if uid in present and last.reason is not Reason.FINISHED:
                self.verdicts[uid] = last
            elif (attempt := self._evictor.attempts.get(uid)) and (attempt.accepted or attempt.in_flight):
                forced = attempt.verdict.reason is Reason.FORCED
                self.verdicts[uid] = (
                    replace(attempt.verdict, state=State.DELETED) if forced else leaving(last.pod, State.EVICTED)
                )
            elif uid in present:
                self.verdicts[uid] = last
            else:
                self.verdicts[uid] = Verdict(last.pod, State.GONE, Reason.ALREADY_LEAVING, "It left by other means.")

    def _detaching(self, pods: list[Pod], now: float) -> list[str]:
        self._detach_by = self._detach_by or now + DETACH_SECONDS
        had_volumes = self.node.has_volumes or any(each.pod.claims for each in self.verdicts.values())
        if not had_volumes or now >= self._detach_by:
            return []
        return self._volumes.detaching(pod for pod in pods if not pod.finished and pod.deleted_at is None)

    def close(self) -> None:
        self._evictor.close()
        for mirror in (self._nodes, self._pods, self._budgets, self._volumes.attachments):
            mirror.close()
