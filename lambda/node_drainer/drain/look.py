"""One look at a node: all that the decision step needs. `plan` and the drain both take it, and it writes nothing."""

from collections.abc import Sequence
from dataclasses import replace

from ..model.budget import Budget
from ..model.pod import Pod
from ..model.view import Terms, View
from .culprits import culprit
from .decide import stays
from .fates import Fates
from .safeguard import Guard, Site


def look(site: Site, terms: Terms, guards: Sequence[Guard], fates: Fates, pods: Sequence[Pod]) -> View:
    now = site.clients.clock.now()
    pods = fates.meet(pods, now)
    originals = site.record.originals | (site.node.mark.get("originals", {}) if site.node.mark else {})
    view = View(now, terms, site.node, pods, originals=originals, asked=site.record.refused, drawn_on=fates.drawn_on)
    namespaces = {pod.namespace for pod in pods if not stays(pod, view)}
    # The API server enforces budgets. We read them only to ask at the right moment, and to explain a refusal.
    budgets = site.reader.catalog_or_none("policy/poddisruptionbudgets", Budget.parse, namespaces)
    view = replace(
        view, budgets=budgets, attempts=fates.attempts(), last_round=site.record.last_round, marked=site.marked
    )
    if terms.longest and (site.record.nowhere or site.record.overdue or now >= terms.half_time):
        view = replace(view, alone=site.record.nowhere or not site.has_another_node())
    if view.rushed:
        return view
    budgets_here = {budget for pod in pods if pod.serving for budget in view.guarding(pod)}
    short = [budget for budget in budgets_here if not budget.allowed and budget.healthy < budget.expected]
    found = {str(budget): culprit(site, budget.namespace, budget.selector, now) for budget in short}
    view = replace(view, culprits={name: pod for name, pod in found.items() if pod})
    # Each safeguard sees the advice of those before it.
    for guard in guards:
        advice = dict(view.advice)
        for uid, given in guard.advise(view).items():
            advice[uid] = advice[uid].merged(given) if uid in advice else given
        view = replace(view, advice=advice)
    return view
