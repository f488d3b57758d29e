"""What an operator should know before a rollout. Pure, and each problem is named once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypedDict

from ...drain.decide import obstacle
from ...health.own_timeout import own_timeout
from ...model.clock import span
from ...model.pod import RECOVERY_TIMEOUT, Pod
from ...model.verdict import Reason, State, Verdict, Why
from ...model.view import View
from ...model.workload import subject
from .outlook import Outlook, Placement, is_left_to_finish, is_restarted
from .replicas import Replicas

BLOCKERS = (Reason.BUDGET_NEVER_ALLOWS, Reason.BUDGET_OVERLAP, Reason.BUDGET_UNHEALTHY_POD)
# One workload can have several of these, such as one for each zone or claim.
PER_MESSAGE = ("no-room", Reason.LOCAL_DATA)
EXAMPLES = 5


class Problem(NamedTuple):
    reason: str
    subject: str
    message: str
    blocks: bool = False
    # True of most clusters, and seldom worth a change. People are shown only how many there are.
    routine: bool = False


class ProblemEntry(TypedDict):
    severity: str
    reason: str
    subject: str
    message: str
    routine: bool
    pods: list[str]
    pod_count: int


def entry_of(problem: Problem) -> ProblemEntry:
    return {
        "severity": "blocker" if problem.blocks else "warning",
        "reason": str(problem.reason),
        "subject": problem.subject,
        "message": problem.message,
        "routine": problem.routine,
        "pods": [],
        "pod_count": 0,
    }


class Problems:
    def __init__(self, replicas_of: Mapping[str, Replicas], scale_in: bool, whole: bool = False) -> None:
        self._replicas_of = replicas_of
        self._whole = whole
        self._scale_in = scale_in
        self._found: dict[tuple[str, str, bool, str], ProblemEntry] = {}

    def add(self, view: View, verdicts: Sequence[Verdict], outlooks: Mapping[str, Outlook]) -> None:
        for verdict in verdicts:
            if verdict.pod.uid in outlooks:
                for problem in self._of_pod(verdict, view, outlooks[verdict.pod.uid]):
                    self.count(problem, str(verdict.pod))
                self._add_if_unready(subject(verdict.pod))

    def add_homeless(self) -> None:
        """Workloads of which no pod has a node, so that no node's plan would name them."""
        for workload, replicas in self._replicas_of.items():
            if not replicas.home:
                self._add_if_unready(workload)

    def add_forbidden(self, kind: str, missed: str) -> None:
        message = f"{missed} The function may not list {kind}: apply the output of `node-drainer rbac`."
        self._entry(Problem("not-judged", f"Resource {kind}", message))

    def add_bad_tags(self, group: str, problems: Sequence[str]) -> None:
        if problems:
            self._entry(Problem("bad-tag", f"Group {group}", " ".join(problems)))

    def entries(self) -> list[ProblemEntry]:
        """Blockers come first and routine notes last, since the end is what a long answer loses."""
        return sorted(
            self._found.values(), key=lambda each: (each["severity"], each["routine"], each["reason"], each["subject"])
        )

    def _entry(self, problem: Problem) -> ProblemEntry:
        detail = problem.message if problem.reason in PER_MESSAGE else ""
        key = problem.reason, problem.subject, problem.blocks, detail
        if key not in self._found:
            self._found[key] = entry_of(problem)
        return self._found[key]

    def count(self, problem: Problem, pod: str) -> None:
        entry = self._entry(problem)
        entry["pod_count"] += 1
        if len(entry["pods"]) < EXAMPLES:
            entry["pods"].append(pod)

    def _add_if_unready(self, workload: str) -> None:
        replicas = self._replicas_of.get(workload)
        if replicas and replicas.unready:
            message = f"Only {replicas.ready} of its {replicas.pods} pods are ready now. {replicas.trouble}"
            entry = self._entry(Problem("not-ready", workload, message))
            entry["pods"] = replicas.unready[:EXAMPLES]
            entry["pod_count"] = len(replicas.unready)

    def _of_pod(self, verdict: Verdict, view: View, outlook: Outlook) -> Iterator[Problem]:
        pod = verdict.pod
        workload = subject(pod)
        advice = view.advice_for(pod)
        restarted = is_restarted(pod, view) and not outlook.never_spare
        if outlook.no_spare:
            message = (
                "keep_available has no place for a second copy, because of its anti-affinity. Make that preferred."
            )
            yield Problem(Reason.NO_SPARE, workload, message)
        elif advice.note and not (restarted or advice.confirm):
            yield Problem(advice.note.reason, workload, advice.note.message)
        if not restarted:
            yield from _of_budgets(pod, view)
        yield from _of_losses(verdict, outlook, workload)
        yield from self._of_room(pod, outlook, workload)
        if pod.owner and pod.sticky:
            message = "Its replacement can land on the draining node. Narrow its tolerations."
            yield Problem(Reason.SUCCESSOR, workload, message)
        replicas = self._replicas_of.get(workload)
        if replicas and pod.is_replica and not replicas.spread and not restarted:
            message = f"All its replicas are on {pod.node}. Spread them, or add one."
            yield Problem("single-node", workload, message, routine=replicas.pods == 1)
        yield from _of_annotation(pod, workload)
        drain_timeout = round(view.terms.deadline - view.terms.started)
        if pod.grace > drain_timeout and not view.terms.longest:
            longer = f"Its grace period of {span(pod.grace)} is longer than drain_timeout, {span(drain_timeout)}."
            yield Problem("long-grace", workload, f"{longer} Raise drain_timeout, or it may be cut short.")

    def _of_room(self, pod: Pod, outlook: Outlook, workload: str) -> Iterator[Problem]:
        if outlook.place is Placement.AFTER_REPLACEMENT:
            yield Problem("no-room", workload, f"It fits only once its node is replaced: {outlook.why}.")
        elif outlook.place is Placement.NONE:
            yield Problem("no-room", workload, f"It will not fit: {outlook.why}.", blocks=self._scale_in)
        elif outlook.place is Placement.NOT_ALL:
            lead = "Its pods will not all fit" if self._scale_in else "Its pods all fit only once it is replaced"
            # Where all nodes leave together, their pods compete for the same room.
            where = "The group" if self._whole else f"Node {pod.node}"
            yield Problem("no-room", where, f"{lead}: {outlook.why}.", blocks=self._scale_in)
        elif outlook.place is Placement.NOT_JUDGED:
            # Before a scale-in, room is the very question.
            message = f"Whether it fits elsewhere was not judged: {outlook.why}."
            yield Problem("not-judged", workload, message, routine=not self._scale_in)


