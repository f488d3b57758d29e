"""Putting the pods that fail on a new build back on the old nodes, once. Whether they recover is the diagnosis."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from ..aws import ec2
from ..aws.telemetry import log
from ..health.back import Judged, Standing, crash_loops
from ..kube import pods
from ..kube.cluster import ClusterError, path
from ..model.build import Build, name_of
from ..model.mark import TAINT
from ..model.pod import CORDON, Pod
from ..model.record import Record
from ..outside.clients import Clients
from .homes import Homes
from .marks import MARKING_SECONDS, SUSPECT
from .moves import Moves, Verdict
from .place import Place
from .rollout import Retreat, Rollout, Way
from .rule import PAUSE_ENDS
from .survey import Survey

# A node that was just opened takes a moment to get pods.
PENDING_SECONDS = 30
MOST_PENDING = 50
# From a pod's eviction, the longest that its retreat waits for the other workloads that were moved.
NEIGHBOUR_SECONDS = 240
# An item may be 400 KB in all.
MOST_WAYS = 200


class Retreats:
    def __init__(
        self, clients: Clients, rollout: Rollout, survey: Survey, moves: Moves, drains: Mapping[str, Record]
    ) -> None:
        self._clients = clients
        self._now = clients.clock.now()
        self._rollout = rollout
        self._line = rollout.line
        self._survey = survey
        self._moves = moves
        self._drains = drains
        self._verdicts: dict[str, list[Verdict]] = defaultdict(list)
        for verdict in moves.verdicts:
            self._verdicts[verdict.title].append(verdict)

    def decide(self, down: Sequence[Verdict]) -> None:
        """It changes only the line."""
        is_late = any(self._now >= each.started + PAUSE_ENDS for each in self._drains.values())
        if not is_late:
            self._begin([each for each in down if each.title not in self._line.excused])
        if not (retreat := self._line.retreating):
            return
        self._diagnose(retreat)
        builds = {each.build for each in self._survey.members.values()}
        retreat.holds = bool(retreat.image_is_at_fault) and self._is_still_launched(retreat)
        if not (retreat.holds or builds.intersection(retreat.builds)):
            retreat.over, self._line.retreated = True, []
        pointless = not retreat.ways or retreat.image_is_at_fault is False or builds <= set(retreat.builds)
        retreat.over |= pointless or is_late or self._now >= retreat.began + PAUSE_ENDS
        if not (retreat.over or retreat.soft):
            retreat.soft = self._strands_a_pod(retreat)

    def _begin(self, down: Sequence[Verdict]) -> None:
        line, retreat = self._line, self._line.retreating
        fresh = [
            (verdict, pod, self._survey[key].build)
            # Where a workload has moved twice, its latest move says which build was good.
            for verdict in sorted(down, key=lambda each: each.move["at"])
            for pod, key in self._moves.failing_on_other_builds([verdict])
            if pod in verdict.judged.failed and f"{verdict.title} on {self._survey[key].build}" not in line.retreated
            if not self._may_lack_a_neighbour(verdict, pod)
        ]
        builds = {build for _, _, build in fresh}.union(retreat.builds if retreat else ())
        unsettled = {each.move["by"] for each in self._moves.verdicts if each.judged.standing is not Standing.BACK}
        reopen = {
            key: drain.notes(Place).since
            for key, drain in self._drains.items()
            if drain.notes(Place).since and not drain.in_line and self._survey[key].build not in builds
            if (key in unsettled or not drain.empty) and not drain.maintenance
        }
        homes = self._homes(builds, list(reopen)) if fresh else None
        if not (homes and any(self._has_a_home(homes, verdict, pod) for verdict, pod, _ in fresh)):
            return
        if not (retreat and builds == set(retreat.builds)):
            retreat = line.retreat = Retreat(self._now, sorted(builds))
        retreat.reopen |= reopen
        for verdict, _, build in fresh[: MOST_WAYS - len(retreat.ways)]:
            retreat.ways[verdict.title] = Way(build, verdict.move["build"])
            line.retreated = sorted({*line.retreated, f"{verdict.title} on {build}"})

    def is_put_off(self, verdict: Verdict) -> bool:
        failing = (pod for pod, _ in self._moves.failing_on_other_builds([verdict]))
        return any(self._may_lack_a_neighbour(verdict, pod) for pod in failing)

    def _may_lack_a_neighbour(self, verdict: Verdict, pod: Pod) -> bool:
        """An application may exit while its database moves too. Its recovery would then be blamed on the image."""
        if not crash_loops(pod) or self._now >= verdict.judged.followed["doubt"]["since"] + NEIGHBOUR_SECONDS:
            return False
        return any(_came_later(each.judged, pod) for each in self._moves.verdicts if each.title != verdict.title)

    def _homes(self, suspect: set[str], opening: Sequence[str]) -> Homes:
        """The nodes that were emptied come first, since they have the room."""
        members = self._survey.members
        others = [key for key, each in members.items() if each.state == "InService" or key in self._line.waiting]
        found = self._survey.nodes_of([key for key in (*opening, *others) if self._survey[key].build not in suspect])
        nodes = [node for key, node in found.items() if node and (key in opening or not node.cordoned)]
        return Homes(self._clients, nodes, despite=(CORDON["key"], TAINT["key"]))

    def _has_a_home(self, homes: Homes, verdict: Verdict, pod: Pod) -> bool:
        listed = self._clients.cluster.each(path("pods", pod.namespace), fieldSelector=f"metadata.name={pod.name}")
        return any(homes.place(raw, verdict.judged.followed.get("zone", "")) for raw in listed)

    def _is_on_a_suspect(self, pod: Pod, retreat: Retreat) -> bool:
        host = self._moves.host(pod)
        return host is not None and self._survey[host.instance_id].build in retreat.builds

    def _served(self, title: str, retreat: Retreat) -> int:
        """Its steady pods of the same template, on other nodes. A release that mends it says nothing of the image."""
        steady = {
            pod.uid
            for verdict in self._verdicts[title]
            for pod in verdict.judged.steady
            if verdict.judged.followed.get("restarted") or verdict.is_moved_pod(pod)
            if verdict.has_revision(pod) and not self._is_on_a_suspect(pod, retreat)
        }
        return len(steady)

    def _diagnose(self, retreat: Retreat) -> None:
        for title, way in list(retreat.ways.items()):
            judged = [each.judged for each in self._verdicts[title]]
            if way.stage in ("recovered", "fails"):
                continue
            if any(pod.node and not self._is_on_a_suspect(pod, retreat) for each in judged for pod in each.failed):
                way.stage = "fails"
            elif way.stage == "moving" and self._served(title, retreat) > way.served:
                way.stage = "recovered" if all(each.standing is Standing.BACK for each in judged) else "moving"
            elif all(each.standing is Standing.BACK for each in judged):
                del retreat.ways[title]
        if (at_fault := retreat.image_is_at_fault) is None:
            return
        telling = "recovered" if at_fault else "fails"
        title, way = next((title, way) for title, way in retreat.ways.items() if way.stage == telling)
        retreat.diagnosis = (
            f"The image is at fault: {title} failed on {way.suspect}, and is ready again on {way.good}."
            if at_fault
            else f"The image is not the cause: {title} fails on {way.good} as it does on {way.suspect}."
        )
        if retreat.began >= self._rollout.started:  # It outlasts its rollout, until the next has replaced the suspects.
            self._rollout.image_at_fault = at_fault
            self._rollout.diagnosis = retreat.diagnosis
        if not at_fault:
            self._line.suspect = [each for each in self._line.suspect if each not in retreat.builds]

    def acquits(self, verdict: Verdict) -> bool:
        """Whether this workload has been seen to fail on the old build too."""
        way = self._line.retreat.ways.get(verdict.title) if self._line.retreat else None
        return way is not None and way.stage == "fails"

    def _is_still_launched(self, retreat: Retreat) -> bool:
        if self._survey.newest in retreat.builds:
            return True
        found = ec2.template_of(self._clients.aws, self._survey.group)
        if found is None:
            return False
        return name_of(Build(template=found.id, version=found.version, image=found.image)) in retreat.builds

    def _strands_a_pod(self, retreat: Retreat) -> bool:
        """Whether a pod has found no node, and a suspect would take it."""
        query = {"fieldSelector": "spec.nodeName=,status.phase=Pending", "limit": MOST_PENDING}
        listed = next(self._clients.cluster.pages(path("pods"), **query))["items"]
        unplaced = [(raw, pod) for raw in listed if (pod := Pod.parse(raw)).unschedulable]
        stranded = [raw for raw, pod in unplaced if self._now >= pod.created + PENDING_SECONDS]
        closed = [key for key in self.suspects() if stranded and self._survey[key].stays]
        homes = Homes(self._clients, self._survey.nodes_of(closed).values(), despite=[SUSPECT["key"]])
        return any(map(homes.place, stranded))

    def suspects(self) -> list[str]:
        retreat = self._line.retreating
        return [key for key, each in self._survey.members.items() if retreat and each.build in retreat.builds]

    def words(self, is_down: bool) -> str:
        """What the retreat adds to the trouble. That alone keeps the group paused while it launches a bad image."""
        retreat = self._line.retreat
        if retreat is None or not (is_down or (retreat.holds and not retreat.over)):
            return ""
        moving = [] if retreat.over else [each for each in retreat.ways.values() if each.stage in ("closing", "moving")]
        obstacles = (each.obstacle for each in moving if each.obstacle)
        under_way = next(obstacles, "Its failing pods are moved back.") if moving else ""
        is_current = not retreat.over or self._survey.newest in retreat.builds
        verdict = retreat.diagnosis if is_current and retreat.image_is_at_fault is not None else ""
        return f"{under_way} {verdict}".strip()

    def move_back(self, save: Callable[[], None]) -> None:
        """Once the suspects are closed. Only the pods that were on them then are ever evicted, so nothing loops."""
        if not (retreat := self._line.retreating):
            return
        if closing := {title: way for title, way in retreat.ways.items() if way.stage == "closing"}:
            for title, way in closing.items():
                unsteady = (pod for each in self._verdicts[title] for pod in each.judged.unsteady)
                way.pods = sorted({pod.short_uid for pod in unsteady if self._is_on_a_suspect(pod, retreat)})
                way.served = self._served(title, retreat)
                way.stage = "moving"
            save()
        due = list({pod.uid: (way, verdict, pod) for way, verdict, pod in self._due(retreat)}.values())
        homes = self._homes(set(retreat.builds), []) if due else None
        # Those that a volume ties down get the room first.
        for way, verdict, pod in sorted(due, key=lambda each: not each[2].claims):
            if homes is None or self._clients.clock.now() > self._line.looked_at + MARKING_SECONDS:
                return
            if self._has_a_home(homes, verdict, pod):
                way.obstacle = self._evict(pod)
            elif not self._is_opening(retreat):
                way.obstacle = f"Pod {pod} stays where it is, since no older node has a place for it."

    def _is_opening(self, retreat: Retreat) -> bool:
        """A drain notes that its node is to open again before it takes the marks off."""
        noted = self._survey.nodes_of([key for key, each in self._drains.items() if each.notes(Place).reopened])
        still_marked = any(node and node.has_any_mark for node in noted.values())
        return still_marked or any(map(retreat.has_yet_to_open, self._drains.values()))

    def _due(self, retreat: Retreat) -> Iterator[tuple[Way, Verdict, Pod]]:
        for title, way in retreat.ways.items():
            for verdict in self._verdicts[title] if way.stage != "fails" else ():
                unready = (pod for pod in verdict.judged.failed if not pod.ready)
                yield from ((way, verdict, pod) for pod in unready if pod.short_uid in way.pods)

    def _evict(self, pod: Pod) -> str:
        """Why not, if it was refused. If the pod has changed since we saw it, the next look decides."""
        try:
            pods.evict(self._clients.cluster, pod, as_seen=True)
            log.info("Moved back", pod=str(pod))
        except ClusterError as error:
            if error.status not in (404, 409):
                delete = shlex.join(["kubectl", "delete", "pod", "--namespace", pod.namespace, pod.name])
                return f"Pod {pod} could not be moved back: {str(error).rstrip('.')[:300]}. To move it, run `{delete}`."
        return ""


def _came_later(neighbour: Judged, crashing: Pod) -> bool:
    """It was not ready when the pod last started, and either is now or may well become so."""
    if neighbour.steady:
        return min(each.since for each in neighbour.steady) > crashing.last_start
    is_failing = any(each.failing or each.restarts for each in neighbour.unsteady)
    return neighbour.standing is Standing.STARTING and not is_failing
