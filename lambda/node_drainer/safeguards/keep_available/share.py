"""Keeping two thirds of a Deployment that has no budget. Its pods ask just before their evictions, several at once."""

from collections.abc import Callable
from dataclasses import replace
from threading import Lock

from ...drain.safeguard import DrainContext
from ...health.share import to_spare
from ...kube import nodes, pods
from ...model.deployment import Replicated
from ...model.pod import Pod
from ...model.workload import Moved, followed_title, subject

# One read of the workload serves all the pods that ask within this time.
FRESH_SECONDS = 1


class Share:
    def __init__(self, context: DrainContext) -> None:
        self._context = context
        self._lock = Lock()
        # The most ready pods that the workload has had on the node, and the UIDs of those that have been let go.
        self.on_this_node = 0
        self._let_go: set[str] = set()
        # As of the last read: its time, and the workload's version then.
        self._read: tuple[float, str] = (float("-inf"), "")
        self._to_spare = 0
        self._has_one_that_stays = False
        # The last pod that asked was refused for the sake of the two thirds.
        self.is_used_up = False
        # When the next pod that is ready counts as steady.
        self.settles_at = float("inf")

    def lets_go(self, workload: Replicated, pod: Pod, as_the_last: Callable[[], bool] | None = None) -> bool:
        """`as_the_last` has the final word if no other ready pod is sure to stay."""
        with self._lock:
            read_at, version = self._read
            is_stale = self._context.clients.clock.now() >= read_at + FRESH_SECONDS or version != workload.version
            if is_stale or pod.uid in self._let_go:  # It may have had a dry run, or been refused.
                self._let_go.discard(pod.uid)
                self._read_again(workload, pod)
            self.is_used_up = self._to_spare < 1 and (self._has_one_that_stays or as_the_last is None)
            may_go = (self._has_one_that_stays or as_the_last is None or as_the_last()) and self._to_spare > 0
            if may_go:
                self._to_spare -= 1
                self._let_go.add(pod.uid)
            return may_go

    def _read_again(self, workload: Replicated, pod: Pod) -> None:
        context, title, now = self._context, subject(pod), self._context.clients.clock.now()
        selected = pods.scan(context.clients.cluster, pod.namespace, labelSelector=workload.selector.to_text())
        theirs = [each for each in selected if not each.finished and subject(each) == title]
        theirs = [replace(each, deleted_at=now) if each.uid in self._let_go else each for each in theirs]
        elsewhere = [each for each in theirs if each.is_steady(now) and each.node != context.node.name]
        # The nodes are read after the pods. If one is not ahead of us now, its drain has not taken its pods.
        ahead = nodes.ahead_of(context.clients.cluster, context.node, {each.node for each in elsewhere})
        promised = sum(each.node in ahead for each in elsewhere)
        followed = (each for each in context.record.notes(Moved).followed or () if followed_title(each) == title)
        usual = next((each.get("usual") for each in followed), None)
        self._to_spare = (
            to_spare(theirs, workload.replicas, self.on_this_node, usual, context.record.started, now) - promised
        )
        self._has_one_that_stays = promised < len(elsewhere)
        unsteady = (each for each in theirs if each.serving and not each.is_steady(now))
        self.settles_at = min((each.steady_at for each in unsteady), default=float("inf"))
        self._read = now, workload.version
