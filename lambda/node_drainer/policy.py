"""The decision step of a pass. Pods, budgets and the time go in, and a verdict for each pod comes out.

Nothing here does I/O, so a preview and a drain cannot differ.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .labels import Selector
from .pods import Budget, Budgets, Pod
from .verdicts import PENDING, Reason, State, Verdict, leaving

# Past its grace period a pod has been killed. This long after that, only its finalizers are left.
FINALIZER_SECONDS = 60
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
    # The version of the pod's budget at the time. Until it changes, it does not reflect this attempt.
    budget_version: str = ""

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


def short(uid: str) -> str:
    """Enough of a UID to tell a node's pods apart, and small enough for an annotation."""
    return uid[:13]


def decide(view: View, terms: Terms) -> list[Verdict]:
    verdicts: dict[str, Verdict] = {}
    spent = Counter[tuple[str, str]]()
    candidates = []
    for pod in view.pods:
        attempt = view.attempts.get(pod.uid)
        if attempt and (attempt.in_flight or attempt.accepted):
            for budget in view.budgets.guarding(pod):
                if attempt.budget_version == budget.version and budget.is_spent_by(pod):
                    spent[budget.namespace, budget.name] += 1
        if verdict := stays(pod, view, terms) or _under_way(pod, view):
            verdicts[pod.uid] = verdict
        else:
            candidates.append(pod)

    # Unready pods first: of what a budget allows, they cost the least.
    candidates.sort(key=lambda pod: (pod.ready, pod.namespace, pod.name))
    for critical in (False, True):
        # Critical pods serve the others (DNS, storage, admission) until those are gone or stuck.
        others_moving = critical and any(
            each.state in (State.EVICT, State.TERMINATING) and not each.pod.critical for each in verdicts.values()
        )
        for pod in candidates:
            if pod.critical == critical:
                verdict = _waits(pod, view, terms, others_moving) or held(pod, view, spent)
                verdicts[pod.uid] = _forced(verdict, view, terms) if verdict else leaving(pod, State.EVICT)
    return [verdicts[pod.uid] for pod in view.pods]


def done(verdicts: Sequence[Verdict], unreachable: bool) -> bool:
    """On an unreachable node nothing will change, so there is only what may be evicted to do."""
    return not any(each.state in ((State.EVICT,) if unreachable else PENDING) for each in verdicts)


def stays(pod: Pod, view: View, terms: Terms) -> Verdict | None:
    """Pods that are neither evicted nor waited for."""

    def left(reason: Reason, message: str) -> Verdict:
        return Verdict(pod, State.LEFT, reason, message)

    if pod.mirror:
        return left(Reason.MIRROR, "The kubelet runs it from a file, so it goes with the node.")
    if pod.owner and pod.owner.kind == "DaemonSet":
        return left(Reason.DAEMON_SET, f"DaemonSet {pod.owner.name} runs it, so it goes with the node.")
    if terms.skip and terms.skip.matches(pod.labels):
        return left(Reason.SKIPPED, "It matches skip_pods, so it runs until the node goes.")
    overdue = pod.deleted_at is not None and (pod.finished or view.now >= pod.deleted_at + FINALIZER_SECONDS)
    if overdue and pod.finalizers:
        return left(Reason.FINALIZER, f"It has stopped. {_finalizers(pod)}")
    if pod.finished:
        return left(Reason.FINISHED, f"It has finished ({pod.phase}).")
    if pod.sticky and pod.owner and short(pod.uid) not in view.originals.get(pod.owner.uid, [short(pod.uid)]):
        return left(
            Reason.SUCCESSOR,
            f"{pod.owner.kind} {pod.owner.name} put it back on this node, and it goes with the node. "
            "Narrow its tolerations, or drop its nodeName.",
        )
    return None


def _finalizers(pod: Pod) -> str:
    return f"Finalizer {', '.join(pod.finalizers)} keeps it; look at the controller that owns that finalizer."


