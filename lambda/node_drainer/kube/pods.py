"""The requests about pods, and what their refusals mean."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ..model.budget import Budget
from ..model.explain import by_budget
from ..model.pod import OVERDUE, Pod
from ..model.verdict import Reason, State, Verdict
from .cluster import Cluster, ClusterError, path


def scan(cluster: Cluster, namespace: str | None = None, **query: Any) -> Iterator[Pod]:
    return map(Pod.parse, cluster.each(path("pods", namespace), **query))


def on_node(cluster: Cluster, name: str) -> list[Pod]:
    return list(scan(cluster, fieldSelector=f"spec.nodeName={name}"))


def evict(cluster: Cluster, pod: Pod, dry_run: bool = False, as_seen: bool = False) -> None:
    unchanged = {"resourceVersion": pod.version} if as_seen and pod.version else {}
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        # A StatefulSet reuses the name for a pod that may be on another node by now.
        "deleteOptions": {"preconditions": {"uid": pod.uid} | unchanged},
    }
    query = {"dryRun": "All"} if dry_run else {}
    cluster.request("POST", path("pods", pod.namespace, pod.name) + "/eviction", body, **query)


def delete(cluster: Cluster, pod: Pod, seconds_left: float) -> None:
    # Never 0, which would drop the pod from the API without waiting for it to stop.
    grace = max(min(pod.grace, int(seconds_left)), 1)
    options = {"gracePeriodSeconds": grace, "preconditions": {"uid": pod.uid}}
    url = path("pods", pod.namespace, pod.name)
    with suppress(ClusterError):  # If the label matters, the deletion says so.
        cluster.request("PATCH", url, {"metadata": {"uid": pod.uid, "labels": {OVERDUE: "true"}}})
    cluster.request("DELETE", url, options)


def classify(pod: Pod, error: ClusterError, budgets: Sequence[Budget]) -> Verdict:
    """What a refused eviction means. No answer counts as gone: only a look at the pods says that."""
    causes = {cause.get("reason") for cause in error.details.get("causes", ())}
    message = str(error)
    if "NamespaceTerminating" in causes:
        return Verdict(pod, State.WAITING, Reason.NAMESPACE_TERMINATING, "Its namespace is being deleted, and it too.")
    if error.by_admission:
        return Verdict(pod, State.BLOCKED, Reason.WEBHOOK, message)
    if "more than one PodDisruptionBudget" in message:
        return Verdict(pod, State.BLOCKED, Reason.BUDGET_OVERLAP, message)
    if "DisruptionBudget" in causes or error.details.get("kind") == "poddisruptionbudget":
        return by_budget(pod, budgets[0]) if budgets else Verdict(pod, State.BLOCKED, Reason.BUDGET, message)
    if error.status == 403:
        remedy = "Grant the right that this names; `node-drainer rbac` prints the full set."
        return Verdict(pod, State.BLOCKED, Reason.FORBIDDEN, f"{message}. {remedy}")
    return Verdict(pod, State.WAITING, Reason.RETRYING, f"The eviction will be tried again: {message}")
