"""What keep_available needs to know of a Deployment, and the pure part of its policy."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .cluster import Json
from .labels import Selector
from .pods import RESTARTED, Pod

SINGLE_NODE_MODES = {"ReadWriteOnce", "ReadWriteOncePod"}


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


def name_of(pod: Pod) -> tuple[str, str] | None:
    """A Deployment names its ReplicaSets after itself and the template's hash."""
    suffix = f"-{pod.labels.get('pod-template-hash')}"
    if pod.owner and pod.owner.kind == "ReplicaSet" and pod.owner.name.endswith(suffix):
        return pod.namespace, pod.owner.name.removesuffix(suffix)
    return None


@dataclass(frozen=True)
class Kept:
    deployment: Deployment
    # Why a restart cannot stand in for the eviction of a single replica.
    obstacle: str = ""


def last_replicas(
    pods: Iterable[Pod], deployments: Iterable[Deployment], claims: Callable[[Pod], list[Json]]
) -> dict[str, Kept]:
    """Of each Deployment's ready pods on a node, the one that stays until there is another elsewhere, by UID."""
    last = {name_of(pod): pod for pod in sorted(pods, key=lambda pod: pod.uid) if pod.ready and pod.deleted_at is None}
    kept = {}
    for each in deployments:
        if each.replicas and (pod := last.get((each.namespace, each.name))):
            kept[pod.uid] = Kept(each, _obstacle(pod, each, claims) if each.replicas == 1 else "")
    return kept


def _obstacle(pod: Pod, deployment: Deployment, claims: Callable[[Pod], list[Json]]) -> str:
    if any(SINGLE_NODE_MODES & set(claim.get("accessModes", ())) for claim in claims(pod)):
        return "it has a ReadWriteOnce volume"
    return "its replacement could land on this node" if pod.sticky else deployment.obstacle