def _of_annotation(pod: Pod, workload: str) -> Iterator[Problem]:
    seconds, problem = own_timeout(pod)
    if problem:
        yield Problem("bad-annotation", workload, f"Its annotation {RECOVERY_TIMEOUT} is ignored: {problem}")
    elif seconds is not None:
        effect = f"It gets {span(seconds)} to come back" if seconds else "Nothing waits for it to come back"
        yield Problem("recovery-timeout", workload, f"{effect}, by its annotation {RECOVERY_TIMEOUT}.")


def correction(verdict: Verdict, outlook: Outlook) -> Why | None:
    """A drain's verdict ignores local disks and a Job's retries. A plan has read both, and can say more."""
    if verdict.reason not in (Reason.EVICTABLE, Reason.LOCAL_DATA):
        return None
    if outlook.local_claim:
        return Why(Reason.LOCAL_DATA, _about_local_claim(outlook))
    if outlook.job_fails:
        return Why(verdict.reason, f"{subject(verdict.pod)} will fail, as it has no retry left.")
    return None


def _about_local_claim(outlook: Outlook) -> str:
    return (
        f"Claim {outlook.local_claim} is on the node's own disk, so its data is lost. "
        "The pod cannot run again until you delete the claim."
    )


def _of_budgets(pod: Pod, view: View) -> Iterator[Problem]:
    # Asked of this pod alone: its own waits, or other pods under its budget, must not hide an obstacle or fake one.
    blocked = obstacle(pod, view)
    if not blocked or blocked.state is not State.BLOCKED:
        return
    budgets = view.guarding(pod)
    name = f"PodDisruptionBudget {', '.join(map(str, budgets))}"
    if blocked.reason is Reason.BUDGET_NEVER_ALLOWS and budgets[0].operator and not budgets[0].error:
        message = (
            f"It allows no eviction, but {budgets[0].operator} owns it, and may move the pod once the node is "
            "cordoned. Try that with `node-drainer drain`."
        )
        yield Problem(blocked.reason, name, message)
    else:
        is_stuck = (culprit := view.culprits.get(str(budgets[0]))) is not None and culprit.is_stuck(view.now)
        yield Problem(blocked.reason, name, blocked.message, blocks=blocked.reason in BLOCKERS or is_stuck)


def _of_losses(verdict: Verdict, outlook: Outlook, workload: str) -> Iterator[Problem]:
    """Pods, data and work that will not come back."""
    pod = verdict.pod
    if outlook.local_claim:
        yield Problem(Reason.LOCAL_DATA, workload, _about_local_claim(outlook))
    if pod.owner is None:
        yield Problem(Reason.NO_OWNER, workload, "No controller owns it, so it will not come back.")
        return
    if pod.empty_dir:
        yield Problem(Reason.LOCAL_DATA, workload, "Its emptyDir data will not come back.", routine=True)
    if pod.owner.kind != "Job":
        return
    if is_left_to_finish(verdict):
        result = "it will fail" if outlook.job_fails else "its work is lost"
        message = f"It is left to finish. If time runs short it is evicted, and {result}."
        yield Problem("job-interrupted", workload, message, routine=not outlook.job_fails)
    elif outlook.job_fails:
        yield Problem("job-fails", workload, "It will fail, as it has no retry left. Wait for it, or use let_finish.")
    else:
        yield Problem("job-interrupted", workload, "Its work so far is lost. Wait for it, or use let_finish.")
