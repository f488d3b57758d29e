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


def during_drains(cluster: Cluster, drains: Sequence[Record], overdue_if_before: float) -> list[Workload]:
    """A budget or keep_available holds such a drain until its deadline, and a refresh must not run that long."""
    followed = [
        (drain, each) for drain in drains if drain.started <= overdue_if_before for each in drain.followed or ()
    ]
    by_workload = _pods_by_workload(cluster, {each["namespace"] for _, each in followed})
    down = {}
    for drain, each in followed:
        theirs = by_workload[followed_title(each)]
        overdue = [pod for pod in _replacements(each, theirs) if int(drain.started) <= pod.created <= overdue_if_before]
        if overdue:
            down[followed_title(each)] = _entry(theirs, overdue)
    return list(down.values())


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
