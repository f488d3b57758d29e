"""A disruption budget, and the API server's rules for it."""

from dataclasses import dataclass

from .pod import Pod
from .selector import Selector
from .wire import Json, plain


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
    # Its limit is relative to the replicas that the pods' controllers want.
    relative: bool = False
    # The custom resource that owns it, such as a database cluster.
    operator: str = ""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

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
            error=plain(failures[0], 200) if failures else "",
            relative="maxUnavailable" in spec or isinstance(spec.get("minAvailable"), str),
            operator=_operator(metadata),
        )


def _operator(metadata: Json) -> str:
    for owner in metadata.get("ownerReferences", ()):
        # The group of a custom resource has a dot. Those of the built-in workloads have none.
        if "." in owner["apiVersion"].rpartition("/")[0]:
            return plain(f"{owner['kind']} {owner['name']}", 300)
    return ""
