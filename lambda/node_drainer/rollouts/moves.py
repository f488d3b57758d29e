"""The workloads that a group's drains have moved. They are judged again before each turn, also after those drains."""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

from ..health.back import Judged, Standing, judge
from ..kube import nodes, workloads
from ..kube.reader import Reader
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
        return self.move["scale_in"] and bool(self.judged.workload and self.judged.workload.get("no_room"))

    def is_moved_pod(self, pod: Pod) -> bool:
        """It has the template that was ready before, so that the node is all that differs.

        A restart's pod may merely be waiting for the old one to go, unless it crashes.
        """
        followed = self.judged.followed
        same_owner = pod.owner is not None and (
            pod.owner.uid == followed["uid"] or (followed.get("restarted", False) and pod.failing)
        )
        return same_owner and pod.labels.get(REVISION, "") == followed.get("revision", "")


class Moves:
    def __init__(self, clients: Clients, line: Line, survey: Survey, drains: Collection[Record]) -> None:
        self._clients = clients
        self._survey = survey
        self._reader = Reader(clients.cluster, clients.clock)
        now, timeout = clients.clock.now(), clients.installation.recovery_timeout
        moves = {(each["by"], each["followed"]["uid"]): each for each in line.moved}
        for drain in drains:
            turn = line.turns.get(drain.instance_id)
            build = survey[drain.instance_id].known_build or (turn.build if turn else "")
            for followed in drain.notes(Moved).followed or ():
                new = Move(followed=followed, by=drain.instance_id, build=build, at=now, scale_in=drain.scale_in)
                known = moves.get(key := (drain.instance_id, followed["uid"]), new)
                # A node that was opened again moves the same workload a second time.
                new["followed"] = known["followed"] | followed | {"back": followed.get("back", False)}
                new["build"] = known["build"] or build
                if "dark_since" in known and known["followed"].get("left_at") == followed.get("left_at"):
                    new["dark_since"] = known["dark_since"]
                if drain.cause == "spot":
                    new["spot"] = True
                if "doubt" in known["followed"]:
                    new["followed"]["doubt"] = known["followed"]["doubt"]
                moves[key] = new
        read = workloads.evidence(clients.cluster, self._reader, [each["followed"] for each in moves.values()])
        self.verdicts = [
            Verdict(move, judge(*each, now, timeout)) for move, each in zip(moves.values(), read, strict=True)
        ]

    def worth_keeping(self, now: float) -> list[Move]:
        return fitting(list(self._worth_keeping(now)), MOVED_BYTES)

    def _worth_keeping(self, now: float) -> Iterator[Move]:
        seen = set()
        for move, judged in sorted(
            self.verdicts, key=lambda each: (each.judged.standing is Standing.BACK, -each.move["at"])
        ):
            key = judged.followed["uid"], *judged.followed["values"]
            at_rest = judged.standing in (Standing.BACK, Standing.UNKNOWN)
            if move.get("spot") and now >= move["at"] + FORGET_SECONDS:
                continue
            if not at_rest or (key not in seen and now < move["at"] + FORGET_SECONDS):
                yield move | {"followed": judged.followed}
            seen.add(key)

    def that_are(self, standing: Standing) -> list[Verdict]:
        return [each for each in self.verdicts if each.judged.standing is standing and not each.move.get("spot")]

    def host(self, pod: Pod) -> Node | None:
        return (
            self._reader.once(("node", pod.node), partial(nodes.get, self._clients.cluster, pod.node))
            if pod.node
            else None
        )

    def prove_the_newest(self, instance_id: str, leaving: Collection[str]) -> bool:
        """Whether all that this node moved is back, and some of it on a new node."""
        theirs = [each for each in self.verdicts if each.move["by"] == instance_id]
        if any(each.judged.standing is Standing.DOWN for each in theirs):
            return False
        for move, judged in theirs:
            for pod in (each for each in judged.steady if each.created >= judged.followed["youngest"]):
                host = self.host(pod)
                if (
                    host
                    and host.instance_id not in leaving
                    and (move["scale_in"] or self._survey[host.instance_id].build == self._survey.newest)
                ):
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
            is_reverted = origin == self._survey.newest
            for pod in filter(verdict.is_moved_pod, verdict.judged.unsteady):
                host = self.host(pod)
                if host is None or not (pod.failing or pod.restarts or pod in verdict.judged.failed):
                    continue
                build = self._survey[host.instance_id].known_build
                if build and origin not in ("", build) and (is_reverted or build not in self._left_behind):
                    yield pod, host.instance_id
