"""A Deployment or a StatefulSet, and whether a rolling restart can move its pod without a gap."""

from dataclasses import dataclass

from .pod import RESTARTED, Pod, claims_of, controller_of
from .selector import Selector
from .wire import Json, plain

# On a workload. "true" asks for a restart of its single replica, and "false" exempts it from keep_available.
KEEP_AVAILABLE = "node-drainer/keep-available"
EXEMPT_IT = f"If two cannot be ready at once, annotate it {KEEP_AVAILABLE}=false."


@dataclass(frozen=True, slots=True)
class Replicated:
    namespace: str
    name: str
    selector: Selector
    replicas: int
    ready: int
    # Changes whenever a replica does, which is when to read its pods again.
    version: str = ""
    wish: bool | None = None
    # The restart annotation of its template, and the claims that all its pods share.
    restarted: str = ""
    claims: tuple[str, ...] = ()
    # Why it is not to be restarted, and why its controller cannot make a pod.
    obstacle: str = ""
    failure: str = ""

    @classmethod
    def parse(cls, raw: Json) -> "Replicated":
        metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
        wish = metadata.get("annotations", {}).get(KEEP_AVAILABLE, "").strip().lower()
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            selector=Selector.from_api(spec["selector"]),
            replicas=spec.get("replicas", 1),
            ready=status.get("readyReplicas", 0),
            version=metadata["resourceVersion"],
            wish={"true": True, "false": False}.get(wish),
            restarted=spec["template"].get("metadata", {}).get("annotations", {}).get(RESTARTED, ""),
            claims=claims_of(spec["template"]["spec"]),
            obstacle=_obstacle(metadata, spec, status),
            failure=failure_of(raw),
        )


def failure_of(controller: Json) -> str:
    """Why it cannot make a pod."""
    conditions = controller.get("status", {}).get("conditions", ())
    return next((plain(each.get("message", ""), 300) for each in conditions if each["type"] == "ReplicaFailure"), "")


def _obstacle(metadata: Json, spec: Json, status: Json) -> str:
    strategy = spec.get("strategy", {})
    rolling = strategy.get("rollingUpdate", {})
    owner = controller_of(metadata)
    # A restart would make the release that is under way the one that `kubectl rollout undo` goes back to.
    is_seen = status.get("observedGeneration") == metadata.get("generation")
    releasing = not is_seen or status.get("updatedReplicas", 0) < status.get("replicas", 0)
    obstacles = {
        "its strategy is Recreate": strategy.get("type") == "Recreate",
        "it is paused": spec.get("paused"),
        "its maxSurge is 0": rolling.get("maxSurge") in (0, "0%"),
        "its maxUnavailable lets the old pod go first": _allows_one(rolling.get("maxUnavailable", 0)),
        f"{owner and owner['kind']} {owner and owner['name']} owns it": owner,
        "it is in the middle of a rollout": releasing,
    }
    return plain(next((words for words, applies in obstacles.items() if applies), ""), 300)


def _allows_one(unavailable: int | str) -> bool:
    """Of a single replica. Kubernetes rounds a percentage down."""
    return int(unavailable.rstrip("%")) >= 100 if isinstance(unavailable, str) else unavailable >= 1


def name_of(pod: Pod) -> str:
    """The name of the pod's Deployment, if it has one. That names its ReplicaSets after itself and a hash."""
    suffix = f"-{pod.labels.get('pod-template-hash')}"
    if pod.owner and pod.owner.kind == "ReplicaSet" and pod.owner.name.endswith(suffix):
        return pod.owner.name.removesuffix(suffix)
    return ""
