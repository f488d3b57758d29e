"""The hold itself. Load balancer controllers ignore cordons and our taint. They go by one label, and need time.

A pod behind externalTrafficPolicy: Local gets traffic only through its own node, so the label takes it out of
service. That may happen only once the pod can go, and only while its Service has a target elsewhere.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from ...drain.decide import obstacle, stays
from ...drain.safeguard import Safeguard, Site
from ...kube import nodes
from ...model.mark import EXCLUDE
from ...model.node import Node
from ...model.pod import Pod
from ...model.verdict import Reason, State, Verdict, Why
from ...model.view import Advice, Answer, View, Wait
from ...model.wire import Json
from ...settings import Settings
from . import services
from .services import Elsewhere, LocalService
from .targets import TargetGroups, Targets

# Between a pod's end and its replacement, a Service can seem to have nothing on its way.
GAP_SECONDS = 3
# How old our knowledge of a Service's other pods may be. While its pod here is blocked, that matters less.
LOOK_SECONDS = 2
BLOCKED_LOOK_SECONDS = 30


@dataclass
class Local:
    """The pods on the node that get their traffic through it."""

    # They go after the hold.
    held: list[Pod] = field(default_factory=list)
    # Their Service has no target elsewhere, so the node stays in load balancers while they serve.
    last: list[Pod] = field(default_factory=list)
    # Of those, by UID, the ones that wait for another target, and the name of their Service.
    waiting: dict[str, str] = field(default_factory=dict)


class LoadBalancerHold(Safeguard):
    name = "the load balancer hold"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        # As the look of this pass found them, and when each Service last had a target on its way.
        self._local = Local()
        self._expected_at: dict[LocalService, float] = {}

    @staticmethod
    def is_on(settings: Settings) -> bool:
        return settings.load_balancer_hold > 0

    def advise(self, view: View) -> Mapping[str, Advice]:
        self._local = local = self._survey(view)
        advice = {}
        if not self._is_over(view.now):
            holder = self.site.record.notes(Targets).holder or "load balancers"
            why = Why(Reason.LOAD_BALANCER, f"It is evicted once the node has left {holder}.")
            advice = {pod.uid: Advice(rehearse=why) for pod in local.held}
            staying = [pod for pod in (*local.held, *local.last) if _must_stay(pod, view)]
            # A critical pod would wait for those in the hold, and they for it.
            staying += [pod for pod in local.last if pod.critical]
            if staying:
                advice |= {pod.uid: _behind(min(map(str, staying))) for pod in local.held if pod not in staying}
        for uid, service in local.waiting.items():
            message = f"It is the last target of Service {service}, and stays until the next one is ready."
            advice[uid] = Advice(wait=Why(Reason.LOAD_BALANCER, message))
        return advice

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        """Leave load balancers once every local pod may go, and come back if one needs its traffic after all."""
        site = self.site
        local = self._survey(view) if view.rushed else self._local
        if (local.held or local.last) and not view.rushed and site.node.turn is None:
            site.node = nodes.take_turn(site.clients.cluster, site.node)
            return  # The next look knows which other drains are ahead.
        held = [pod for pod in local.held if view.answer_for(pod) is not Answer.ACCEPTED]
        staying = [pod for pod in held if _must_stay(pod, view) or view.advice_for(pod).wait]
        if local.last or any(view.answer_for(pod) is not Answer.IN_FLIGHT for pod in staying):
            self._exclude(False, view.now)
        elif self._may_leave() and all(view.answer_for(pod) is Answer.REHEARSED for pod in held):
            self._exclude(True, view.now)

    def wait(self, view: View) -> Wait | None:
        ends = self._ends()
        return Wait("load balancers to let go of the node", ends) if ends and view.now < ends else None

    def _ends(self) -> float | None:
        """None while the node is still in load balancers."""
        mark = self.site.node.mark
        if mark is None or "excluded_at" not in mark:
            return None
        return mark["excluded_at"] + self.site.clients.installation.load_balancer_hold

    def _is_over(self, now: float) -> bool:
        ends, record = self._ends(), self.site.record
        is_registered = bool(record.notes(Targets).holder) and TargetGroups.name not in record.without
        return ends is not None and now >= ends and not is_registered

    def _may_leave(self) -> bool:
        return self._ends() is not None or services.can_leave(self.site)

    def _survey(self, view: View) -> Local:
        serving = [pod for pod in view.pods if pod.serving and view.answer_for(pod) is not Answer.ACCEPTED]
        catalog = services.local_services(self.site, {pod.namespace for pod in serving})
        by_service = defaultdict(list)
        for pod in serving:
            for service in catalog.selecting(pod):
                by_service[service].append(pod)
        local = Local()
        for service, pods in by_service.items():
            leaving = [pod for pod in pods if not stays(pod, view)]
            found = self._elsewhere(service, leaving, view)
            if found is Elsewhere.TARGET:
                local.held += _needing_the_hold(leaving, view) if self._may_leave() else []
                continue
            local.last += pods
            # Its other pods here may go, since their replacements become the targets that it waits for.
            if found is Elsewhere.SOON and leaving == pods:
                local.waiting[max(leaving, key=str).uid] = f"{service.namespace}/{service.name}"
        # The hold cannot start while a last target is here. If that outlasts the other pods, they go without one.
        hopeless = any(stays(pod, view) or view.goes_last(pod) for pod in local.last)
        local.held = [] if hopeless else [pod for pod in local.held if pod not in local.last]
        return local

    def _elsewhere(self, service: LocalService, leaving: list[Pod], view: View) -> Elsewhere:
        now = view.now
        waiting = any(_must_stay(pod, view) or view.advice_for(pod).wait for pod in leaving)
        found = services.elsewhere(self.site, service, now, BLOCKED_LOOK_SECONDS if waiting else LOOK_SECONDS)
        if found is Elsewhere.NOTHING and leaving and not waiting:  # That lets a pod go with no hold, so make sure.
            found = services.elsewhere(self.site, service, now, max_age=0)
        if found is Elsewhere.SOON:
            self._expected_at[service] = now
        just_expected = now - self._expected_at.get(service, float("-inf")) < GAP_SECONDS
        return Elsewhere.SOON if found is Elsewhere.NOTHING and just_expected else found

    def _exclude(self, wanted: bool, now: float) -> None:
        change = partial(_exclusion, wanted=wanted, now=now)
        self.site.node = nodes.update(self.site.clients.cluster, self.site.node, change)


def _needing_the_hold(pods: list[Pod], view: View) -> list[Pod]:
    """Pods that must take turns under a budget keep the node's traffic meanwhile, so only the last needs it."""
    needed = Counter(budget for pod in pods for budget in view.guarding(pod))
    return [max(pods, key=str)] if any(count > budget.allowed for budget, count in needed.items()) else pods