def _under_way(pod: Pod, view: View) -> Verdict | None:
    attempt = view.attempts.get(pod.uid)
    accepted = attempt.verdict if attempt and attempt.accepted else None
    if pod.deleted_at is None and not accepted:
        return attempt.verdict if attempt and attempt.in_flight else None
    if view.unreachable:
        return Verdict(pod, State.LEFT, Reason.NODE_UNREACHABLE, "It is deleted, but no kubelet is there to stop it.")
    if pod.finalizers and pod.deleted_at is not None and view.now >= pod.deleted_at:
        return Verdict(pod, State.TERMINATING, Reason.FINALIZER, _finalizers(pod))
    return accepted or Verdict(pod, State.TERMINATING, Reason.ALREADY_LEAVING, "It was already being deleted.")


def _waits(pod: Pod, view: View, terms: Terms, others_moving: bool) -> Verdict | None:
    """Courtesies, which end when the pod's time runs short."""
    if view.unreachable or terms.hurried or view.now >= terms.last_call(pod):
        return None
    if pod.let_finish:
        message = f"{pod.let_finish} asks to let it finish. It is evicted if time runs short."
        return Verdict(pod, State.WAITING, Reason.LET_FINISH, message)
    if others_moving:
        return Verdict(pod, State.WAITING, Reason.CRITICAL, "It is system-critical, so it goes after the others.")
    return None


def _forced(verdict: Verdict, view: View, terms: Terms) -> Verdict:
    pod = verdict.pod
    if not terms.force or view.now < terms.last_call(pod):
        return verdict
    return Verdict(pod, State.DELETE, Reason.FORCED, f"Deleted, as on_timeout is force. {verdict.message}")


def held(pod: Pod, view: View, spent: Counter[tuple[str, str]]) -> Verdict | None:
    """What is known to stand in the way of an eviction. If nothing does, its budget is drawn on."""
    budgets = view.budgets.guarding(pod)
    if len(budgets) > 1:
        names = " and ".join(f"{each.namespace}/{each.name}" for each in budgets)
        message = f"Budgets {names} select it, and Kubernetes evicts no pod that has several. Keep only one."
        return Verdict(pod, State.BLOCKED, Reason.BUDGET_OVERLAP, message)
    budget = budgets[0] if budgets and budgets[0].is_spent_by(pod) else None
    if budget and (not budget.current or budget.allowed <= spent[budget.namespace, budget.name]):
        return by_budget(pod, budget)
    if attempt := view.attempts.get(pod.uid):
        # A budget's refusal is outdated once the budget has changed. Any other stands until a retry.
        by_a_budget = attempt.verdict.reason.startswith(Reason.BUDGET)
        if not by_a_budget or attempt.budget_version == budget_version(pod, view.budgets):
            return attempt.verdict
    if budget:
        spent[budget.namespace, budget.name] += 1
    return None


def budget_version(pod: Pod, budgets: Budgets) -> str:
    return ",".join(each.version for each in budgets.guarding(pod))


def by_budget(pod: Pod, budget: Budget) -> Verdict:
    name = f"Budget {budget.namespace}/{budget.name}"
    if not budget.current:
        return Verdict(pod, State.WAITING, Reason.BUDGET, f"{name} has changed, and is being worked out again.")
    if budget.error:
        reason = Reason.BUDGET_NEVER_ALLOWS
        message = f"{name} cannot be worked out: {budget.error}. Give it a whole number as minAvailable."
    elif not pod.ready:
        reason = Reason.BUDGET_UNHEALTHY_POD
        message = f"{name} holds it although it is not ready. Set unhealthyPodEvictionPolicy: AlwaysAllow on it."
    elif budget.never_allows:
        reason = Reason.BUDGET_NEVER_ALLOWS
        message = f"{name} needs all of its pods, so it never allows an eviction. Add a replica, or relax it."
    else:
        reason = Reason.BUDGET
        message = f"{name} allows no eviction until more of its pods are ready. If that lasts, see why they are not."
    return Verdict(pod, State.BLOCKED, reason, message)
