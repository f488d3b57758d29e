"""Workloads that a drain moved and that are down now, whether or not that drain has ended."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from ..kube import pods
from ..kube.cluster import Cluster, path
from ..model.pod import Pod
from ..model.readiness import should_serve, subject
from ..model.record import Record
from ..model.workload import POD_NAME, READABLE, Followed, Workload, followed_title, known_as, title

EXAMPLES = 3
CRASH_LOOP_RESTARTS = 3

# A drain, and a workload that it moved.
Move = tuple[Record, Followed]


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
    return [(drain, each) for drain in drains for each in (*(drain.followed or ()), *drain.came_back)]


def judge(cluster: Cluster, moves: Sequence[Move], overdue_if_before: float) -> tuple[list[Workload], bool]:
    """The workloads that are down, and whether any other has a replacement that is not ready just now."""
    by_workload = _pods_by_workload(cluster, {each["namespace"] for _, each in moves})
    down = {}
    in_doubt = False
    for drain, each in moves:
        theirs = by_workload[followed_title(each)]
        unready = [pod for pod in _replacements(each, theirs) if _was_made_during(drain, pod)]
        overdue = [pod for pod in unready if _failing_since(pod) <= overdue_if_before]
        in_doubt |= bool(unready)
        if overdue:
            down[followed_title(each)] = _entry(theirs, overdue)
    return list(down.values()), in_doubt


def _was_made_during(drain: Record, pod: Pod) -> bool:
    return int(drain.started) <= pod.created <= (drain.finished or float("inf"))


def _failing_since(pod: Pod) -> float:
    """A pod that keeps crashing may be ready for a while after each restart."""
    return pod.created if pod.restarts >= CRASH_LOOP_RESTARTS else pod.unready_since


def _replacements(followed: Followed, theirs: Sequence[Pod]) -> list[Pod]:
    """Those that are not ready. One that only stands for a pod which was unready before does not count."""
    unready = [pod for pod in theirs if not pod.ready]
    if followed["label"] == POD_NAME:
        return [pod for pod in unready if pod.name in followed["values"]]
    short = len(theirs) - len(unready) < followed["ready"]
    return [pod for pod in unready if short or pod.restarted]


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
