"""Reading the workloads that a drain has moved: their pods and, if those are too few, their controller."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from functools import partial

from ..model.deployment import failure_of
from ..model.pod import Pod
from ..model.selector import Selector
from ..model.wire import Json, batches
from ..model.workload import POD_NAME, Controller, Followed, known_as
from .cluster import Cluster, path, tolerating
from .reader import FEW_NAMESPACES, Reader

READABLE = {"Deployment": "apps/deployments", "ReplicaSet": "apps/replicasets", "StatefulSet": "apps/statefulsets"}
READ_AGAIN_SECONDS = 5
# This many values of a label keep a URL within 8 KB.
VALUES = 100


def pods_of(reader: Reader, followed: Sequence[Followed]) -> dict[str, list[Pod]]:
    """By their controller's UID. Workloads of one namespace that have the same label share a list."""
    is_scattered = len({each["namespace"] for each in followed}) > FEW_NAMESPACES
    values: dict[tuple[str, str], set[str]] = defaultdict(set)
    for each in followed:
        # One list across namespaces is quicker than a list in each of many, if a label keeps it short.
        namespace = "" if is_scattered and each["label"] else each["namespace"]
        values[namespace, each["label"]].update(each["values"])
    found: dict[str, dict[str, Pod]] = defaultdict(dict)
    for (namespace, label), wanted in sorted(values.items()):
        queries = [{"labelSelector": f"{label} in ({','.join(some)})"} for some in batches(sorted(wanted), VALUES)]
        for query in queries or [{}]:
            for pod in reader.mirror(path("pods", namespace), Pod.parse, True, **query).read():
                if pod.owner:
                    found[pod.owner.uid][pod.uid] = pod
    return {each["uid"]: list(found[each["uid"]].values()) for each in followed}


def evidence(
    cluster: Cluster, reader: Reader, followed: Sequence[Followed], thoroughly: Container[str] = ()
) -> Iterator[tuple[Followed, list[Pod], Controller | None]]:
    """The controllers with the UIDs in `thoroughly` are read even if they have all their pods."""
    listed = pods_of(reader, followed)
    for each in followed:
        pods, controller = listed[each["uid"]], None
        if each["label"] == POD_NAME:
            pods = [pod for pod in pods if pod.name in each["values"]]
        is_short = sum(pod.deleted_at is None and not pod.finished for pod in pods) < each["ready"]
        if is_short or each.get("restarted") or each["uid"] in thoroughly:
            controller = _controller(cluster, reader, each)
        if controller and each["label"] != POD_NAME:  # A Deployment that is updated has them in another ReplicaSet.
            old = each["uid"] if each.get("restarted") else None
            pods = [pod for pod in controller.pods if pod.owner and pod.owner.uid != old]
        yield each, pods, controller


def _controller(cluster: Cluster, reader: Reader, followed: Followed) -> Controller | None:
    kind, _, name = followed["known_as"].partition("/")
    if followed.get("foreign") or kind not in READABLE:
        return None
    url = path(READABLE[kind], followed["namespace"], name)
    found = reader.once(url, partial(_get_if_allowed, cluster, url), READ_AGAIN_SECONDS)
    if found == {}:
        return None
    if found is None or "deletionTimestamp" in found["metadata"]:
        return Controller(wants=0)
    spec = found["spec"]
    wants = spec.get("replicas", 1)
    if followed["label"] == POD_NAME:
        first = spec.get("ordinals", {}).get("start", 0)
        wants = sum(first <= int(each.rpartition("-")[2]) < first + wants for each in followed["values"])
    selector = Selector.from_api(spec["selector"]).to_text()
    selected = reader.mirror(path("pods", followed["namespace"]), Pod.parse, labelSelector=selector).read()
    return Controller(wants, [pod for pod in selected if known_as(pod) == (kind, name)], failure_of(found))


def _get_if_allowed(cluster: Cluster, url: str) -> Json | None:
    """Empty if it is forbidden. Where people apply the RBAC, an upgraded function has the old rules for a while."""
    with tolerating(403):
        return cluster.get(url)
    return {}
