"""Whether a moved workload is back: it has as many steady pods as before, or as it now wants if that is fewer.

A false alarm holds a whole group, so it is down only on evidence.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from ..model import timing
from ..model.deployment import EXEMPT_IT
from ..model.pod import START_SECONDS, Pod
from ..model.workload import POD_NAME, TEMPLATE_HASH, Controller, Followed, NotRecovered, PodTrouble, Workload

EXAMPLES = 3
# Each pod has its own clock, so pods that are made again and again would never be late without this.
CHURN_SECONDS = 3600
VANISHED_SECONDS = 30
# The scheduler's words for a node that is full.
_NO_ROOM = re.compile("Insufficient|Too many pods|free ports|anti-affinity|topology spread|max volume count")


class WorkloadStatus(Enum):
    BACK = auto()
    STARTING = auto()
    DOWN = auto()
    UNKNOWN = auto()


class Judged(NamedTuple):
    # With what the next judgement must remember.
    followed: Followed
    status: WorkloadStatus
    steady: Sequence[Pod]
    unsteady: Sequence[Pod] = ()
    # None if it is back.
    workload: Workload | None = None
    # It may yet come back, but not just by waiting.
    stuck: bool = False
    # Those of the unsteady that crash-loop or are late.
    failed: Sequence[Pod] = ()

    @property
    def is_replaced(self) -> bool:
        """The pods that this drain moved are back. The workload may still lack those that a later drain has moved."""
        followed = self.followed
        # Only a ReplicaSet makes each replacement at once, so that a pod's age tells which drain it stands for.
        if self.status is not WorkloadStatus.STARTING or self.stuck or followed["label"] != TEMPLATE_HASH:
            return self.status is WorkloadStatus.BACK
        made_by = followed.get("left_at", float("inf")) + timing.SKEW
        later = [pod for pod in self.unsteady if pod.created > made_by and not pod.restarts]
        has_moved = any(followed["youngest"] < pod.created <= made_by for pod in self.steady)
        return has_moved and len(later) == len(self.unsteady) and len(self.steady) + len(later) >= followed["ready"]

    @property
    def lacks_room(self) -> bool:
        return self.workload is not None and self.workload.get("no_room", False)


def crash_loops(pod: Pod) -> bool:
    return pod.crashed_often and pod.failing


def _lacks_room(pod: Pod) -> bool:
    """One more node like those that the cluster has would take it."""
    return pod.unschedulable and _NO_ROOM.search(pod.trouble) is not None


def _by_steadiness(followed: Followed, pods: Sequence[Pod], now: float) -> tuple[list[Pod], list[Pod]]:
    """Once a moved pod with no probe has stayed up on a node, the next one there need not prove that again."""
    steady = [pod for pod in pods if pod.is_steady(now)]
    if len(steady) == sum(pod.ready for pod in pods):
        return steady, [pod for pod in pods if not pod.ready]
    # A StatefulSet's members each have data of their own.
    tried = {pod.node for pod in steady if pod.created > followed["youngest"] and followed["label"] != POD_NAME}
    unsteady: list[Pod] = []
    for pod in (each for each in pods if not each.is_steady(now)):
        (steady if pod.ready and not pod.restarts and pod.node in tried else unsteady).append(pod)
    return steady, unsteady


def judge(followed: Followed, pods: Sequence[Pod], controller: Controller | None, now: float, timeout: int) -> Judged:
    """`controller` is None if it was not asked, or cannot be."""
    live = [pod for pod in pods if pod.deleted_at is None and not pod.finished]
    steady, unsteady = _by_steadiness(followed, live, now)
    wanted = min(followed["ready"], controller.wants) if controller else followed["ready"]
    followed, timeout = followed.copy(), followed.get("timeout", timeout)
    before = followed.pop("doubt", NotRecovered(since=now))
    # The pods that an autoscaler has added may have taken the room. That leaves it no worse off than it was.
    is_as_before = len(steady) >= followed.get("usual", wanted) and len(live) >= wanted
    if len(steady) >= wanted or (is_as_before and all(map(_lacks_room, unsteady))):
        return Judged(followed, WorkloadStatus.BACK, steady)
    allowance = max(timeout, 2 * followed.get("took", 0))

    def has_failed(pod: Pod) -> bool:
        # A pod's time to start begins once its images are there.
        began = max(pod.since, before["since"], 0 if pod.restarts else pod.started)
        patience = max(allowance, START_SECONDS if pod.is_pulling else pod.start_allowance)
        return crash_loops(pod) or (now >= began + patience and not pod.ready)

    unsteady.sort(key=lambda pod: (not has_failed(pod), pod.ready))
    failed = list(filter(has_failed, unsteady))
    # A StatefulSet makes a pod only once the old one has gone, and the one before it is ready.
    family = [pod for pod in (*pods, *(controller.pods if controller else ())) if not pod.finished]
    stopping = any(pod.deleted_at is not None and now < pod.deleted_at + timing.SKEW for pod in family)
    starting = any(pod.deleted_at is None and not pod.ready and not has_failed(pod) for pod in family)
    followed["doubt"] = not_recovered = NotRecovered(since=before["since"])
    if len(live) < wanted and not (stopping or starting):
        not_recovered["short_since"] = before.get("short_since", now)
    # Nothing can be asked whether an operator still wants a workload that was down and has lost its pods.
    if (
        before.get("down")
        and not (controller or live)
        and now >= not_recovered.get("short_since", now) + VANISHED_SECONDS
    ):
        before, not_recovered["short_since"] = NotRecovered(since=before["since"]), now - timeout
    stays_short = now >= not_recovered.get("short_since", float("inf")) + (0 if followed.get("pinned") else timeout)
    churns = now >= not_recovered["since"] + allowance + CHURN_SECONDS and any(
        pod.created > not_recovered["since"] for pod in unsteady
    )
    too_few_left = bool(failed) and len(live) - len(failed) < wanted and not stopping
    status = WorkloadStatus.UNKNOWN if stays_short else WorkloadStatus.STARTING
    # A restart whose pod cannot be made or placed is taken back, and the old pod serves meanwhile.
    spared = followed.get("restarted") and not any(pod.node for pod in unsteady)
    # Between two crashes a pod is ready, so what was down stays so until it is back.
    if before.get("down") or churns or (not spared and (too_few_left or (stays_short and controller))):
        status = WorkloadStatus.DOWN
        not_recovered["down"] = True
    failure = controller.failure if controller else ""
    workload = describe(followed, len(steady), wanted, unsteady, failure)
    # A StatefulSet makes no pod while an earlier member has no room.
    unplaced = unsteady or [pod for pod in family if pod.deleted_at is None and not pod.ready]
    stuck = bool(failure) or any(pod.failing for pod in unsteady) or any(pod.unschedulable for pod in unplaced)
    if unplaced and all(map(_lacks_room, unplaced)):
        workload["no_room"] = True
    return Judged(followed, status, steady, unsteady, workload, stuck, failed)


def describe(followed: Followed, ready: int, wanted: int, unsteady: Sequence[Pod], failure: str) -> Workload:
    def trouble(pod: Pod) -> str:
        if pod.unschedulable and "zone" in followed:
            return f"Its volume is in {followed['zone']}, where no node can take it: {pod.trouble}"
        return pod.trouble or (
            f"It has restarted {pod.restarts} times." if pod.restarts else "It has yet to stay ready."
        )

    pods: list[PodTrouble] = [{"name": pod.name, "trouble": trouble(pod)} for pod in unsteady[:EXAMPLES]]
    kind, _, name = followed["known_as"].partition("/")
    message = f"Pod {pods[0]['name']}: {pods[0]['trouble']}" if pods else "Its controller has made no replacement."
    if followed.get("restarted") and any(pod.main_runs for pod in unsteady):
        message += f" {EXEMPT_IT}"
    workload = Workload(
        namespace=followed["namespace"],
        kind=kind,
        name=name,
        ready=ready,
        wanted=wanted,
        message=failure or message,
        pods=pods,
    )
    if followed.get("restarted"):
        workload["still_serves"] = True
    return workload
