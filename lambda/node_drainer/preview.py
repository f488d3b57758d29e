"""What a drain would do, from the same decision step, changing nothing."""

from collections.abc import Sequence

from . import groups
from . import node as nodes
from .cluster import ClusterError, ClusterGone, Json, path
from .deployments import Deployment, last_replicas
from .drain import is_unreachable
from .node import Node
from .pods import Budget, Budgets, Pod
from .policy import decide
from .record import Record
from .results import Outcome, result
from .runtime import Runtime
from .traffic import Traffic
from .verdicts import Verdict
from .view import View
from .volumes import Claims


def pods_on(runtime: Runtime, node: Node) -> list[Pod]:
    return list(map(Pod.parse, runtime.cluster.each(path("pods"), fieldSelector=f"spec.nodeName={node.name}")))


class Preview:
    """Reads once what all nodes share."""

    def __init__(self, runtime: Runtime) -> None:
        cluster, self._now = runtime.cluster, runtime.clock.now()
        deadline = self._now + runtime.installation.drain_timeout
        self._terms = runtime.terms(Record("", "", "termination", self._now, deadline, self._now))
        self._budgets = Budgets(filter(None, map(Budget.parse, cluster.each(path("policy/poddisruptionbudgets")))))
        self._traffic, self._claims = Traffic(cluster, runtime.installation.load_balancer_hold), Claims(cluster)
        listed = cluster.each(path("apps/deployments")) if runtime.installation.keep_available else ()
        self._deployments = list(map(Deployment.parse, listed))

    def first_pass(self, node: Node, pods: Sequence[Pod]) -> tuple[View, list[Verdict]]:
        originals, unreachable = node.mark.get("originals", {}), is_unreachable(node, self._now)
        kept, local = last_replicas(pods, self._deployments, self._claims), self._traffic.local(pods, self._budgets)
        view = View(self._now, pods, self._budgets, {}, originals, unreachable, kept, local)
        return view, decide(view, self._terms)


def no_action(runtime: Runtime, instance_id: str, why: str = "Our hook holds no such action") -> Json:
    """The answer to a test event or a stale one."""
    untouched = f"{why}, so nothing was touched."
    try:
        node = nodes.find(runtime.cluster, instance_id, [groups.machine(runtime.aws, instance_id).dns_name])
        if node is None:
            return result(Outcome.NO_ACTION, f"{untouched} No node has this instance's id.", instance_id)
        _, verdicts = Preview(runtime).first_pass(node, pods_on(runtime, node))
    except (ClusterError, ClusterGone) as error:
        return result(Outcome.NO_ACTION, f"{untouched} There is no preview: {error}", instance_id)
    message = (
        f"{untouched} The pods show what a drain would do. To start one: aws autoscaling "
        f"terminate-instance-in-auto-scaling-group --instance-id {instance_id} --no-should-decrement-desired-capacity"
    )
    return result(Outcome.NO_ACTION, message, instance_id, node.name, pods=map(Verdict.to_json, verdicts))
