"""Reading all that the decision step needs about a node. `plan` and the drain both do so, and it writes nothing."""

from collections.abc import Sequence
from dataclasses import replace

from ..model.budget import Budget
from ..model.pod import Pod
from ..model.view import Terms, View
from .culprits import culprit
from .decide import stays
from .pod_outcomes import PodOutcomes
from .safeguard import DrainContext, Guard


def observe(
    context: DrainContext, terms: Terms, guards: Sequence[Guard], pod_outcomes: PodOutcomes, pods: Sequence[Pod]
) -> View:
    now = context.clients.clock.now()
    pods = pod_outcomes.meet(pods, now)
    originals = context.record.originals | (context.node.mark.get("originals", {}) if context.node.mark else {})
    view = View(
        now,
        terms,
        context.node,
        pods,
        originals=originals,
        asked=context.record.refused,
        drawn_on=pod_outcomes.drawn_on,
    )
    namespaces = {pod.namespace for pod in pods if not stays(pod, view)}
    # The API server enforces budgets. We read them only to ask at the right moment, and to explain a refusal.
    budgets = context.reader.catalog_or_none("policy/poddisruptionbudgets", Budget.parse, namespaces)
    view = replace(
        view,
        budgets=budgets,
        attempts=pod_outcomes.attempts(),
        last_round=context.record.last_round,
        marked=context.marked,
    )
    if terms.longest and (context.record.nowhere or context.record.overdue or now >= terms.half_time):
        view = replace(view, has_no_other_node=context.record.nowhere or not context.has_another_node())
    if view.skips_waits:
        return view
    budgets_here = {budget for pod in pods if pod.serving for budget in view.guarding(pod)}
    short = [budget for budget in budgets_here if not budget.allowed and budget.healthy < budget.expected]
    found = {str(budget): culprit(context, budget.namespace, budget.selector, now) for budget in short}
    view = replace(view, culprits={name: pod for name, pod in found.items() if pod})
    # Each safeguard sees the advice of those before it.
    for guard in guards:
        advice = dict(view.advice)
        for uid, given in guard.advise(view).items():
            advice[uid] = advice[uid].merged(given) if uid in advice else given
        view = replace(view, advice=advice)
    return view
