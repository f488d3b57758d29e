"""The workloads that a drain moves, as its record and its result have them."""

from collections import Counter
from collections.abc import Iterable
from typing import NotRequired

from typing_extensions import TypedDict

from .deployment import name_of
from .pod import Pod

POD_NAME = "statefulset.kubernetes.io/pod-name"
# The controllers that we may ask how many pods they want.
READABLE = {"ReplicaSet": "apps/replicasets", "StatefulSet": "apps/statefulsets"}

# What must come back of a workload: so many ready pods, or a StatefulSet's pods of these names.
Expected = int | list[str]


class Followed(TypedDict):
    """A controller whose pods were moved, and how it was before."""

    namespace: str
    kind: str
    name: str
    uid: str
    # As people know it, such as Deployment/web for one of its ReplicaSets.
    known_as: str
    # The label by which to list its pods, with the values to look for. Without one, its namespace is listed.
    label: str
    values: list[str]
    ready: int
    # When its youngest pod was made. Any that is younger is a replacement.
    youngest: float
    # Its Deployment is restarted, so the replacement will belong to another ReplicaSet.
    restarted: NotRequired[bool]
    # When its youngest pod was made, as of when it was first seen back.
    youngest_when_back: NotRequired[float]


class PodTrouble(TypedDict):
    name: str
    trouble: str
    # If it is ready, but on a node that is being drained too.
    leaving_node: NotRequired[str]


class Workload(TypedDict):
    """One that has not come back."""

    namespace: str
    kind: str
    name: str
    ready: int
    wanted: int
    message: str
    pods: list[PodTrouble]


def known_as(pod: Pod) -> tuple[str, str]:
    """The kind and name of the pod's workload. People know a ReplicaSet by its Deployment."""
    if name_of(pod):
        return "Deployment", name_of(pod)
    return (pod.owner.kind, pod.owner.name) if pod.owner else ("Pod", pod.name)


def title(workload: Workload) -> str:
    return f"{workload['kind']} {workload['namespace']}/{workload['name']}"


def followed_title(followed: Followed) -> str:
    kind, _, name = followed["known_as"].partition("/")
    return f"{kind} {followed['namespace']}/{name}"


def namespace_in(title: str) -> str:
    return title.partition(" ")[2].partition("/")[0]


def expected_of(followed: Iterable[Followed]) -> dict[str, Expected]:
    """A Deployment that is being updated has two ReplicaSets."""
    counts: Counter[str] = Counter()
    names: dict[str, Expected] = {}
    for each in followed:
        if each["label"] == POD_NAME:
            names[followed_title(each)] = each["values"]
        else:
            counts[followed_title(each)] += each["ready"]
    return {**counts, **names}


def not_back(workloads: list[Workload]) -> str:
    if not workloads:
        return "a workload did not come back."
    more = f" and {len(workloads) - 1} more" if len(workloads) > 1 else ""
    return f"{title(workloads[0])}{more} did not come back. {workloads[0]['message']}".strip()
