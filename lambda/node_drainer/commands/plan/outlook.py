"""What becomes of each pod of a node after its eviction: whether it comes back, and where. Pure."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from enum import StrEnum

from ...model.demand import HOSTNAME, Demand, is_tied_to
from ...model.host import EvictablePod
from ...model.pod import Pod
from ...model.verdict import Reason, State, Verdict
from ...model.view import View
from .census import Census
from .hosts import Hosts
from .room import Fit, Judgement, Room, repels_its_successor


class Placement(StrEnum):
    """The `room` of a pod in a plan."""

    ELSEWHERE = "elsewhere"
    AFTER_REPLACEMENT = "after-replacement"
    NONE = "none"
    NOT_ALL = "not-all"
    NOT_JUDGED = "not-judged"


@dataclass(slots=True)
class Outlook:
    # None if no replacement will look for a place.
    place: Placement | None = None
    why: str = ""
    # The claim that is bound to the node's own disk.
    local_claim: str = ""
    # For a Job's pod, if the Job could be read.
    job_fails: bool | None = None
    # keep_available would restart it, and anti-affinity leaves the new pod no place.
    no_spare: bool = False
    # That anti-affinity is wider than a node, so the node's replacement would be no place for the pod either.
    never_spare: bool = False


def is_restarted(pod: Pod, view: View) -> bool:
    wait = view.advice_for(pod).wait
    return wait is not None and wait.reason is Reason.RESTARTING


def is_left_to_finish(verdict: Verdict) -> bool:
    return verdict.reason is Reason.LET_FINISH


class Outlooks:
    def __init__(self, census: Census, scale_in: bool, without: Container[str] = ()) -> None:
        self._census = census
        self._hosts = Hosts(host for name, host in census.hosts.items() if name not in without)
        self._scale_in = scale_in
        # Some judgement so far could change with nodes and pods that the census has not read.
        self.depend_on_all_nodes = False

    def of(self, leaving: Sequence[tuple[View, Sequence[Verdict], Sequence[Demand]]]) -> dict[str, Outlook]:
        """By UID, for each pod that a drain would remove, as if these nodes alone left."""
        views = {view.node.name: view for view, _, _ in leaving}
        names = {*views, *(view.node.labels.get(HOSTNAME, name) for name, view in views.items())}
        outlooks = {}
        evictable_pods = []
        pairs = (pair for _, verdicts, demands in leaving for pair in zip(verdicts, demands, strict=True))
        for verdict, demand in pairs:
            if verdict.state in (State.STAYS, State.TERMINATING):
                continue
            pod = verdict.pod
            outlook = Outlook(local_claim=self._local_claim(pod, demand, names))
            if pod.owner:
                outlook.job_fails = self._census.jobs.get(pod.owner.uid)
            if _needs_a_place(verdict, outlook):
                evictable_pods.append(EvictablePod(pod, self._with_volumes(pod, demand)))
            outlooks[pod.uid] = outlook
        room = Room(self._hosts, self._census.neighbours, views, evictable_pods)
        judged = room.judge()
        for evictable in evictable_pods:
            pod = evictable.pod
            outlook = outlooks[pod.uid]
            outlook.place = self._place(evictable, judged[pod.uid], names)
            outlook.why = judged[pod.uid].why
            self.depend_on_all_nodes |= _depends_on_all_nodes(evictable.demand, judged[pod.uid])
            if is_restarted(pod, views[pod.node]) and room.has_no_place_beside_itself(evictable):
                own = [term for term in evictable.demand.avoids if repels_its_successor(pod, term)]
                outlook.no_spare = True
                outlook.never_spare = any(term.topology != HOSTNAME for term in own)
        return outlooks

    def _place(self, evictable: EvictablePod, judgement: Judgement, names: set[str]) -> Placement:
        if judgement.fit is Fit.NO_ROOM:
            only_here = any(is_tied_to(choice, names) for choice in evictable.demand.rules.selectors)
            return Placement.NONE if self._scale_in or only_here else Placement.AFTER_REPLACEMENT
        return {Fit.FITS: Placement.ELSEWHERE, Fit.NOT_ALL: Placement.NOT_ALL, Fit.NOT_JUDGED: Placement.NOT_JUDGED}[
            judgement.fit
        ]

    def _local_claim(self, pod: Pod, demand: Demand, names: set[str]) -> str:
        for claim in _lasting_claims(pod, demand):
            if is_tied_to(self._census.volumes.get((pod.namespace, claim)) or (), names):
                return claim
        return ""

    def _with_volumes(self, pod: Pod, demand: Demand) -> Demand:
        if not pod.claims:
            return demand
        keys = [(pod.namespace, claim) for claim in _lasting_claims(pod, demand)]
        places = map(self._census.volumes.get, keys)
        rules = demand.rules._replace(volumes=tuple(dict.fromkeys(each for each in places if each is not None)))
        if not all(key in self._census.volumes for key in keys):
            return demand._replace(rules=rules, unmodelled="the zone of its volume is not known")
        return demand._replace(rules=rules)


def _depends_on_all_nodes(demand: Demand, judgement: Judgement) -> bool:
    if demand.unscheduled:
        return False
    return not judgement.placed or any(term.topology != HOSTNAME for term in demand.avoids)


def _lasting_claims(pod: Pod, demand: Demand) -> list[str]:
    made_anew = {f"{pod.name}-{volume}" for volume in demand.ephemeral}
    return [claim for claim in pod.claims if claim not in made_anew]


def _needs_a_place(verdict: Verdict, outlook: Outlook) -> bool:
    owner = verdict.pod.owner
    if owner is None or verdict.pod.agent or outlook.local_claim or is_left_to_finish(verdict):
        return False
    return owner.kind != "Job" or outlook.job_fails is False
