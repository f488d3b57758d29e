"""Which workloads a drain follows, how they were before it, and where their pods are read."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ...drain.safeguard import Site
from ...kube.cluster import path
from ...model.pod import Pod
from ...model.readiness import should_serve, subject
from ...model.verdict import Reason, Verdict
from ...model.workload import (
    POD_NAME,
    Followed,
    followed_title,
    known_as,
)

TEMPLATE_HASH = "pod-template-hash"
# Labels that the pods of a Deployment usually keep from one ReplicaSet to the next.
APP_LABELS = ("app.kubernetes.io/instance", "app.kubernetes.io/name", "app")


def should_come_back(pod: Pod, now: float) -> bool:
    return should_serve(pod) and pod.ready and not pod.is_between_crashes(now)


def following(known: dict[str, Followed], verdicts: Iterable[Verdict]) -> dict[str, Followed]:
    """What is followed once these pods are too."""
    followed = dict(known)
    for verdict in verdicts:
        pod = verdict.pod
        assert pod.owner
        restarted = verdict.reason is Reason.RESTARTING
        # A StatefulSet's pod comes back under its own name, whatever the others do meanwhile.
        labels = APP_LABELS if restarted else (POD_NAME, TEMPLATE_HASH)
        label = next(filter(pod.labels.get, labels), "")
        entry = followed.get(pod.owner.uid)
        if pod.owner.uid in known and (label != POD_NAME or pod.labels[label] in followed[pod.owner.uid]["values"]):
            continue
        values = {*(entry["values"] if entry else ()), *([pod.labels[label]] if label else ())}
        followed[pod.owner.uid] = {
            "namespace": pod.namespace,
            "kind": pod.owner.kind,
            "name": pod.owner.name,
            "uid": pod.owner.uid,
            "known_as": "/".join(known_as(pod)),
            "label": label,
            "values": sorted(values),
            "ready": entry["ready"] + 1 if entry else 1,
            "youngest": pod.created,
            "restarted": restarted,
        }
    return followed


def count(site: Site, new: Sequence[Followed], now: float) -> None:
    """Add the pods on other nodes to what must come back. A restart may have made its second pod already."""
    shared = [each for each in new if each["label"] != POD_NAME and not each.get("restarted")]
    pods = pods_of(site, shared, watch=False)
    for followed in shared:
        theirs = pods[followed["uid"]]
        followed["ready"] = max(followed["ready"], sum(should_come_back(pod, now) for pod in theirs))
        followed["youngest"] = max([followed["youngest"], *(pod.created for pod in theirs)])


def pods_of(site: Site, followed: Sequence[Followed], watch: bool) -> dict[str, list[Pod]]:
    """By their controller's UID. Workloads of one namespace that have the same label share a list."""
    wanted = {(each["namespace"], each["label"]) for each in followed}
    found: dict[str, dict[str, Pod]] = defaultdict(dict)
    for namespace, label in sorted(wanted):
        alike = [each for each in followed if (each["namespace"], each["label"]) == (namespace, label)]
        values = sorted({value for each in alike for value in each["values"]})
        if watch:  # The first selector serves to the end, so that no watch is opened twice.
            values = site.reader.once(("values", namespace, label, site.record.emptied), values.copy)
        query = {"labelSelector": f"{label} in ({','.join(values)})"} if label else {}
        mirror = site.reader.mirror(path("pods", namespace), Pod.parse, watch, **query)
        for pod in mirror.read(consistent=not watch):
            if pod.owner:
                found[pod.owner.uid][pod.uid] = pod
                found[subject(pod)][pod.uid] = pod
    keys = {each["uid"]: followed_title(each) if each.get("restarted") else each["uid"] for each in followed}
    return {uid: list(found[key].values()) for uid, key in keys.items()}
