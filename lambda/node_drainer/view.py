"""What the decision step is given: the terms of the drain, and the node as one pass sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .deployments import Kept
from .labels import Selector
from .pods import Budgets, Pod
from .verdicts import State, Verdict

# Time for a last-moment eviction to reach the kubelet.
MARGIN_SECONDS = 5


@dataclass(frozen=True)
class Terms:
    """What holds for the whole of one drain."""

    started: float
    deadline: float
    skip: Selector | None = None
    force: bool = False
    # Under a Spot notice there is no time for optional waits.
    hurried: bool = False

    @property
    def half_time(self) -> float:
        return (self.started + self.deadline) / 2

    def last_call(self, pod: Pod) -> float:
        """The last moment that leaves the pod its grace period, but not before half time."""
        return max(self.half_time, self.deadline - pod.grace - MARGIN_SECONDS)


@dataclass(frozen=True)
class Attempt:
    """What came of the last try at removing a pod."""

    verdict: Verdict
    in_flight: bool = False
    # `View.versions` at the time. Until a budget's changes, it does not reflect this attempt.
    versions: tuple[str, str] = ("", "")

    @property
    def accepted(self) -> bool:
        return self.verdict.state is State.TERMINATING


@dataclass(frozen=True)
class View:
    """The node as one pass sees it."""

    now: float
    pods: Sequence[Pod]
    budgets: Budgets = field(default_factory=Budgets)
    attempts: Mapping[str, Attempt] = field(default_factory=dict)
    # For each controller whose replacements can land here, the pods that it had here to begin with.
    originals: Mapping[str, Sequence[str]] = field(default_factory=dict)
    unreachable: bool = False
    # With keep_available, each Deployment's last ready pod here, by UID.
    kept: Mapping[str, Kept] = field(default_factory=dict)
    # Pods that lose their traffic when the node leaves load balancers, and those known to be evictable.
    local: frozenset[str] = frozenset()
    cleared: frozenset[str] = frozenset()
    # When load balancers will have let go of the node. None while it is still in them.
    hold_ends: float | None = None

    def versions(self, pod: Pod) -> tuple[str, str]:
        """Of the pod's budgets and its Deployment. What they refused is worth another try once they change."""
        kept = self.kept.get(pod.uid)
        return ",".join(each.version for each in self.budgets.guarding(pod)), kept.deployment.version if kept else ""
