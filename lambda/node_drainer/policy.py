"""The decision step of a pass. Pods, budgets and the time go in, and a verdict for each pod comes out.

Nothing here does I/O, so a preview and a drain cannot differ.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from .deployments import Deployment
from .pods import Budget, Pod
from .verdicts import PENDING, Reason, State, Verdict, leaving
from .view import Terms, View

# Past its grace period a pod has been killed. This long after that, only its finalizers are left.
FINALIZER_SECONDS = 60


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
                if attempt.versions[0] == budget.version and budget.is_spent_by(pod):
                    spent[budget.namespace, budget.name] += 1
        if verdict := stays(pod, view, terms) or _under_way(pod, view):
            verdicts[pod.uid] = verdict
        else:
            candidates.append(pod)

    # Unready pods first: of what a budget allows, they cost the least.
    candidates.sort(key=lambda pod: (pod.ready, pod.namespace, pod.name))
    # The others may be waiting for the load balancer hold, which cannot begin before a critical pod's dry run.
    for pod in (each for each in candidates if not each.critical or needs_hold(each, view, terms)):
        verdicts[pod.uid] = _waits(pod, view, terms, others_moving=False) or _goes(pod, view, terms, spent)
    verdicts |= _kept_in_load_balancers(view, list(verdicts.values()))
    # Critical pods serve the others (DNS, storage, admission) until those are gone or stuck.
    others_moving = any(_is_moving(each) for each in verdicts.values() if not each.pod.critical)
    for pod in (each for each in candidates if each.uid not in verdicts):
        verdicts[pod.uid] = _waits(pod, view, terms, others_moving) or _goes(pod, view, terms, spent)
    return [verdicts[pod.uid] for pod in view.pods]


def _is_moving(verdict: Verdict) -> bool:
    soon = verdict.reason in (Reason.RESTARTING, Reason.LOAD_BALANCER, Reason.RETRYING)
    return verdict.state in (State.EVICT, State.TERMINATING) or (soon and verdict.state is State.WAITING)


def _keeps_traffic(verdict: Verdict, view: View) -> bool:
    """Whether the pod must stay for now, and gets its traffic only while the node is in load balancers."""
    return verdict.pod.uid in view.local and (verdict.state is State.BLOCKED or verdict.reason is Reason.LET_FINISH)


def _kept_in_load_balancers(view: View, verdicts: Sequence[Verdict]) -> dict[str, Verdict]:
    """The label is the whole node's. So pods that need the hold are stuck too, behind one that keeps its traffic."""
    keepers = [f"{each.pod.namespace}/{each.pod.name}" for each in verdicts if _keeps_traffic(each, view)]
    if not keepers:
        return {}
    message = f"It would lose traffic if it went before the node leaves load balancers, which waits for {min(keepers)}."
    return {
        each.pod.uid: Verdict(each.pod, State.BLOCKED, Reason.LOAD_BALANCER, message)
        for each in verdicts
        if each.reason is Reason.LOAD_BALANCER
    }


def done(verdicts: Sequence[Verdict], unreachable: bool) -> bool:
    if unreachable:  # Nothing will change there, so there is only what may be evicted to do.
        return not any(each.state is State.EVICT or each.reason is Reason.RETRYING for each in verdicts)
    return not any(each.state in PENDING for each in verdicts)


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


def _has_time(pod: Pod, view: View, terms: Terms) -> bool:
    """Whether there is room for courtesies."""
    return not (view.unreachable or terms.hurried) and view.now < terms.last_call(pod)


def needs_spare(pod: Pod, view: View, terms: Terms) -> Deployment | None:
    """The Deployment that must have a ready replica elsewhere before this pod is evicted."""
    kept = view.kept.get(pod.uid)
    return kept.deployment if kept and kept.deployment.replicas > 1 and _has_time(pod, view, terms) else None


