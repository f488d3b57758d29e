"""The workloads that a drain moves, as its record and its result have them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, NotRequired

from typing_extensions import TypedDict

from .deployment import name_of
from .notes import Notes
from .pod import Pod
from .wire import some_of

POD_NAME = "statefulset.kubernetes.io/pod-name"
TEMPLATE_HASH = "pod-template-hash"
REVISION = "controller-revision-hash"

NAMED = 20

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
    # How many ready pods it had before the rollout, if an autoscaler has added some since.
    usual: NotRequired[int]
    # Its controller is none that we can ask how many pods it wants.
    foreign: NotRequired[bool]
    # That controller named the pod's node, and seems to make no pod for any other.
    pinned: NotRequired[bool]
    # Of the pod that was moved: the revision of its template, how long it took to start, and its volume's zone.
    revision: NotRequired[str]
    took: NotRequired[float]
    zone: NotRequired[str]
    # What its annotation puts in the place of recovery_timeout.
    timeout: NotRequired[int]
    # What the next judgement must remember, for as long as the workload is not back.
    doubt: NotRequired["NotRecovered"]
    # It has been seen back, so only a failure concerns this drain from now on.
    back: NotRequired[bool]
    # It had no ready pod on another node, and when the last one here was evicted.
    alone: NotRequired[bool]
    left_at: NotRequired[float]


class NotRecovered(TypedDict):
    """What one judgement must remember for the next, while a workload is not back."""

    since: float
    # Since when it has lacked pods, with nothing on its way.
    short_since: NotRequired[float]
    down: NotRequired[bool]


@dataclass(frozen=True)
class Moved(Notes):
    """The workloads that a drain has moved."""

    key = "recovery"
    # It is None until the first pass.
    followed: list[Followed] | None = None
    # Recovery cannot be proved: `followed` may lack a workload, or a pod has come back on a leaving node.
    partly: bool = False
    # Each that was ever followed, by its title.
    expected: dict[str, Expected] = field(default_factory=dict)


class PodTrouble(TypedDict):
    name: str
    trouble: str


class Workload(TypedDict):
    """One that has not come back."""

    namespace: str
    kind: str
    name: str
    ready: int
    wanted: int
    message: str
    pods: list[PodTrouble]
    # All that it lacks is a node with room.
    no_room: NotRequired[bool]
    # Only the second pod of a restart is not ready.
    still_serves: NotRequired[bool]


class Controller(NamedTuple):
    # How many of the followed pods it wants, all that it has, and why it cannot make one.
    wants: int
    pods: Sequence[Pod] = ()
    failure: str = ""


def subject(pod: Pod) -> str:
    kind, name = known_as(pod)
    return f"{kind} {pod.namespace}/{name}"


def should_serve(pod: Pod) -> bool:
    """It is one of a workload's pods that a drain would move, and that should be ready."""
    if pod.owner is None or pod.agent or pod.mirror:
        return False
    return pod.runs_forever and not pod.finished and pod.deleted_at is None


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


def was_down(followed: Followed) -> bool:
    """Whether the last judgement of the workload found it down."""
    return followed.get("doubt", {}).get("down", False)


def not_back(workloads: Sequence[Workload]) -> str:
    if not workloads:
        return "a workload did not come back."
    down = [each for each in workloads if not each.get("still_serves")]
    serving = [title(each) for each in workloads if each.get("still_serves")]
    words = [f"{some_of(list(map(title, down)), NAMED)} did not come back."] if down else []
    if serving:
        words.append(f"The new pods of {some_of(serving, NAMED)} are not ready, and the old ones still serve.")
    return " ".join([*words, (down or workloads)[0]["message"]]).strip()
