"""The hold itself. Load balancer controllers ignore cordons and our taint. They go by one label, and need time.

A pod behind externalTrafficPolicy: Local gets traffic only through its own node, so the label takes it out of
service. That may happen only once the pod can go, and only while its Service has a target elsewhere.
No target of any kind goes while it is the last healthy one, and another is on its way.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from ...drain.decide import obstacle, stays
from ...drain.safeguard import DrainContext, Safeguard
from ...kube import nodes
from ...kube.cluster import tolerating
from ...model.mark import EXCLUDE
from ...model.node import Node
from ...model.pod import Pod
from ...model.verdict import Reason, State, Verdict, Why
from ...model.view import Advice, Answer, View, Wait
from ...model.wire import Json
from ...model.workload import should_serve
from ...settings import Settings
from . import bindings, services
from .bindings import Binding
from .elb import Elb
from .last_target import LastTarget, WasLast
from .services import Elsewhere, Service
from .targets import TargetGroups, Targets

# Between a pod's end and its replacement, a Service can seem to have nothing on its way.
GAP_SECONDS = 3
# How old our knowledge of a Service's other pods may be. While its pod here is blocked, that matters less.
READ_SECONDS = 2
BLOCKED_READ_SECONDS = 30


@dataclass
class Traffic:
    """The pods on the node that load balancers send to."""

    # Of the pods of Local Services, those that go after the hold.
    held: list[Pod] = field(default_factory=list)
    # Their Local Service has no target elsewhere, so the node stays in load balancers while they serve.
    last: list[Pod] = field(default_factory=list)
    # By UID, the advice for each pod that waits for another target.
    waiting: dict[str, Advice] = field(default_factory=dict)
    has_local_pods: bool = False
    has_pod_targets: bool = False


class LoadBalancerHold(Safeguard):
    name = "the load balancer hold"

    def __init__(self, context: DrainContext) -> None:
        super().__init__(context)
        self._last_target = LastTarget(context)
        # As this pass found them, and when each Service last had a target on its way.
        self._traffic = Traffic()
        self._awaited_by: Binding | None = None
        self._expected_at: dict[Service, float] = {}

    @staticmethod
    def is_on(settings: Settings) -> bool:
        return settings.load_balancer_hold > 0

    def advise(self, view: View) -> Mapping[str, Advice]:
        self._traffic = traffic = self._traffic_here(view)
        advice = {}
        if not self._is_over(view.now):
            holder = self.context.record.notes(Targets).holder or "load balancers"
            why = Why(Reason.LOAD_BALANCER, f"It is evicted once the node has left {holder}.")
            advice = {pod.uid: Advice(dry_run=why) for pod in traffic.held}
            staying = [pod for pod in (*traffic.held, *traffic.last) if _must_stay(pod, view)]
            # A critical pod would wait for those in the hold, and they for it.
            staying += [pod for pod in traffic.last if pod.critical]
            if staying:
                advice |= {pod.uid: _behind(min(map(str, staying))) for pod in traffic.held if pod not in staying}
        return advice | traffic.waiting

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        """Leave load balancers once every local pod may go, and come back if one needs its traffic after all."""
        context = self.context
        traffic = self._traffic_here(view) if view.skips_waits else self._traffic
        counts_on_others = traffic.held or traffic.last or traffic.has_pod_targets
        if counts_on_others and not view.skips_waits and context.node.drain_order is None:
            context.node = nodes.take_drain_order(context.clients.cluster, context.node)
            return  # The next pass knows which other drains are ahead.
        held = [pod for pod in traffic.held if view.answer_for(pod) is not Answer.ACCEPTED]
        staying = [pod for pod in held if _must_stay(pod, view) or _waits(pod, view)]
        self._awaited_by = None
        if traffic.last or any(view.answer_for(pod) is not Answer.IN_FLIGHT for pod in staying):
            self._exclude(False, view.now)
        elif self._may_leave(traffic) and all(_has_passed_dry_run(pod, view) for pod in held):
            if self._ends() is None and not view.skips_waits:
                self._awaited_by = self._last_target.awaited_by(self._through_any_node(), view.now)
            self._exclude(self._awaited_by is None, view.now)

    def wait(self, view: View) -> Wait | None:
        if self._awaited_by:
            return Wait(f"another node to be a healthy target of {self._awaited_by}", keeps=True)
        ends, record = self._ends(), self.context.record
        # While ELB still has the node, the wait for that says more.
        is_registered = bool(record.notes(Targets).holder) and TargetGroups.name not in record.without
        return (
            Wait("load balancers to let go of the node", ends)
            if ends and view.now < ends and not is_registered
            else None
        )

    def _ends(self) -> float | None:
        """None while the node is still in load balancers."""
        mark = self.context.node.mark
        if mark is None or "excluded_at" not in mark:
            return None
        return mark["excluded_at"] + self.context.settings.load_balancer_hold

    def _is_over(self, now: float) -> bool:
        ends, record = self._ends(), self.context.record
        is_registered = bool(record.notes(Targets).holder) and TargetGroups.name not in record.without
        return ends is not None and now >= ends and not is_registered

    def _may_leave(self, traffic: Traffic) -> bool:
        return self._ends() is not None or services.can_leave(self.context, traffic.has_local_pods)

    def _node_bindings(self, pods: Sequence[Pod]) -> list[Binding]:
        with tolerating(refusals=True):  # The fixed hold needs none, and the wait for target groups reports this.
            return Elb.of(self.context).node_bindings(pods) if self.context.reader.watches else []
        return []

    def _through_any_node(self) -> list[Binding]:
        return self._node_bindings(())

    def _traffic_here(self, view: View) -> Traffic:
        serving = [pod for pod in view.pods if pod.serving and view.answer_for(pod) is not Answer.ACCEPTED]
        catalog = services.local_services(self.context, {pod.namespace for pod in serving})
        by_service = defaultdict(list)
        for pod in serving:
            for service in catalog.selecting(pod):
                by_service[service].append(pod)
        traffic = Traffic(has_local_pods=bool(by_service))
        for service, pods in by_service.items():
            leaving = [pod for pod in pods if not stays(pod, view)]
            known = () if view.skips_waits else self._node_bindings(pods)
            its = [each for each in known if (each.namespace, each.service) == (service.namespace, service.name)]
            found = self._elsewhere(service, its, pods, view)
            if (
                found is Elsewhere.TARGET
                and self._ends() is None
                and not view.skips_waits
                and services.is_half_out(self.context, service)
            ):
                found = Elsewhere.SOON
            if found is Elsewhere.TARGET:
                traffic.held += _needing_the_hold(leaving, view) if self._may_leave(traffic) else []
                continue
            traffic.last += pods
            # Its other pods here may go, since their replacements become the targets that it waits for.
            if found is not Elsewhere.NOTHING and leaving == pods:
                traffic.waiting[_last_of(leaving).uid] = _for_another_target(service, found)
        # The hold cannot start while a last target is here. If that outlasts the other pods, they go without one.
        hopeless = any(stays(pod, view) or view.goes_last(pod) for pod in traffic.last)
        traffic.held = [] if hopeless else [pod for pod in traffic.held if pod not in traffic.last]
        if self.context.reader.watches and not view.skips_waits:
            self._add_pod_targets(traffic, [pod for pod in serving if not stays(pod, view)], view)
        return traffic

    def _add_pod_targets(self, traffic: Traffic, leaving: Sequence[Pod], view: View) -> None:
        """Load balancers that send straight to pods need no hold, only another healthy target."""
        cluster, reader = self.context.clients.cluster, self.context.reader
        by_binding = defaultdict(list)
        with tolerating(refusals=True):  # The wait for target groups reports this.
            for binding, pod in bindings.of_pods(cluster, reader, leaving):
                by_binding[binding].append(pod)
        for binding, pods in by_binding.items():
            selector = bindings.selector_of(cluster, reader, binding)
            assert selector
            service = Service(binding.namespace, binding.service, selector)
            found = self._elsewhere(service, [binding], pods, view)
            traffic.has_pod_targets = True
            if found in (Elsewhere.SOON, Elsewhere.UNHEALTHY):
                traffic.waiting[_last_of(pods).uid] = _for_another_target(service, found)

    def _elsewhere(self, service: Service, its_bindings: Sequence[Binding], pods: list[Pod], view: View) -> Elsewhere:
        now, leaving = view.now, [pod for pod in pods if not stays(pod, view)]
        stands_in = self._last_target.stands_in(its_bindings, pods)
        read = partial(services.elsewhere, self.context, service, stands_in or (lambda _pod, _node: False), now)
        waiting = any(_must_stay(pod, view) or _waits(pod, view) for pod in leaving)
        found = read(BLOCKED_READ_SECONDS if waiting else READ_SECONDS)
        if found is Elsewhere.NOTHING and leaving and not waiting:  # That lets a pod go with no hold, so make sure.
            found = read(0)
        if found is Elsewhere.UNHEALTHY and stands_in:
            self.context.record.note(WasLast(True))
        # Of several replicas here, those that go first are about to be replaced.
        if found is Elsewhere.SOON or (sum(map(should_serve, leaving)) > 1 and not (waiting or view.skips_waits)):
            self._expected_at[service] = now
        just_expected = now - self._expected_at.get(service, float("-inf")) < GAP_SECONDS
        return Elsewhere.SOON if found is Elsewhere.NOTHING and just_expected else found

    def _exclude(self, wanted: bool, now: float) -> None:
        change = partial(_exclusion, wanted=wanted, now=now)
        self.context.node = nodes.update(self.context.clients.cluster, self.context.node, change)


def _last_of(pods: Sequence[Pod]) -> Pod:
    """It is the replica that keep_available keeps too. If each kept another, neither would go."""
    return max(pods, key=lambda pod: pod.uid if pod.owner else pod.name)


def _for_another_target(service: Service, found: Elsewhere) -> Advice:
    if found is Elsewhere.UNHEALTHY:
        message = f"It is the last healthy target of Service {service}, and stays until its load balancer has another."
        return Advice(wait=Why(Reason.LOAD_BALANCER, message), keeps=True)
    message = f"Service {service} cannot do without this target yet, so it stays until the next one is ready."
    return Advice(wait=Why(Reason.LOAD_BALANCER, message))


def _waits(pod: Pod, view: View) -> bool:
    """A node that waits for its next turn stays out of load balancers, or it would have to leave them again."""
    wait = view.advice_for(pod).wait
    return wait is not None and wait.reason not in (Reason.ROLLOUT, Reason.REPLACEMENT)


def _only_lets_others_go_first(pod: Pod, view: View) -> bool:
    """keep_available holds it while other replicas move. Its node can leave load balancers meanwhile."""
    verdict = obstacle(pod, view)
    return verdict is not None and verdict.reason is Reason.LAST_REPLICA and not view.advice_for(pod).keeps


def _has_passed_dry_run(pod: Pod, view: View) -> bool:
    return view.answer_for(pod) is Answer.DRY_RUN_PASSED or _only_lets_others_go_first(pod, view)


def _needing_the_hold(pods: list[Pod], view: View) -> list[Pod]:
    """Pods that a budget lets go one by one keep the node's traffic meanwhile, so only the last needs it."""
    needed = Counter(budget for pod in pods for budget in view.guarding(pod))
    return [_last_of(pods)] if any(count > budget.allowed for budget, count in needed.items()) else pods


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
    return verdict is not None and verdict.state is State.BLOCKED and not _only_lets_others_go_first(pod, view)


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
