"""What the decision step is given: the terms of the drain, and the node as one pass sees it."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from .budget import Budget
from .catalog import Catalog
from .node import Node
from .pod import Pod
from .selector import Selector
from .verdict import Confirm, Method, Reason, State, Verdict, Why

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
    is_spot: bool = False
    last: Selector | None = None
    # With on_timeout: wait, until when the instance may be kept for a pod's sake, and whether it outlives that too.
    longest: float = 0
    retains: bool = False
    # In a teardown, when the pods of Deployments and StatefulSets must go.
    teardown_at: float = float("inf")

    @property
    def half_time(self) -> float:
        return (self.started + self.deadline) / 2

    def last_call(self, pod: Pod) -> float:
        """The last moment that leaves the pod its grace period, but not before half time."""
        last_moment = max(self.half_time, self.deadline - pod.grace - MARGIN_SECONDS)
        return min(last_moment, self.teardown_at) if pod.is_replica else last_moment


class Answer(Enum):
    IN_FLIGHT = auto()
    ACCEPTED = auto()
    # A dry run passed.
    DRY_RUN_PASSED = auto()
    REFUSED = auto()
    # Refused because of a budget or a confirmation, so only until `View.versions` changes.
    NOT_YET = auto()


@dataclass(frozen=True, slots=True)
class Attempt:
    """The last request for a pod, and what came of it."""

    verdict: Verdict
    answer: Answer
    # `View.versions` at the time. Until a budget's changes, it does not reflect this attempt.
    versions: tuple[str, str] = ("", "")

    def was(self, method: Method) -> bool:
        return self.verdict.request is not None and self.verdict.request.method is method


@dataclass(frozen=True, slots=True)
class Wait:
    """Why a pod or the empty node must stay for now."""

    message: str
    # When it ends by itself, if that is known. An invocation stays for that moment.
    until: float | None = None
    # Nothing in the cluster can end it sooner, so it needs no invocation until then.
    is_idle: bool = False
    # Something would fail without the node itself, so this wait is worth keeping the instance for.
    keeps: bool = False


@dataclass(frozen=True, slots=True)
class Advice:
    """What a safeguard asks for one pod."""

    # Do not evict it yet.
    wait: Why | None = None
    # It is blocked if the wait will not end without a person's help.
    state: State = State.WAITING
    # Try its eviction only as a dry run.
    dry_run: Why | None = None
    confirm: Confirm | None = None
    # What to tell its owner if it is evicted without the above.
    note: Why | None = None
    # Its replacement fails, so its wait or confirmation is worth keeping the instance for.
    keeps: bool = False
    # It may go only because of how it is now, so its eviction must fail if that has changed.
    as_seen: bool = False

    def merged(self, later: "Advice") -> "Advice":
        """Where two safeguards advise the same thing, the first has its say."""
        return Advice(
            wait=self.wait or later.wait,
            state=self.state if self.wait else later.state,
            dry_run=self.dry_run or later.dry_run,
            confirm=self.confirm or later.confirm,
            note=self.note or later.note,
            keeps=self.keeps or (later.keeps and not self.wait),
            as_seen=self.as_seen or later.as_seen,
        )


NO_ADVICE = Advice()


@dataclass(frozen=True)
class View:
    now: float
    terms: Terms
    node: Node
    pods: Sequence[Pod]
    budgets: Catalog[Budget] = field(default_factory=Catalog)
    # These two are by UID.
    attempts: Mapping[str, Attempt] = field(default_factory=dict)
    advice: Mapping[str, Advice] = field(default_factory=dict)
    # For each family of pods whose replacements can land here, the pods that it had here to begin with.
    originals: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The short UIDs of the replacements that are evicted all the same, since the node is about to go.
    last_round: Container[str] = ()
    # The short UIDs of the pods whose real eviction has been refused, and the budgets that our evictions have used.
    asked: Mapping[str, str] = field(default_factory=dict)
    drawn_on: Container[str] = ()
    # False in a drain that could not mark its node.
    marked: bool = True
    # Its pods have no other node, so keeping this one would help none of them.
    has_no_other_node: bool = False
    # By the name of a budget that allows nothing, a pod that it is waiting for.
    culprits: Mapping[str, Pod] = field(default_factory=dict)

    @property
    def unreachable(self) -> bool:
        return self.node.is_unreachable(self.now)

    @property
    def skips_waits(self) -> bool:
        """Under a Spot notice and on a dead node, no optional wait does any good."""
        return self.terms.is_spot or self.unreachable

    def has_time(self, pod: Pod) -> bool:
        return not self.skips_waits and self.now < self.last_call(pod, self.advice.get(pod.uid, NO_ADVICE).keeps)

    def last_call(self, pod: Pod, protected: bool) -> float:
        ordinary = self.terms.last_call(pod)
        if not (protected and self.terms.longest) or self.has_no_other_node:
            return ordinary
        return float("inf") if self.terms.retains else max(ordinary, self.terms.longest - pod.grace - MARGIN_SECONDS)

    def protects(self, verdict: Verdict) -> bool:
        """Whether keeping the instance spares this pod harm. An eviction that merely fails does not lift a budget."""
        reason = self.asked.get(verdict.pod.short_uid, "") if verdict.reason is Reason.RETRYING else verdict.reason
        holds = reason.startswith(Reason.BUDGET) or self.advice_for(verdict.pod).keeps
        return holds and verdict.state in (State.WAITING, State.BLOCKED, State.EVICT) and not self.has_no_other_node

    def advice_for(self, pod: Pod) -> Advice:
        """Advice lapses when the pod has no time left. Only its note stays."""
        advice = self.advice.get(pod.uid)
        if advice is None:
            return NO_ADVICE
        return advice if self.has_time(pod) else Advice(note=advice.note)

    def goes_last(self, pod: Pod) -> bool:
        return self.terms.last is not None and self.terms.last.matches(pod.labels)

    def is_successor(self, pod: Pod) -> bool:
        """Whether it took the place of a pod that was here when we began to evict its family."""
        if not pod.can_return or pod.short_uid in self.last_round:
            return False
        return any(pod.short_uid not in self.originals[family] for family in pod.families if family in self.originals)

    def answer_for(self, pod: Pod) -> Answer | None:
        attempt = self.attempts.get(pod.uid)
        return attempt.answer if attempt else None

    def guarding(self, pod: Pod) -> list[Budget]:
        # The API server consults no budget for a pending pod.
        return [] if pod.phase == "Pending" else self.budgets.selecting(pod)

    def versions(self, pod: Pod) -> tuple[str, str]:
        """Of the pod's budgets and its confirmation. What they refused is worth another try once they change."""
        confirm = self.advice_for(pod).confirm
        return ",".join(budget.version for budget in self.guarding(pod)), confirm.version if confirm else ""
