"""What a drain would do, from the same decision step, changing nothing."""

from collections.abc import Sequence

from .cluster import path
from .drain import is_unreachable
from .node import Node
from .pods import Budget, Budgets, Pod
from .policy import View, decide
from .runtime import Runtime
from .verdicts import Verdict


def read_budgets(runtime: Runtime) -> Budgets:
    return Budgets(filter(None, map(Budget.parse, runtime.cluster.each(path("policy/poddisruptionbudgets")))))


def pods_on(runtime: Runtime, node: Node) -> list[Pod]:
    return [Pod.parse(raw) for raw in runtime.cluster.each(path("pods"), fieldSelector=f"spec.nodeName={node.name}")]


def first_pass(runtime: Runtime, node: Node, pods: Sequence[Pod], budgets: Budgets) -> list[Verdict]:
    now = runtime.clock.now()
    view = View(now, pods, budgets, originals=node.mark.get("originals", {}), unreachable=is_unreachable(node, now))
    return decide(view, runtime.terms(now, now + runtime.installation.drain_timeout))
