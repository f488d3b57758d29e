"""Workloads that a drain moved and that are down now, whether or not that drain has ended."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..kube import pods
from ..kube.cluster import Cluster, path
from ..model.pod import Pod
from ..model.readiness import should_serve, subject
from ..model.record import Record
from ..model.workload import READABLE, Expected, Followed, Workload, followed_title, known_as, namespace_in, title

EXAMPLES = 3


class Move(NamedTuple):
    """A workload that a drain moved."""

    drain: Record
    title: str
    expected: Expected

    @property
    def namespace(self) -> str:
        return namespace_in(self.title)


def _pods_by_workload(cluster: Cluster, namespaces: Collection[str]) -> dict[str, list[Pod]]:
    """A restarted Deployment's new pod shares no label that we know with the old one, so namespaces are listed."""
    found = defaultdict(list)
    for namespace in sorted(namespaces):
        for pod in filter(should_serve, pods.scan(cluster, namespace)):
            found[subject(pod)].append(pod)
    return found


def _entry(theirs: Sequence[Pod], unready: Sequence[Pod]) -> Workload:
    kind, name = known_as(unready[0])
    return {
        "namespace": unready[0].namespace,
        "kind": kind,
        "name": name,
        "ready": sum(pod.ready for pod in theirs),
        "wanted": len(theirs),
        "message": f"Pod {unready[0].name}: {unready[0].trouble}",
        "pods": [{"name": pod.name, "trouble": pod.trouble} for pod in unready[:EXAMPLES]],
    }


def moved_by(drains: Iterable[Record]) -> list[Move]:
    return [Move(drain, *each) for drain in drains for each in drain.workloads_moved.items()]


def judge(cluster: Cluster, moves: Sequence[Move], now: float, timeout: int) -> tuple[list[Workload], list[str]]:
    """The workloads that are down, and the titles of those that may yet turn out to be."""
    by_workload = _pods_by_workload(cluster, {move.namespace for move in moves})
    down = {}
    doubted = set()
    for move in moves:
        theirs = by_workload[move.title]
        failed = _missed(move, theirs, [pod for pod in theirs if _has_failed(pod, now - timeout)])
        if failed:
            down[move.title] = _entry(theirs, failed)
        if _missed(move, theirs, [pod for pod in theirs if _is_unsteady(pod, now, timeout)]):
            doubted.add(move.title)
    return list(down.values()), sorted(doubted)


def _has_failed(pod: Pod, long_ago: float) -> bool:
    """One that keeps crashing may be ready for a while after each restart."""
    since = pod.created if pod.crashed_often and pod.failing else pod.since
    return not pod.ready and since <= long_ago


def _is_unsteady(pod: Pod, now: float, timeout: int) -> bool:
    """A young pod that has restarted may be between two crashes. Its age ends the doubt, so that a rollout ends."""
    young = now - pod.created < timeout * (2 if pod.crashed_often else 1)
    return not pod.ready or (pod.restarts > 0 and young)


def _missed(move: Move, theirs: Sequence[Pod], troubled: Sequence[Pod]) -> list[Pod]:
    """Those of the troubled pods that the drain made. One that stands for a pod which was unready does not count."""
    ended = move.drain.finished or float("inf")
    made = [pod for pod in troubled if int(move.drain.started) <= pod.created <= ended]
    if isinstance(move.expected, list):
        return [pod for pod in made if pod.name in move.expected]
    short = len(theirs) - len(troubled) < move.expected
    return [pod for pod in made if short or pod.restarted]


def still(cluster: Cluster, left_down: Sequence[Workload]) -> Iterator[Workload]:
    """`left_down` has the latest word on a workload first."""
    latest = {title(each): each for each in reversed(left_down)}
    by_workload = _pods_by_workload(cluster, {each["namespace"] for each in left_down})
    for name, workload in latest.items():
        theirs = by_workload[name]
        unready = [pod for pod in theirs if not pod.ready]
        if unready and len(theirs) - len(unready) < workload["wanted"]:
            yield _entry(theirs, unready)


def without_pods(cluster: Cluster, followed: Iterable[Followed]) -> Iterator[str]:
    """The workloads whose controller cannot even make the pods that it wants, as under a quota."""
    for each in {each["uid"]: each for each in followed if each["kind"] in READABLE}.values():
        controller = cluster.get(path(READABLE[each["kind"]], each["namespace"], each["name"]))
        if controller and controller.get("status", {}).get("replicas", 0) < controller["spec"].get("replicas", 1):
            yield followed_title(each)
