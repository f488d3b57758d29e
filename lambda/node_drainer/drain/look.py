"""One look at a node: all that the decision step needs. `plan` and the drain both take it, and it writes nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..model.budget import Budget
from ..model.pod import Pod
from ..model.view import Attempt, Terms, View
from .decide import stays
from .safeguard import Guard, Site


def look(
    site: Site, terms: Terms, guards: Sequence[Guard], pods: Sequence[Pod], attempts: Mapping[str, Attempt]
) -> View:
    originals = site.node.mark.get("originals", {}) if site.node.mark else {}
    view = View(site.clients.clock.now(), terms, site.node, pods, attempts=attempts, originals=originals)
    namespaces = {pod.namespace for pod in pods if not stays(pod, view)}
    view = replace(view, budgets=site.reader.catalog("policy/poddisruptionbudgets", Budget.parse, namespaces))
    if view.rushed:
        return view
    # Each safeguard sees the advice of those before it.
    for guard in guards:
        advice = dict(view.advice)
        for uid, given in guard.advise(view).items():
            advice[uid] = advice[uid].merged(given) if uid in advice else given
        view = replace(view, advice=advice)
    return view
