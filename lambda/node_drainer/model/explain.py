"""The words for a verdict that has been reached: what it means for the pod, and the remedy."""

from .budget import Budget
from .pod import Pod
from .verdict import Reason, State, Verdict, Why
from .workload import known_as


def what_becomes_of(pod: Pod) -> Why:
    if pod.owner is None:
        data = ", and neither will its emptyDir data" if pod.empty_dir else ""
        return Why(Reason.NO_OWNER, f"No controller owns it, so it will not come back{data}.")
    if pod.agent:
        return Why(Reason.EVICTABLE, "It matches evict_last, so it gets its signal before the node goes.")
    if pod.empty_dir:
        return Why(Reason.LOCAL_DATA, "Its emptyDir data will not come back.")
    kind, name = known_as(pod)
    if kind == "Job":
        return Why(Reason.EVICTABLE, f"Its work is lost. Job {name} starts again only if it has a retry left.")
    condition = ", if another node can reach its volumes" if pod.claims else ""
    return Why(Reason.EVICTABLE, f"{kind} {name} replaces it{condition}.")


def kept_by_finalizers(pod: Pod) -> str:
    return f"Finalizer {', '.join(pod.finalizers)} keeps it; look at the controller that owns that finalizer."


def put_back(pod: Pod) -> str:
    who = " ".join(known_as(pod)) if pod.owner else "Something"
    return f"{who} put it back on this node, and it goes with the node. Narrow its tolerations, or drop its nodeName."


def waiting_for(culprit: Pod | None) -> str:
    if culprit and culprit.unschedulable:
        return f" Pod {culprit} has no other place, and needs a node with room: {culprit.trouble.rstrip('.')}."
    return f" Pod {culprit} is not ready: {culprit.trouble.rstrip('.')}." if culprit else ""


def by_budget(pod: Pod, budget: Budget, culprit: Pod | None = None) -> Verdict:
    name = f"Budget {budget}"
    if not budget.current:
        return Verdict(pod, State.WAITING, Reason.BUDGET, f"{name} has changed, and is being worked out again.")
    if budget.error:
        reason = Reason.BUDGET_NEVER_ALLOWS
        message = f"{name} cannot be worked out: {budget.error}. Give it a whole number as minAvailable."
    elif budget.relative and not budget.expected and pod.owner is None:
        reason = Reason.BUDGET_NEVER_ALLOWS
        message = f"{name} never allows an eviction, as its pods have no controller. Give it a number as minAvailable."
    elif not pod.ready:
        reason = Reason.BUDGET_UNHEALTHY_POD
        message = f"{name} holds it although it is not ready. Set unhealthyPodEvictionPolicy: AlwaysAllow on it."
    elif budget.never_allows:
        reason = Reason.BUDGET_NEVER_ALLOWS
        message = f"{name} needs all of its pods, so it never allows an eviction. Add a replica, or relax it."
    else:
        reason = Reason.BUDGET
        message = f"{name} needs {budget.needed} ready pods, and has none to spare."
        if culprit:
            message = f"{name} needs {budget.needed} ready pods, and has {budget.healthy}.{waiting_for(culprit)}"
    return Verdict(pod, State.BLOCKED, reason, message)
