"""Which pod of each workload stays, and until when. Waiting harms nobody, so only a restart needs a reason."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ...drain.culprits import culprit
from ...drain.decide import obstacle, stays
from ...drain.safeguard import DrainContext, Safeguard
from ...kube import nodes, pods
from ...kube.cluster import ClusterError, path
from ...model.catalog import Catalog
from ...model.deployment import Replicated
from ...model.explain import waiting_for
from ...model.pod import Pod
from ...model.verdict import Confirm, Reason, Verdict, Why
from ...model.view import Advice, Answer, View, Wait
from ...model.workload import known_as, should_serve
from ...settings import Settings
from .peers import Peers, peers_of
from .restart import Restarts, unprotected
from .share import Share

KINDS = {"Deployment": "apps/deployments", "StatefulSet": "apps/statefulsets"}
READ_SECONDS = 15
QUIET_SECONDS = 30


class KeepAvailable(Safeguard):
    name = "keep_available"

    def __init__(self, context: DrainContext) -> None:
        super().__init__(context)
        self._restarts = Restarts(context)
        # By pod UID, the Deployment of each single replica in the latest pass.
        self._singles: dict[str, Replicated] = {}
        # The pods for which no other is ready or on its way.
        self._hopeless: set[str] = set()
        self._counts_on_others = False
        # By pod UID, when a fellow replica that is ready will count as steady.
        self._settles_at: dict[str, float] = {}
        self._shares: dict[tuple[str, str], Share] = {}

    @staticmethod
    def is_on(settings: Settings) -> bool:
        return settings.keep_available is not False

    def advise(self, view: View) -> Mapping[str, Advice]:
        if self.context.record.nowhere:
            return {}
        families: dict[tuple[str, str, str], list[Pod]] = defaultdict(list)
        for pod in sorted(view.pods, key=lambda pod: pod.uid):
            if should_serve(pod) and not stays(pod, view):
                families[pod.namespace, *known_as(pod)].append(pod)
        catalogs = {kind: self._catalog(kind, {key[0] for key in families if key[1] == kind}) for kind in KINDS}
        advice: dict[str, Advice] = {}
        self._singles = {}
        for (namespace, kind, name), here in families.items():
            is_known = kind in KINDS and here[0].owner is not None and here[0].owner.built_in
            workload = catalogs[kind].named(namespace, name) if is_known else None
            if workload and workload.replicas == 1 and kind == "Deployment":
                self._singles |= {pod.uid: workload for pod in here}
            if workload is None or (workload.replicas and workload.wish is not False):
                advice |= self._of_family(view, f"{kind} {name}", workload, here)
        return advice

    def _catalog(self, kind: str, namespaces: set[str]) -> Catalog[Replicated]:
        try:
            return self.context.reader.catalog(KINDS[kind], Replicated.parse, namespaces)
        except ClusterError as error:
            if kind == "Deployment" or not error.is_refusal:
                raise
            self.context.record.go_without(f"keep_available for {kind}s", error)
            return Catalog()

    def _of_family(self, view: View, title: str, workload: Replicated | None, here: Sequence[Pod]) -> dict[str, Advice]:
        # Once an unready pod turns ready, another drain may count on it.
        advice = {pod.uid: Advice(as_seen=True) for pod in here if not pod.ready}
        going = [pod for pod in here if view.answer_for(pod) in (Answer.IN_FLIGHT, Answer.ACCEPTED)]
        staying = [pod for pod in here if pod.ready and pod not in going]
        if not staying:
            return advice
        last, always = staying[-1], self.context.settings.keep_available is True
        if workload is None:
            if always and self._is_last(last):
                advice[last.uid] = Advice(note=unprotected(title, "only a Deployment can be restarted"))
        elif workload.replicas > 1 and title.startswith("StatefulSet") and not view.guarding(last):
            behind = Why(Reason.LAST_REPLICA, f"{title} has no budget, so its members move one at a time.")
            advice |= {pod.uid: Advice(wait=behind, keeps=self._keeps(view, workload, last, False)) for pod in staying}
            if not going:
                advice[last.uid] = self._after_peers(view, title, workload, last, behind, one_is_enough=False)
        elif workload.replicas > 1:
            why = Why(
                Reason.LAST_REPLICA, f"It stays until {title} has a ready replica on a node that is not draining."
            )
            advice[last.uid] = self._after_peers(view, title, workload, last, why, one_is_enough=True)
            if not view.guarding(last):
                advice |= self._within_a_third(view, title, workload, staying, advice[last.uid])
        elif always or workload.wish or self._restarts.is_under_way(last, workload) or _is_forbidden(last, view):
            cannot = Advice(note=unprotected(title, "only a Deployment can be restarted"))
            advice[last.uid] = self._restarts.advice(view, last, workload) if last.uid in self._singles else cannot
        return advice

    def _within_a_third(
        self, view: View, title: str, workload: Replicated, staying: Sequence[Pod], of_the_last: Advice
    ) -> dict[str, Advice]:
        context, last = self.context, staying[-1]
        share = self._shares.setdefault((last.namespace, title), Share(context))
        share.on_this_node = max(share.on_this_node, len(staying))
        # A plan is of one node, whose own pods may always go.
        if share.on_this_node >= workload.replicas or of_the_last.confirm is None or not context.reader.watches:
            return {}
        message = f"{title} has no budget, so at most a third of its pods move at one time."
        why = Why(Reason.LAST_REPLICA, message + self._awaited(view, workload, last))
        version = f"{of_the_last.confirm.version} {view.now >= share.settles_at}"
        advice = {
            pod.uid: Advice(confirm=Confirm(partial(share.lets_go, workload, pod), why, version)) for pod in staying
        }
        ask = partial(share.lets_go, workload, last, of_the_last.confirm.ask)
        confirm = Confirm(ask, why if share.is_used_up else of_the_last.confirm.why, version)
        return advice | {last.uid: replace(of_the_last, confirm=confirm)}

    def _awaited(self, view: View, workload: Replicated, pod: Pod) -> str:
        if workload.ready >= workload.replicas:  # Otherwise a plan would read every pod a second time.
            return ""
        return waiting_for(culprit(self.context, pod.namespace, workload.selector, view.now))

    def _after_peers(
        self, view: View, title: str, workload: Replicated, pod: Pod, why: Why, one_is_enough: bool
    ) -> Advice:
        if pod.uid in self._hopeless:
            return Advice(note=unprotected(title, "no other pod is ready or on its way"))
        self._counts_on_others = True
        why = Why(why.reason, why.message + self._awaited(view, workload, pod))

        def may_go() -> bool:
            """Asked just before the eviction."""
            peers = peers_of(self.context, workload, pod, one_is_enough)
            self._settles_at[pod.uid] = peers.settles_at
            if one_is_enough and not (peers.ready_elsewhere or peers.unsettled):
                self._hopeless.add(pod.uid)
            return peers.ready_elsewhere if one_is_enough else not peers.unsettled

        too_late = unprotected(title, "no other pod was seen ready in time")
        # A pod turns steady with no change that a watch would show.
        has_settled = view.now >= self._settles_at.get(pod.uid, float("inf"))
        return Advice(
            confirm=Confirm(may_go, why, f"{workload.version} {has_settled}"),
            note=too_late,
            keeps=self._keeps(view, workload, pod, one_is_enough),
        )

    def _keeps(self, view: View, workload: Replicated, pod: Pod, one_is_enough: bool) -> bool:
        """It matters only near the deadline and for what a page says, and most drains are over before either."""
        is_early = view.now < view.terms.half_time and self.context.record.still_for(view.now) < QUIET_SECONDS
        if not view.terms.longest or is_early:
            return False
        peers: Peers = self.context.reader.once(
            ("peers", pod.uid), partial(peers_of, self.context, workload, pod, one_is_enough), READ_SECONDS
        )
        return peers.keeps and not (one_is_enough and peers.ready_elsewhere)

    def _is_last(self, pod: Pod) -> bool:
        def owners_elsewhere() -> set[str]:
            theirs = pods.scan(self.context.clients.cluster, pod.namespace)
            return {each.owner.uid for each in theirs if each.owner and each.serving and each.node != pod.node}

        return pod.owner is not None and pod.owner.uid not in self.context.reader.once(
            (path("pods", pod.namespace), pod.node), owners_elsewhere
        )

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        if view.skips_waits:
            return  # With no place in the drain order, it counts as ahead of all, so no other drain relies on it.
        if self._counts_on_others:
            self.context.node = nodes.take_drain_order(self.context.clients.cluster, self.context.node)
        for verdict in verdicts:
            if deployment := self._singles.get(verdict.pod.uid):
                step = self._restarts.make if verdict.reason is Reason.RESTARTING else self._restarts.take_back
                step(verdict.pod, deployment)

    def wait(self, view: View) -> Wait | None:
        """It keeps no empty node. It only has a pod that waits asked again as soon as its fellow is steady."""
        moments = [*self._settles_at.values(), *(each.settles_at for each in self._shares.values())]
        soonest = min((each for each in moments if view.now < each < float("inf")), default=None)
        return Wait("a replica to stay ready", soonest) if soonest and not self.context.record.empty else None


def _is_forbidden(pod: Pod, view: View) -> bool:
    blocked = obstacle(pod, view)
    return blocked is not None and blocked.reason is Reason.BUDGET_NEVER_ALLOWS
