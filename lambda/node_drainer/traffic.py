"""Taking a node out of load balancers before it goes.

Load balancer controllers ignore cordons and our taint. They go by one label, and need time to act on it.
"""

from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

from . import node as nodes
from .cluster import Cluster, Json, path
from .labels import Selector
from .node import EXCLUDE, MARKED, Node, Unmarked
from .pods import Budgets, Pod

# Nodes that a load balancer could still send traffic to. Those that are draining do not count, and as each
# drain marks its node before it asks, two cannot each rely on the other.
OTHER_TARGETS = f"!{EXCLUDE},!{MARKED},eks.amazonaws.com/compute-type!=fargate"
LOOK_AGAIN_SECONDS = 15
_AWS = "service.beta.kubernetes.io/aws-load-balancer-"


@dataclass(frozen=True)
class Route:
    """A Service that can route through the ports of nodes."""

    namespace: str
    # With externalTrafficPolicy: Local, the pods that receive only through their own node.
    local: Selector | None

    @classmethod
    def parse(cls, raw: Json) -> "Route | None":
        spec, annotations = raw["spec"], raw["metadata"].get("annotations", {})
        to_pods = annotations.get(f"{_AWS}nlb-target-type") == "ip" or annotations.get(f"{_AWS}type") == "nlb-ip"
        if not any(port.get("nodePort") for port in spec.get("ports", ())) or (to_pods and spec["type"] != "NodePort"):
            return None
        local = spec.get("externalTrafficPolicy") == "Local" and spec.get("selector")
        return cls(raw["metadata"]["namespace"], Selector.from_api({"matchLabels": local}) if local else None)


class Traffic:
    def __init__(self, cluster: Cluster, hold: float) -> None:
        self._cluster, self._hold = cluster, hold
        self._routes: list[Route] | None = None
        self._others, self._looked = False, float("-inf")

    def routes(self) -> list[Route]:
        if self._routes is None:
            services = self._cluster.each(path("services")) if self._hold else ()
            self._routes = list(filter(None, map(Route.parse, services)))
        return self._routes

    def applies(self, node: Node, now: float) -> bool:
        """Whether the node should leave load balancers early. The last one that can take traffic should not."""
        if not self.routes():
            return False
        if now - self._looked >= LOOK_AGAIN_SECONDS and "excluded_at" not in node.mark:
            others = nodes.scan(self._cluster, labelSelector=OTHER_TARGETS, limit=20)
            self._others, self._looked = any(each.ready == "True" for each in others), now
        return self._others or "excluded_at" in node.mark

    def local(self, pods: Sequence[Pod], budgets: Budgets) -> frozenset[str]:
        """The UIDs of the pods that must not go before the node has left load balancers."""
        found: set[str] = set()
        for route in self.routes():
            if selector := route.local:
                serving = (pod for pod in pods if pod.ready and pod.deleted_at is None)
                here = [pod for pod in serving if pod.namespace == route.namespace and selector.matches(pod.labels)]
                needed = Counter(budget for pod in here for budget in budgets.guarding(pod))
                # Pods that must take turns keep the node's traffic meanwhile, so only the last needs the hold.
                if any(count > budget.allowed for budget, count in needed.items()):
                    here = [max(here, key=lambda pod: pod.name)]
                found.update(pod.uid for pod in here)
        return frozenset(found)

    def hold_ends(self, node: Node) -> float | None:
        """None while the node is still in load balancers."""
        return float(node.mark["excluded_at"] + self._hold) if "excluded_at" in node.mark else None

    def exclude(self, node: Node, wanted: bool, now: float) -> Node:
        """The time goes into our annotation, so that one hold spans invocations."""

        def change(node: Node) -> Json | None:
            if not node.draining:
                raise Unmarked(node.name)
            if wanted == ("excluded_at" in node.mark) and (EXCLUDE in node.labels or not wanted):
                return None
            mark = deepcopy(node.mark)
            theirs = mark["before"].setdefault("excluded", EXCLUDE in node.labels)
            mark.pop("excluded_at", None)
            label = {} if theirs and EXCLUDE in node.labels else {"labels": {EXCLUDE: "true" if wanted else None}}
            return {"metadata": nodes.annotate(mark | ({"excluded_at": now} if wanted else {})) | label}

        return nodes.update(self._cluster, node, change)
