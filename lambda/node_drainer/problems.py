"""What an operator should know before a rollout. Pure, and each problem is named once."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from .clock import span
from .cluster import Json
from .pods import Pod
from .policy import held
from .verdicts import Reason, State, Verdict
from .view import View

BLOCKERS = (Reason.BUDGET_NEVER_ALLOWS, Reason.BUDGET_OVERLAP, Reason.BUDGET_UNHEALTHY_POD)
REPLICATED = ("ReplicaSet", "StatefulSet")
EXAMPLES = 5


@dataclass
class Problem:
    reason: str
    subject: str
    message: str
    pods: list[str] = field(default_factory=list)

    def to_json(self) -> Json:
        return {
            "severity": "blocker" if self.reason in BLOCKERS else "warning",
            "reason": str(self.reason),
            "subject": self.subject,
            "message": self.message,
            "pods": self.pods[:EXAMPLES],
            "pod_count": len(self.pods),
        }


def is_replica(pod: Pod) -> bool:
    return bool(pod.owner and pod.owner.kind in REPLICATED and not pod.finished and pod.deleted_at is None)


def find(
    nodes: Iterable[tuple[View, Sequence[Verdict]]], homes: Mapping[str, set[str]], drain_timeout: int
) -> list[Problem]:
    """`homes` has the nodes on which each controller has replicas. Blockers come first."""
    found: dict[tuple[str, str], Problem] = {}
    for view, verdicts in nodes:
        for verdict in verdicts:
            if verdict.state not in (State.LEFT, State.TERMINATING):
                for problem in _of_pod(verdict, view, homes, drain_timeout):
                    known = found.setdefault((problem.reason, problem.subject), problem)
                    known.pods.append(f"{verdict.pod.namespace}/{verdict.pod.name}")
    return sorted(found.values(), key=lambda each: (each.reason not in BLOCKERS, each.reason, each.subject))


def _of_pod(verdict: Verdict, view: View, homes: Mapping[str, set[str]], drain_timeout: int) -> Iterable[Problem]:
    pod, owner = verdict.pod, verdict.pod.owner
    workload = f"{owner.kind} {pod.namespace}/{owner.name}" if owner else f"Pod {pod.namespace}/{pod.name}"
    # Asked of this pod alone: a wait of its own, or its turn under a budget, must not hide an obstacle or fake one.
    obstacle = held(pod, view, Counter())
    kept = view.kept.get(pod.uid)
    restarted = kept and kept.deployment.replicas == 1 and not kept.obstacle
    if kept and kept.obstacle:
        yield Problem(Reason.NO_SPARE, workload, f"keep_available cannot protect it: {kept.obstacle}.")
    if obstacle and obstacle.state is State.BLOCKED and not restarted:
        budgets = ", ".join(f"{each.namespace}/{each.name}" for each in view.budgets.guarding(pod))
        yield Problem(obstacle.reason, f"PodDisruptionBudget {budgets}", obstacle.message)
    if owner is None:
        yield Problem(Reason.NO_OWNER, workload, "No controller owns it, so it will not come back.")
    elif pod.empty_dir:
        yield Problem(Reason.LOCAL_DATA, workload, "Its emptyDir data will not come back.")
    if owner and pod.sticky:
        yield Problem(
            Reason.SUCCESSOR, workload, "Its replacement can land on the draining node. Narrow its tolerations."
        )
    if owner and is_replica(pod) and homes.get(owner.uid) == {pod.node} and not restarted:
        yield Problem("single-node", workload, f"All its replicas are on {pod.node}. Spread them, or add one.")
    if pod.grace > drain_timeout:
        message = f"Its grace period of {span(pod.grace)} is longer than drain_timeout, {span(drain_timeout)}."
        yield Problem("long-grace", workload, f"{message} Raise drain_timeout, or it may be cut short.")