def _behind(pod: str) -> Advice:
    """The label is the whole node's, so one pod that must stay holds up the rest."""
    message = f"It would lose traffic if it went before the node leaves load balancers, which waits for {pod}."
    return Advice(wait=Why(Reason.LOAD_BALANCER, message), state=State.BLOCKED)


def _must_stay(pod: Pod, view: View) -> bool:
    wait = view.advice_for(pod).wait
    if stays(pod, view):
        return False
    if (pod.may_finish(view.now) and view.has_time(pod)) or (wait and wait.reason is Reason.LET_FINISH):
        return True
    verdict = obstacle(pod, view)
    return verdict is not None and verdict.state is State.BLOCKED


def _exclusion(node: Node, wanted: bool, now: float) -> Json | None:
    """The time goes into our annotation, so that one hold spans invocations."""
    mark = nodes.mark_of(node).copy()
    labelled = EXCLUDE in node.labels
    if wanted == ("excluded_at" in mark) and (labelled or not wanted):
        return None
    mark["before"] = mark["before"].copy()
    theirs = mark["before"].setdefault("excluded", labelled)
    mark.pop("excluded_at", None)
    if wanted:
        mark["excluded_at"] = now
    metadata = nodes.annotate(mark)
    if not (theirs and labelled):
        metadata["labels"] = {EXCLUDE: "true" if wanted else None}
    return {"metadata": metadata}
