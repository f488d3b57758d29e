"""The workloads that a group's drains have moved. They are judged again before each turn, also after those drains."""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

from ..health.back import Judged, Standing, judge
from ..kube import nodes, workloads
from ..kube.reader import Reader
from ..model.build import leads_back
from ..model.node import Node
from ..model.pod import Pod
from ..model.record import Record
from ..model.wire import fitting
from ..model.workload import REVISION, Moved, followed_title
from ..outside.clients import Clients
from .rollout import Line, Move
from .survey import Survey

# An item may be 400 KB in all. A workload that has been back for this long is no longer the rollout's.
MOVED_BYTES = 120_000
FORGET_SECONDS = 3600


class Verdict(NamedTuple):
    move: Move
    judged: Judged

    @property
    def title(self) -> str:
        return followed_title(self.judged.followed)

    @property
    def lacks_room_by_request(self) -> bool:
        return self.move["scale_in"] and self.judged.lacks_room

    def is_moved_pod(self, pod: Pod) -> bool:
        """It has the template that was ready before, so that the node is all that differs.

        A restart's pod may merely be waiting for the old one to go, unless it crashes.
        """
        followed = self.judged.followed
        if pod.owner is None or not self.has_revision(pod):
            return False
        return pod.owner.uid == followed["uid"] or (followed.get("restarted", False) and pod.failing)

    def has_revision(self, pod: Pod) -> bool:
        return pod.labels.get(REVISION, "") == self.judged.followed.get("revision", "")


def _updated(known: Move, new: Move) -> Move:
    """A node that was opened again moves the same workload a second time."""
    before, followed = known["followed"], new["followed"]
    new["followed"] = before | followed | {"back": followed.get("back", False)}
    new["build"] = known["build"] or new["build"]
    if "dark_since" in known and before.get("left_at") == followed.get("left_at"):
        new["dark_since"] = known["dark_since"]
    if "doubt" in before:
        new["followed"]["doubt"] = before["doubt"]
    return new


class Moves:
    def __init__(self, clients: Clients, line: Line, survey: Survey, drains: Collection[Record]) -> None:
        self._clients = clients
        self._survey = survey
        self._reader = Reader(clients.cluster, clients.clock)
        self._now = now = clients.clock.now()
        self._timeout = clients.installation.recovery_timeout
        moves = {(each["by"], each["followed"]["uid"]): each for each in line.moved}
        for drain in drains:
            turn = line.turns.get(drain.instance_id)
            build = survey[drain.instance_id].known_build or (turn.build if turn else "")
            for followed in drain.notes(Moved).followed or ():
                new = Move(followed=followed, by=drain.instance_id, build=build, at=now, scale_in=drain.scale_in)
                if drain.cause == "spot":
                    new["spot"] = True
                key = drain.instance_id, followed["uid"]
                moves[key] = _updated(moves.get(key, new), new)
        read = workloads.evidence(clients.cluster, self._reader, [each["followed"] for each in moves.values()])
        judged = (judge(*each, now, self._timeout) for each in read)
        self.verdicts = list(map(Verdict, moves.values(), judged))

    def worth_keeping(self) -> list[Move]:
        kept, seen = [], set()
        by_urgency = sorted(self.verdicts, key=lambda each: (each.judged.standing is Standing.BACK, -each.move["at"]))
        for move, judged in by_urgency:
            key = judged.followed["uid"], *judged.followed["values"]
            is_old = self._now >= move["at"] + FORGET_SECONDS
            if is_old and move.get("spot"):
                continue
            if judged.standing in (Standing.STARTING, Standing.DOWN) or not (is_old or key in seen):
                kept.append(move | {"followed": judged.followed})
            seen.add(key)
        return fitting(kept, MOVED_BYTES)

    def doubted(self) -> list[str]:
        """The titles of those that may yet turn out to be down. An application can crash well after it was ready."""

        def is_doubted(move: Move, judged: Judged) -> bool:
            is_dark = bool(move.get("spot") and move.get("dark_since"))
            return self._now < move["at"] + self._timeout or judged.standing is Standing.STARTING or is_dark

        return sorted({each.title for each in self.verdicts if is_doubted(*each)})

    def that_are(self, standing: Standing) -> list[Verdict]:
        return [each for each in self.verdicts if each.judged.standing is standing and not each.move.get("spot")]

    def host(self, pod: Pod) -> Node | None:
        read = partial(nodes.get, self._clients.cluster, pod.node)
        return self._reader.once(("node", pod.node), read) if pod.node else None

    def prove_the_newest(self, instance_id: str, leaving: Collection[str]) -> bool:
        """Whether all that this node moved is back, and some of it on a new node."""
        theirs = [each for each in self.verdicts if each.move["by"] == instance_id]
        if any(each.judged.standing is Standing.DOWN for each in theirs):
            return False
        for move, judged in theirs:
            for pod in (each for each in judged.steady if each.created >= judged.followed["youngest"]):
                host = self.host(pod)
                if host is None or host.instance_id in leaving:
                    continue
                if move["scale_in"] or self._survey[host.instance_id].build == self._survey.newest:
                    return True
        return False

    @cached_property
    def _left_behind(self) -> set[str]:
        """The builds that pods are being moved off, and so can go back to, also if an earlier rollout brought them."""
        return {each.move["build"] for each in self.verdicts if not each.move.get("spot")} - {self._survey.newest}

    def failing_on_other_builds(self, down: Iterable[Verdict]) -> Iterator[tuple[Pod, str]]:
        """The moved pods that fail on another build of this group than the one that they came from, and where."""
        for verdict in down:
            origin = verdict.move["build"]
            for pod in filter(verdict.is_moved_pod, verdict.judged.unsteady):
                host = self.host(pod)
                if host is None or not (pod.failing or pod.restarts or pod in verdict.judged.failed):
                    continue
                build = self._survey[host.instance_id].known_build
                is_reverted = leads_back(self._survey.newest, origin, build)
                if build and origin not in ("", build) and (is_reverted or build not in self._left_behind):
                    yield pod, host.instance_id