def needs_hold(pod: Pod, view: View, terms: Terms) -> bool:
    """Whether load balancers still send to the pod. Until they stop, its eviction is only a dry run."""
    held_out = view.hold_ends is not None and view.now >= view.hold_ends
    return pod.uid in view.local and not held_out and _has_time(pod, view, terms)


def wants_exclusion(view: View, verdicts: Sequence[Verdict]) -> bool | None:
    """Whether the node should be out of load balancers. None: as it is. A pod that must stay keeps its traffic."""
    local = [
        each for each in verdicts if each.pod.uid in view.local and each.state not in (State.LEFT, State.TERMINATING)
    ]
    if any(_keeps_traffic(each, view) or each.reason is Reason.RESTARTING for each in local):
        return False
    return all(each.pod.uid in view.cleared for each in local) or None


def _waits(pod: Pod, view: View, terms: Terms, others_moving: bool) -> Verdict | None:
    if not _has_time(pod, view, terms):
        return None
    if pod.let_finish:
        message = f"{pod.let_finish} asks to let it finish. It is evicted if time runs short."
        return Verdict(pod, State.WAITING, Reason.LET_FINISH, message)
    if others_moving:
        return Verdict(pod, State.WAITING, Reason.CRITICAL, "It is system-critical, so it goes after the others.")
    kept = view.kept.get(pod.uid)
    if kept and kept.deployment.replicas == 1 and not kept.obstacle:
        message = f"Deployment {kept.deployment.name} is restarted, and removes it once the new pod is ready elsewhere."
        return Verdict(pod, State.WAITING, Reason.RESTARTING, message)
    return None


def _goes(pod: Pod, view: View, terms: Terms, spent: Counter[tuple[str, str]]) -> Verdict:
    """The verdict on a pod whose turn it is."""
    rehearse, why = needs_hold(pod, view, terms), _no_spare(pod, view, terms)
    # A dry run spends nothing of a budget.
    verdict = held(pod, view, spent.copy() if rehearse else spent)
    if verdict and verdict.reason is Reason.LAST_REPLICA and not needs_spare(pod, view, terms):
        verdict = held(pod, replace(view, attempts={}), spent)
    if verdict and why and verdict.reason is Reason.BUDGET_NEVER_ALLOWS and why not in verdict.message:
        verdict = replace(verdict, message=f"{verdict.message} {why}")
    if verdict:
        return _forced(verdict, view, terms)
    if rehearse:
        state = State.WAITING if pod.uid in view.cleared else State.EVICT
        return Verdict(pod, state, Reason.LOAD_BALANCER, "It is evicted once load balancers have let go of the node.")
    if spare := needs_spare(pod, view, terms):
        return last_replica(pod, spare, State.EVICT)
    return Verdict(pod, State.EVICT, Reason.NO_SPARE, why) if why else leaving(pod, State.EVICT)


def last_replica(pod: Pod, deployment: Deployment, state: State) -> Verdict:
    message = f"It stays until Deployment {deployment.name} has a ready replica on a node that is not draining."
    return Verdict(pod, state, Reason.LAST_REPLICA, message)


def _no_spare(pod: Pod, view: View, terms: Terms) -> str:
    """Why keep_available lets a Deployment's last pod go unprotected."""
    kept = view.kept.get(pod.uid)
    if not kept or terms.hurried or view.unreachable or needs_spare(pod, view, terms):
        return ""
    why = kept.obstacle if kept.deployment.replicas == 1 and kept.obstacle else "no other pod was seen ready in time"
    return f"keep_available cannot protect Deployment {kept.deployment.name}: {why}."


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
        # These refusals are outdated once their source has changed. Any other stands until a retry.
        lapses = attempt.verdict.reason.startswith((Reason.BUDGET, Reason.LAST_REPLICA))
        if not lapses or attempt.versions == view.versions(pod):
            return attempt.verdict
    if budget:
        spent[budget.namespace, budget.name] += 1
    return None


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
