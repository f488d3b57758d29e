"""Pods and disruption budgets, cut down to what a drain needs to know."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from .clock import from_text
from .cluster import Json
from .labels import Selector
from .node import TAINT

# The priority of system-cluster-critical. system-node-critical is above it.
CRITICAL_PRIORITY = 2_000_000_000
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
# On the template of a Deployment that we restarted, and so on its new pods.
RESTARTED = "node-drainer/restarted-for"
_LET_FINISH = {
    "karpenter.sh/do-not-disrupt": ("true",),
    "cluster-autoscaler.kubernetes.io/safe-to-evict": ("false", "on-completion"),
}


@dataclass(frozen=True, slots=True)
class Owner:
    kind: str
    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    labels: Mapping[str, str]
    node: str = ""
    owner: Owner | None = None
    phase: str = "Running"
    ready: bool = True
    grace: int = 30
    # When its grace period ends, once it is being deleted.
    deleted_at: float | None = None
    finalizers: tuple[str, ...] = ()
    mirror: bool = False
    critical: bool = False
    # The annotation that asks to let it finish, if it is a pod that can.
    let_finish: str = ""
    # Its replacement can land on a marked node.
    sticky: bool = False
    empty_dir: bool = False
    claims: tuple[str, ...] = ()
    restarted: str = ""

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @classmethod
    def parse(cls, raw: Json) -> "Pod":
        metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
        annotations, volumes = metadata.get("annotations", {}), spec.get("volumes", ())
        owner = next((each for each in metadata.get("ownerReferences", ()) if each.get("controller")), None)
        asks = [key for key, values in _LET_FINISH.items() if annotations.get(key) in values]
        claims = [each["persistentVolumeClaim"]["claimName"] for each in volumes if "persistentVolumeClaim" in each]
        claims += [f"{metadata['name']}-{each['name']}" for each in volumes if "ephemeral" in each]
        # A creator that sets nodeName goes past the scheduler, and so past every taint.
        pinned = any(
            "f:nodeName" in each.get("fieldsV1", {}).get("f:spec", {}) for each in metadata.get("managedFields", ())
        )
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            labels=metadata.get("labels", {}),
            node=spec.get("nodeName", ""),
            owner=Owner(owner["kind"], owner["name"], owner["uid"]) if owner else None,
            phase=status.get("phase", "Pending"),
            ready=any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", ())),
            grace=spec.get("terminationGracePeriodSeconds", 30),
            deleted_at=from_text(metadata["deletionTimestamp"]) if "deletionTimestamp" in metadata else None,
            finalizers=tuple(metadata.get("finalizers", ())),
            mirror="kubernetes.io/config.mirror" in annotations,
            critical=spec.get("priority", 0) >= CRITICAL_PRIORITY,
            let_finish=asks[0] if asks and spec.get("restartPolicy") in ("Never", "OnFailure") else "",
            sticky=pinned or all(tolerates(spec.get("tolerations", ()), taint) for taint in (TAINT, CORDON)),
            empty_dir=any("emptyDir" in each for each in volumes),
            claims=tuple(claims),
            restarted=annotations.get(RESTARTED, ""),
        )


def tolerates(tolerations: Iterable[Json], taint: Mapping[str, str]) -> bool:
    return any(
        each.get("key", "") in ("", taint["key"])
        and each.get("effect", "") in ("", taint["effect"])
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
        for each in tolerations
    )


@dataclass(frozen=True, slots=True)
class Budget:
    namespace: str
    name: str
    selector: Selector
    version: str
    allowed: int
    healthy: int
    needed: int
    expected: int
    always_allow_unhealthy: bool = False
    # Its status describes its present spec.
    current: bool = True
    # Why the disruption controller cannot work it out.
    error: str = ""

    @property
    def never_allows(self) -> bool:
        return self.current and not self.allowed and (bool(self.error) or 0 < self.expected <= self.needed)

    def is_spent_by(self, pod: Pod) -> bool:
        """Whether evicting the pod needs a disruption, by the API server's own rules."""
        return pod.ready or not (self.always_allow_unhealthy or self.healthy >= self.needed > 0)

    @classmethod
    def parse(cls, raw: Json) -> "Budget | None":
        metadata, spec, status = raw["metadata"], raw.get("spec", {}), raw.get("status", {})
        if spec.get("selector") is None:  # No selector selects nothing. An empty one selects everything.
            return None
        failures = [c.get("message", "") for c in status.get("conditions", ()) if c["reason"] == "SyncFailed"]
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            selector=Selector.from_api(spec["selector"]),
            version=metadata["resourceVersion"],
            allowed=max(status.get("disruptionsAllowed", 0), 0),
            healthy=status.get("currentHealthy", 0),
            needed=status.get("desiredHealthy", 0),
            expected=status.get("expectedPods", 0),
            always_allow_unhealthy=spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
            current=bool(failures) or status.get("observedGeneration", 0) >= metadata.get("generation", 0),
            error=failures[0][:200] if failures else "",
        )


class Budgets:
    """Budgets by namespace, to find those that guard a pod."""

    def __init__(self, budgets: Iterable[Budget] = ()) -> None:
        self._by_namespace: dict[str, list[Budget]] = {}
        for budget in sorted(budgets, key=lambda each: each.name):
            self._by_namespace.setdefault(budget.namespace, []).append(budget)

    def guarding(self, pod: Pod) -> list[Budget]:
        if pod.phase == "Pending":  # The API server consults no budget for these.
            return []
        return [each for each in self._by_namespace.get(pod.namespace, ()) if each.selector.matches(pod.labels)]
