"""What an operator should know before a rollout. Pure, and each problem is named once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypedDict

from ..clock import span
from ..drain.decide import obstacle
from ..model.pod import Pod
from ..model.verdict import Reason, State, Verdict
from ..model.view import View

BLOCKERS = (Reason.BUDGET_NEVER_ALLOWS, Reason.BUDGET_OVERLAP, Reason.BUDGET_UNHEALTHY_POD)
REPLICATED = ("ReplicaSet", "StatefulSet")
EXAMPLES = 5


class Problem(NamedTuple):
    reason: str
    subject: str
    message: str


class ProblemEntry(TypedDict):
    severity: str
    reason: str
    subject: str
    message: str
    pods: list[str]
    pod_count: int


def is_replica(pod: Pod) -> bool:
    return bool(pod.owner and pod.owner.kind in REPLICATED and not pod.finished and pod.deleted_at is None)


class Problems:
    def __init__(self, homes: Mapping[str, set[str]], drain_timeout: int) -> None:
        """`homes` has the nodes on which each controller has replicas."""
        self._homes = homes
        self._drain_timeout = drain_timeout
        self._found: dict[tuple[str, str], ProblemEntry] = {}

    def add(self, view: View, verdicts: Sequence[Verdict]) -> None:
        for verdict in verdicts:
            if verdict.state not in (State.STAYS, State.TERMINATING):
                for problem in self._of_pod(verdict, view):
                    self._count(problem, verdict.pod)

    def entries(self) -> list[ProblemEntry]:
        """Blockers come first."""
        return sorted(self._found.values(), key=lambda each: (each["severity"], each["reason"], each["subject"]))

    def _count(self, problem: Problem, pod: Pod) -> None:
        key = problem.reason, problem.subject
        if key not in self._found:
            self._found[key] = {
                "severity": "blocker" if problem.reason in BLOCKERS else "warning",
                "reason": str(problem.reason),
                "subject": problem.subject,
                "message": problem.message,
                "pods": [],
                "pod_count": 0,
            }
        entry = self._found[key]
        entry["pod_count"] += 1
        if len(entry["pods"]) < EXAMPLES:
            entry["pods"].append(str(pod))

    def _of_pod(self, verdict: Verdict, view: View) -> Iterator[Problem]:
        pod, owner = verdict.pod, verdict.pod.owner
        workload = f"{owner.kind} {pod.namespace}/{owner.name}" if owner else f"Pod {pod}"
        advice = view.advice_for(pod)
        restarted = advice.wait is not None and advice.wait.reason is Reason.RESTARTING
        if advice.note and not (restarted or advice.confirm):
            yield Problem(advice.note.reason, workload, advice.note.message)
        # Asked of this pod alone: a wait of its own, or its turn under a budget, must not hide an obstacle or fake one.
        blocked = obstacle(pod, view)
        if blocked and blocked.state is State.BLOCKED and not restarted:
            budgets = ", ".join(map(str, view.guarding(pod)))
            yield Problem(blocked.reason, f"PodDisruptionBudget {budgets}", blocked.message)
        if owner is None:
            yield Problem(Reason.NO_OWNER, workload, "No controller owns it, so it will not come back.")
        elif pod.empty_dir:
            yield Problem(Reason.LOCAL_DATA, workload, "Its emptyDir data will not come back.")
        if owner and pod.sticky:
            message = "Its replacement can land on the draining node. Narrow its tolerations."
            yield Problem(Reason.SUCCESSOR, workload, message)
        if owner and is_replica(pod) and self._homes.get(owner.uid) == {pod.node} and not restarted:
            yield Problem("single-node", workload, f"All its replicas are on {pod.node}. Spread them, or add one.")
        if pod.grace > self._drain_timeout:
            longer = f"Its grace period of {span(pod.grace)} is longer than drain_timeout, {span(self._drain_timeout)}."
            yield Problem("long-grace", workload, f"{longer} Raise drain_timeout, or it may be cut short.")
