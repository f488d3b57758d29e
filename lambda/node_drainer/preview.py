"""What a drain would do, from the same decision step, changing nothing."""

from collections.abc import Sequence

from . import groups
from . import node as nodes
from .cluster import ClusterError, ClusterGone, Json, path
from .drain import is_unreachable
from .node import Node
from .pods import Budget, Budgets, Pod
from .policy import View, decide
from .record import Record
from .results import Outcome, result
from .runtime import Runtime
from .verdicts import Verdict


def read_budgets(runtime: Runtime) -> Budgets:
    return Budgets(filter(None, map(Budget.parse, runtime.cluster.each(path("policy/poddisruptionbudgets")))))


def pods_on(runtime: Runtime, node: Node) -> list[Pod]:
    return [Pod.parse(raw) for raw in runtime.cluster.each(path("pods"), fieldSelector=f"spec.nodeName={node.name}")]


def first_pass(runtime: Runtime, node: Node, pods: Sequence[Pod], budgets: Budgets) -> list[Verdict]:
    now = runtime.clock.now()
    view = View(now, pods, budgets, originals=node.mark.get("originals", {}), unreachable=is_unreachable(node, now))
    return decide(
        view,
        runtime.terms(Record(node.instance_id, "", "termination", now, now + runtime.installation.drain_timeout, now)),
    )


def no_action(runtime: Runtime, instance_id: str, why: str = "Our hook holds no such action") -> Json:
    """The answer to a test event or a stale one."""
    node, verdicts = None, []
    message = (
        f"{why}, so nothing was touched. The pods show what a drain would do. To start one: aws autoscaling "
        f"terminate-instance-in-auto-scaling-group --instance-id {instance_id} --no-should-decrement-desired-capacity"
    )
    try:
        if node := nodes.find(runtime.cluster, instance_id, [groups.machine(runtime.aws, instance_id).dns_name]):
            verdicts = first_pass(runtime, node, pods_on(runtime, node), read_budgets(runtime))
        else:
            message = f"{why}, so nothing was touched. No node has this instance's id."
    except (ClusterError, ClusterGone) as error:
        message = f"{why}, so nothing was touched. There is no preview: {error}"
    return result(
        Outcome.NO_ACTION, message, instance_id, node.name if node else None, pods=map(Verdict.to_json, verdicts)
    )
