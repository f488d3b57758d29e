"""Taking a node out of load balancers before it goes.

Load balancer controllers ignore cordons and our taint. They go by one label, and need time to act on it.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from ..drain.decide import obstacle, stays
from ..drain.safeguard import Safeguard
from ..kube import nodes
from ..kube.cluster import ClusterError, path
from ..model.mark import EXCLUDE, MARKED
from ..model.node import Node
from ..model.pod import Pod
from ..model.selector import Selector
from ..model.verdict import Reason, State, Verdict, Why
from ..model.view import Advice, Answer, View, Wait
from ..model.wire import Json
from ..settings import Settings

# Nodes that a load balancer could still send traffic to. Those that are draining do not count, and as each
# drain marks its node before it asks, two cannot each rely on the other.
OTHER_TARGETS = f"!{EXCLUDE},!{MARKED},eks.amazonaws.com/compute-type!=fargate"
WITH_NODE_PORTS = {"fieldSelector": "spec.type!=ClusterIP"}
LOOK_AGAIN_SECONDS = 15
_AWS = "service.beta.kubernetes.io/aws-load-balancer-"
_AFTER_THE_HOLD = Why(Reason.LOAD_BALANCER, "It is evicted once load balancers have let go of the node.")


@dataclass(frozen=True)
class LocalService:
    """With externalTrafficPolicy: Local, its pods get traffic only through their own node."""

    namespace: str
    name: str
    selector: Selector

    @classmethod
    def parse(cls, raw: Json) -> "LocalService | None":
        spec, metadata = raw["spec"], raw["metadata"]
        if not (routes_through_nodes(raw) and spec.get("externalTrafficPolicy") == "Local" and spec.get("selector")):
            return None
        return cls(metadata["namespace"], metadata["name"], Selector.from_api({"matchLabels": spec["selector"]}))


def routes_through_nodes(service: Json) -> bool:
    spec, annotations = service["spec"], service["metadata"].get("annotations", {})
    to_pods = annotations.get(f"{_AWS}nlb-target-type") == "ip" or annotations.get(f"{_AWS}type") == "nlb-ip"
    has_node_port = any(port.get("nodePort") for port in spec.get("ports", ()))
    return has_node_port and (spec["type"] == "NodePort" or not to_pods)


class LoadBalancerHold(Safeguard):
    name = "the load balancer hold"

    @staticmethod
    def is_on(settings: Settings) -> bool:
        return settings.load_balancer_hold > 0

    def advise(self, view: View) -> Mapping[str, Advice]:
        """A local pod goes after the hold. The label is the whole node's, so one that must stay holds up the rest."""
        if not self._applies() or self._is_over(view.now):
            return {}
        local = self._local_pods(view)
        staying = [pod for pod in local if _must_stay(pod, view)]
        advice = {pod.uid: Advice(rehearse=_AFTER_THE_HOLD) for pod in local}
        if staying:
            first = min(map(str, staying))
            message = (
                f"It would lose traffic if it went before the node leaves load balancers, which waits for {first}."
            )
            behind = Advice(wait=Why(Reason.LOAD_BALANCER, message), state=State.BLOCKED)
            advice |= {pod.uid: behind for pod in local if pod not in staying}
        return advice

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        """Leave load balancers once every local pod may go, and come back if one must stay after all."""
        if not self._applies():
            return
        leaving = (Answer.IN_FLIGHT, Answer.ACCEPTED)
        local = [pod for pod in self._local_pods(view) if view.answer_for(pod) is not Answer.ACCEPTED]
        restarting = {verdict.pod.uid for verdict in verdicts if verdict.reason is Reason.RESTARTING}
        needing_traffic = [
            pod
            for pod in local
            if view.answer_for(pod) not in leaving and (_must_stay(pod, view) or pod.uid in restarting)
        ]
        if needing_traffic:
            self._exclude(False, view.now)
        elif all(view.answer_for(pod) is Answer.REHEARSED for pod in local):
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
        ends = self._ends()
        return ends is not None and now >= ends

    def _applies(self) -> bool:
        """Whether the node should leave load balancers early. The last one that can take traffic should not."""
        reader = self.site.reader
        if reader.once("routing", self._routing_query) is None:
            return False
        if self._ends() is not None:
            return True
        return any(name != self.site.node.name for name in reader.once("targets", self._targets, LOOK_AGAIN_SECONDS))

    def _routing_query(self) -> dict[str, str] | None:
        """How to list the Services that can route through nodes. None if there is no such Service."""

        def any_routes(query: dict[str, str]) -> bool:
            return any(map(routes_through_nodes, self.site.clients.cluster.each(path("services"), limit=20, **query)))

        try:
            return WITH_NODE_PORTS if any_routes(WITH_NODE_PORTS) else None
        except ClusterError as error:
            if error.status != 400:  # Kubernetes before 1.31 cannot select Services by type.
                raise
        return {} if any_routes({}) else None

    def _targets(self) -> list[str]:
        """Two are enough, since in a plan one of them may be this node."""
        candidates = nodes.scan(self.site.clients.cluster, labelSelector=OTHER_TARGETS, limit=5)
        return list(islice((node.name for node in candidates if node.ready == "True"), 2))

    def _local_pods(self, view: View) -> list[Pod]:
        """The pods that must not go before the node has left load balancers."""
        serving = [pod for pod in view.pods if pod.serving and not stays(pod, view)]
        reader, namespaces = self.site.reader, {pod.namespace for pod in serving}
        query = reader.once("routing", self._routing_query) or {}
        services = reader.catalog("services", LocalService.parse, namespaces, False, **query)
        by_service = defaultdict(list)
        for pod in serving:
            for service in services.selecting(pod):
                by_service[service].append(pod)
        local: dict[str, Pod] = {}
        for pods in by_service.values():
            needed = Counter(budget for pod in pods for budget in view.guarding(pod))
            # Pods that must take turns keep the node's traffic meanwhile, so only the last needs the hold.
            take_turns = any(count > budget.allowed for budget, count in needed.items())
            local |= {pod.uid: pod for pod in ([max(pods, key=str)] if take_turns else pods)}
        return list(local.values())

    def _exclude(self, wanted: bool, now: float) -> None:
        change = partial(_exclusion, wanted=wanted, now=now)
        self.site.node = nodes.update(self.site.clients.cluster, self.site.node, change)


def _must_stay(pod: Pod, view: View) -> bool:
    if pod.may_finish(view.now) and view.has_time(pod):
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
