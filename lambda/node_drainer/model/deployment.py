"""A Deployment, and whether a rolling restart can move its pod without a gap."""

from dataclasses import dataclass

from .pod import RESTARTED, Pod
from .selector import Selector
from .wire import Json


@dataclass(frozen=True, slots=True)
class Deployment:
    namespace: str
    name: str
    selector: Selector
    replicas: int
    # Changes whenever a replica does, which is when to look again.
    version: str = ""
    # The restart annotation of its template.
    restarted: str = ""
    # Why a rolling restart would not bring up a new pod before the old one goes.
    obstacle: str = ""

    @classmethod
    def parse(cls, raw: Json) -> "Deployment":
        metadata, spec = raw["metadata"], raw["spec"]
        rolling = spec["strategy"].get("rollingUpdate", {})
        if spec["strategy"]["type"] == "Recreate":
            obstacle = "its strategy is Recreate"
        elif spec.get("paused"):
            obstacle = "it is paused"
        elif rolling.get("maxSurge") in (0, "0%"):
            obstacle = "its maxSurge is 0"
        elif _allows_one(rolling.get("maxUnavailable", 0)):
            obstacle = "its maxUnavailable lets the old pod go first"
        else:
            obstacle = ""
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            selector=Selector.from_api(spec["selector"]),
            replicas=spec.get("replicas", 1),
            version=metadata["resourceVersion"],
            restarted=spec["template"].get("metadata", {}).get("annotations", {}).get(RESTARTED, ""),
            obstacle=obstacle,
        )


def _allows_one(unavailable: int | str) -> bool:
    """Of a single replica. Kubernetes rounds a percentage down."""
    return int(unavailable.rstrip("%")) >= 100 if isinstance(unavailable, str) else unavailable >= 1


def name_of(pod: Pod) -> str:
    """The name of the pod's Deployment, if it has one. That names its ReplicaSets after itself and a hash."""
    suffix = f"-{pod.labels.get('pod-template-hash')}"
    if pod.owner and pod.owner.kind == "ReplicaSet" and pod.owner.name.endswith(suffix):
        return pod.owner.name.removesuffix(suffix)
    return ""
