"""The decision step. A view of the node goes in, and a verdict for each pod comes out.

Nothing here does I/O, so a plan and a drain cannot differ.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..model.explain import by_budget, kept_by_finalizers, put_back, what_becomes_of
from ..model.pod import Pod
from ..model.verdict import PENDING, Method, Reason, Request, State, Verdict, When, Why
from ..model.view import Answer, View

# Past its grace period a pod has been killed. This long after that, waiting for it does no good.
OVERDUE_SECONDS = 60
# Waits that may last, so that critical pods do not queue behind them.
_OPEN_ENDED = (Reason.LET_FINISH, Reason.BUDGET, Reason.NAMESPACE_TERMINATING)

# The disruptions that we have used of each budget, and that it does not show yet.
Spent = Counter[str]


def decide(view: View) -> list[Verdict]:
    verdicts: dict[str, Verdict] = {}
    candidates = []
    for pod in view.pods:
        verdict = stays(pod, view) or _under_way(pod, view) or _came_back(pod, view)
        if verdict:
            verdicts[pod.uid] = verdict
        else:
            candidates.append(pod)
    # Unready pods first: of what a budget allows, they cost the least.
    candidates.sort(key=lambda pod: (pod.ready, pod.namespace, pod.name))
    spent = _spent(view)

    # No pod's dry run waits for the others, since they may be waiting for it.
    for pod in candidates:
        if not (pod.critical or view.goes_last(pod)) or view.advice_for(pod).dry_run:
            verdicts[pod.uid] = _waits(pod, view, others_moving=False) or _goes(pod, view, spent)
    # Critical pods serve the others (DNS, storage, admission) until those are gone or stuck.
    others_moving = any(_is_moving(verdict) for verdict in verdicts.values() if not verdict.pod.critical)
    for pod in candidates:
        if pod.uid not in verdicts and not view.goes_last(pod):
            verdicts[pod.uid] = _waits(pod, view, others_moving) or _goes(pod, view, spent)
    others = [verdict for verdict in verdicts.values() if not view.goes_last(verdict.pod)]
    for pod in candidates:
        if pod.uid not in verdicts:
            verdicts[pod.uid] = _waits_for_all(pod, view, others) or _goes(pod, view, spent)
    return [verdicts[pod.uid] for pod in view.pods]


def is_empty(verdicts: Sequence[Verdict]) -> bool:
    return not any(verdict.state in PENDING for verdict in verdicts)


def needed_until(view: View, verdicts: Sequence[Verdict]) -> float:
    """How long the pods need their node: while one is protected, and for the grace periods that have begun."""
    if any(map(view.protects, verdicts)):
        return view.terms.longest
    stopping = {each.pod.uid for each in verdicts if each.state is State.TERMINATING}
    return max((pod.deleted_at or 0 for pod in view.pods if pod.uid in stopping), default=0)


def has_more_to_evict(verdicts: Sequence[Verdict]) -> bool:
    return any(verdict.state is State.EVICT or verdict.reason is Reason.RETRYING for verdict in verdicts)


def stays(pod: Pod, view: View) -> Verdict | None:
    """Pods that are neither evicted nor waited for."""

    def because(reason: Reason, message: str) -> Verdict:
        return Verdict(pod, State.STAYS, reason, message)

    if pod.mirror:
        return because(Reason.MIRROR, "The kubelet runs it from a file, so it goes with the node.")
    if pod.owner and pod.agent and (not view.goes_last(pod) or view.is_successor(pod)):
        return because(Reason.DAEMON_SET, f"{pod.owner.kind} {pod.owner.name} runs it, so it goes with the node.")
    if view.terms.skip and view.terms.skip.matches(pod.labels):
        return because(Reason.SKIPPED, "It matches skip_pods, so it runs until the node goes.")
    overdue = pod.deleted_at is not None and (pod.finished or view.now >= pod.deleted_at + OVERDUE_SECONDS)
    if overdue and pod.finalizers:
        return because(Reason.FINALIZER, f"It has stopped. {kept_by_finalizers(pod)}")
    if pod.finished:
        return because(Reason.FINISHED, f"It has finished ({pod.phase}).")
    if overdue and view.node.ready != "Unknown":
        return because(Reason.STUCK, "It is stuck: its grace period is long over. Look at the node's kubelet.")
    if view.is_successor(pod):
        return because(Reason.SUCCESSOR, put_back(pod))
    return None


def _under_way(pod: Pod, view: View) -> Verdict | None:
    """Pods that are being removed already."""
    answer = view.answer_for(pod)
    if pod.deleted_at is None and answer is not Answer.ACCEPTED:
        return replace(view.attempts[pod.uid].verdict, request=None) if answer is Answer.IN_FLIGHT else None
    if view.unreachable:
        return Verdict(pod, State.STAYS, Reason.NODE_UNREACHABLE, "It is deleted, but no kubelet is there to stop it.")
    if pod.finalizers and pod.deleted_at is not None and view.now >= pod.deleted_at:
        return Verdict(pod, State.TERMINATING, Reason.FINALIZER, kept_by_finalizers(pod))
    if answer is Answer.ACCEPTED:
        return view.attempts[pod.uid].verdict
    return Verdict(pod, State.TERMINATING, Reason.ALREADY_LEAVING, "It was already being deleted.")


def _came_back(pod: Pod, view: View) -> Verdict | None:
    """Nothing keeps a replacement off an unmarked node. Evicting it would bring the next, so the node is held."""
    if view.marked or not view.is_successor(replace(pod, sticky=True)):
        return None
    message = "It landed on this node, which could not be tainted. Mend that, and it is evicted."
    return Verdict(pod, State.BLOCKED, Reason.SUCCESSOR, message)


def _spent(view: View) -> Spent:
    spent = Spent()
    for pod in view.pods:
        if view.answer_for(pod) in (Answer.IN_FLIGHT, Answer.ACCEPTED):
            for budget in view.guarding(pod):
                if view.attempts[pod.uid].versions[0] == budget.version and budget.is_spent_by(pod):
                    spent[str(budget)] += 1
    return spent


def _is_moving(verdict: Verdict) -> bool:
    if verdict.state is State.WAITING:
        return verdict.reason not in _OPEN_ENDED
    return verdict.state in (State.EVICT, State.TERMINATING)


def _waits(pod: Pod, view: View, others_moving: bool) -> Verdict | None:
    """Pods that must wait for something else first."""
    if not view.has_time(pod):
        return None
    if pod.may_finish(view.now) and view.now < view.terms.last_call(pod):
        message = f"{pod.let_finish} asks to let it finish. It is evicted if time runs short."
        return Verdict(pod, State.WAITING, Reason.LET_FINISH, message)
    if others_moving:
        return Verdict(pod, State.WAITING, Reason.CRITICAL, "It is system-critical, so it goes after the others.")
    advice = view.advice_for(pod)
    return Verdict(pod, advice.state, *advice.wait) if advice.wait else None


def _waits_for_all(pod: Pod, view: View, others: Sequence[Verdict]) -> Verdict | None:
    """This order holds under a Spot notice too. Evicting a log agent first would be worse than leaving it."""
    if not (is_empty(others) or view.unreachable) and view.now < view.last_call(pod, any(map(view.protects, others))):
        return Verdict(pod, State.WAITING, Reason.EVICT_LAST, "It matches evict_last, so it goes after all others.")
    return _waits(pod, view, others_moving=False)


def _goes(pod: Pod, view: View, spent: Spent) -> Verdict:
    """The verdict on a pod that waits for nothing else."""
    advice = view.advice_for(pod)
    note = None if advice.confirm else advice.note
    method = Method.DRY_RUN if advice.dry_run else Method.EVICT
    request = Request(method, note or what_becomes_of(pod), confirm=advice.confirm, as_seen=advice.as_seen)

    by_budgets = _budget_obstacle(pod, view, spent)
    blocked = by_budgets or _standing_refusal(pod, view)
    if blocked and view.terms.force and view.now >= view.last_call(pod, view.protects(blocked)):
        spent.update(str(budget) for budget in view.guarding(pod) if budget.is_spent_by(pod))
        return _forced(blocked, view)
    if blocked:
        if note and blocked.reason is Reason.BUDGET_NEVER_ALLOWS:
            blocked = replace(blocked, message=f"{blocked.message} {note.message}")
        if _is_owed_a_request(blocked, view, spent):
            return replace(blocked, request=_real_request(blocked, request, view))
        return replace(blocked, request=replace(request, when=When.PROBE if by_budgets else When.RETRY))
    if advice.dry_run:  # A dry run spends nothing of a budget.
        if view.answer_for(pod) is Answer.DRY_RUN_PASSED:
            return Verdict(pod, State.WAITING, *advice.dry_run)
        return Verdict(pod, State.EVICT, *advice.dry_run, request)
    spent.update(str(budget) for budget in view.guarding(pod) if budget.is_spent_by(pod))
    return Verdict(pod, State.EVICT, *(advice.confirm.why if advice.confirm else request.why), request)


def _is_owed_a_request(blocked: Verdict, view: View, spent: Spent) -> bool:
    """Some operators move a pod only when they see a real eviction, so each pod gets one when it is next to go."""
    if blocked.state is not State.BLOCKED or blocked.pod.short_uid in view.asked:
        return False
    if blocked.reason.startswith(Reason.BUDGET):
        # Where our own evictions are using the budget, the pod is not next to go.
        return not any(name in view.drawn_on or spent[name] for name in map(str, view.guarding(blocked.pod)))
    return blocked.reason is Reason.WEBHOOK


def _real_request(blocked: Verdict, request: Request, view: View) -> Request:
    attempt = view.attempts.get(blocked.pod.uid)
    when = When.RETRY if attempt and not attempt.was(Method.DRY_RUN) else When.NOW
    # A budget that never allows cannot open meanwhile, so there is nothing to confirm.
    confirm = None if blocked.reason is Reason.BUDGET_NEVER_ALLOWS else request.confirm
    return Request(Method.EVICT, request.why, when, confirm, request.as_seen)


def _forced(blocked: Verdict, view: View) -> Verdict:
    """The only way to a deletion, which is the only request that a budget cannot refuse."""
    why = Why(Reason.FORCED, f"Deleted, as its time ran out. {blocked.message}")
    attempt = view.attempts.get(blocked.pod.uid)
    when = When.RETRY if attempt and attempt.was(Method.DELETE) else When.NOW
    return Verdict(blocked.pod, State.DELETE, *why, Request(Method.DELETE, why, when))


def obstacle(pod: Pod, view: View) -> Verdict | None:
    """What is known to stand in the way of this pod's eviction, were it the only one."""
    return _budget_obstacle(pod, view, Spent()) or _standing_refusal(pod, view)


def _budget_obstacle(pod: Pod, view: View, spent: Spent) -> Verdict | None:
    budgets = view.guarding(pod)
    if len(budgets) > 1:
        names = " and ".join(map(str, budgets))
        message = f"Budgets {names} select it, and Kubernetes evicts no pod that has several. Keep only one."
        return Verdict(pod, State.BLOCKED, Reason.BUDGET_OVERLAP, message)
    for budget in budgets:
        if budget.is_spent_by(pod) and (not budget.current or budget.allowed <= spent[str(budget)]):
            return by_budget(pod, budget, view.culprits.get(str(budget)))
    return None


def _standing_refusal(pod: Pod, view: View) -> Verdict | None:
    answer = view.answer_for(pod)
    unchanged = answer is Answer.NOT_YET and view.attempts[pod.uid].versions == view.versions(pod)
    return view.attempts[pod.uid].verdict if unchanged or answer is Answer.REFUSED else None
