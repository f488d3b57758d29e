"""The workloads that a group's drains have moved. They are judged before each turn, and for an hour after the move."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pydantic_core import to_json

from ...health.back import Judged, WorkloadStatus, judge
from ...model import timing
from ...model.pod import STEADY_SECONDS, Pod
from ...model.workload import POD_NAME, REVISION, TEMPLATE_HASH, Followed, followed_title, was_down
from ..snapshot import Evidence, Member, OpenDrain
from ..stored import Departure, Line, Stage, Watch, WatchKey
from .view import GroupView

WATCH_SECONDS = 3600
# The watches get the room that the other facts leave of this. A watch takes about 450 bytes.
LINE_BYTES = 95_000
FEW_WATCHES = 20
# What a watch learns by itself, and must not lose to the drain's copy.
_LEARNED = ("doubt", "usual", "took")


class Watched(NamedTuple):
    watch: Watch
    judged: Judged
    title: str
    # All the pods of its controller, if that was read.
    family: Sequence[Pod]

    @property
    def has_no_room_by_request(self) -> bool:
        """A scale-in took the room away. That is reported once, and pauses nothing."""
        is_full = self.watch.departure is Departure.SCALE_IN and self.judged.lacks_room
        return is_full or self.watch.departure is Departure.LAST_NODE

    @property
    def is_down(self) -> bool:
        counts = self.watch.departure is not Departure.SPOT and not self.has_no_room_by_request
        return self.judged.status is WorkloadStatus.DOWN and counts

    @property
    def is_starting(self) -> bool:
        return self.judged.status is WorkloadStatus.STARTING and self.watch.departure is not Departure.SPOT


def has_revision(followed: Followed, pod: Pod) -> bool:
    """Whether the pod has the template that was ready before, so that its node is all that differs."""
    if pod.owner is None or pod.labels.get(REVISION, "") != followed.get("revision", ""):
        return False
    return pod.owner.uid == followed["uid"] or followed.get("restarted", False)


def gathered(line: Line, drains: Sequence[OpenDrain], members: Mapping[str, Member]) -> dict[WatchKey, Watch]:
    """The stored watches, and those that the drains' records add."""
    watches = {each.key: each for each in line.watches}
    for drain in drains:
        for followed in drain.moved:
            key = drain.id, followed["namespace"], followed["name"]
            known = watches.get(key)
            turn, member = line.turns.get(drain.id), members.get(drain.id)
            departure = Departure.SPOT if drain.is_spot else (turn and turn.departure) or Departure.REPLACED
            moved_at = followed.get("left_at") or drain.queue.since or drain.started
            origin = member.build if member and member.build else line.good
            if known and known.moved_at >= int(drain.started):
                followed = _merged(followed, known, drain)
                departure = departure if turn or drain.is_spot else known.departure
                origin = known.origin or origin
            watches[key] = Watch(followed, drain.id, drain.queue.round, origin, moved_at, departure)
    return watches


def _merged(followed: Followed, known: Watch, drain: OpenDrain) -> Followed:
    ours = known.followed
    merged = followed.copy()
    for name in _LEARNED:
        if name in ours:
            merged[name] = ours[name]  # type: ignore[literal-required]
    if followed["label"] != POD_NAME:
        merged["ready"] = max(followed["ready"], ours["ready"])
        merged["youngest"] = min(followed["youngest"], ours["youngest"])
    if ours.get("back") and drain.is_empty and known.round == drain.queue.round:
        merged["back"] = True
    return merged


def on_the_move(lines: Iterable[Line]) -> dict[str, int]:
    """By the UID of its controller, how many ready pods each workload had that is starting after a move."""
    followed = (watch.followed for line in lines for watch in line.watches if not watch.followed.get("back"))
    return {each["uid"]: each["ready"] for each in followed if not was_down(each)}


def usually_ready(lines: Iterable[Line]) -> dict[str, int]:
    """By the UID of its controller, how many ready pods each workload had before a rollout first moved it."""
    followed = (watch.followed for line in lines for watch in line.watches)
    return {each["uid"]: each["usual"] for each in followed if "usual" in each}


def judged(
    view: GroupView,
    evidence: Mapping[WatchKey, Evidence],
    moving_elsewhere: Mapping[str, int],
    usual_elsewhere: Mapping[str, int],
) -> list[Watched]:
    """The watches that still concern the rollout."""
    watches = gathered(view.line, view.all_drains, view.members)
    titles = {key: followed_title(each.followed) for key, each in watches.items()}
    usual = dict(usual_elsewhere)
    took: dict[str, float] = {}
    for key, watch in watches.items():
        title = titles[key]
        took[title] = max(took.get(title, 0), watch.followed.get("took", 0))
        if "usual" in watch.followed:
            usual[watch.followed["uid"]] = watch.followed["usual"]
    marked = {node.name for node in view.nodes.values() if node.cordoned and node.mark}
    found = []
    for key, watch in watches.items():
        if key not in evidence:  # The cluster no longer exists.
            continue
        pods, controller = evidence[key]
        if watch.instance_id in view.drains:
            watch = watch._replace(departure=view.departure(watch.instance_id))
        title, followed = titles[key], watch.followed.copy()
        followed["took"] = took[title]
        if "usual" not in followed and followed["label"] != POD_NAME:
            # Its drain has not counted the pod that another group had just moved.
            followed["ready"] = max(followed["ready"], moving_elsewhere.get(followed["uid"], 0))
            followed["usual"] = usual.get(followed["uid"]) or _before_the_rollout(view, followed, pods)
        # A pod that tolerates our taints may have landed on a node that is about to go.
        pods = [pod for pod in pods if not (pod.sticky and pod.node in marked and pod.created > followed["youngest"])]
        if followed.get("back") and not all(has_revision(followed, pod) or pod.deleted_at for pod in pods):
            continue  # A new release ends the watch.
        verdict = judge(followed, pods, controller, view.now, view.settings.recovery_timeout)
        _learn(view, watch, verdict)
        watched = Watched(
            watch._replace(followed=verdict.followed), verdict, title, controller.pods if controller else ()
        )
        if not _has_lapsed(view, watched):
            found.append(watched)
    return found


def _before_the_rollout(view: GroupView, followed: Followed, pods: Sequence[Pod]) -> int:
    """How many ready pods it had, without those that have found room or been added since the rollout began."""
    began = view.line.seen.get("rollout", view.now)
    gained = sum(pod.ready and pod.since > began and pod.created <= followed["youngest"] for pod in pods)
    return max(followed["ready"] - gained, 1)


def _learn(view: GroupView, watch: Watch, verdict: Judged) -> None:
    followed = verdict.followed
    if verdict.status is not WorkloadStatus.BACK:
        # A pod that is ready counts as steady after a while, and any other turns late.
        view.draft.has_come(view.now + (STEADY_SECONDS if any(pod.ready for pod in verdict.unsteady) else 60))
        return
    drain = view.drains.get(watch.instance_id)
    if drain and not (drain.is_empty or drain.queue.reopened):
        return  # More of its pods may be about to move.
    if not followed.get("back"):
        followed["back"] = True
        # What one member took to start is allowed to the next.
        followed["took"] = max([followed["took"], *(pod.seconds_to_start for pod in verdict.steady)])
    if followed.get("restarted") and not drain:
        # After our restart, the revision to follow is that of the new ReplicaSet.
        for pod in verdict.steady:
            if pod.owner and TEMPLATE_HASH in pod.labels:
                followed["restarted"] = False
                followed["uid"] = pod.owner.uid
                followed["values"] = [pod.labels[TEMPLATE_HASH]]


def _has_lapsed(view: GroupView, watched: Watched) -> bool:
    line, moved_at = view.line, watched.watch.moved_at
    is_on_trial = any(each.workload == watched.title and each.stage is not Stage.CLEARED for each in line.trials)
    if not (watched.is_starting or watched.is_down or is_on_trial):
        return view.draft.has_come(moved_at + WATCH_SECONDS)
    # A drain's record would bring the watch back, without its excuse.
    return not view.all_drains and view.draft.has_come(
        moved_at + (WATCH_SECONDS if watched.title in line.excused else timing.HOLD)
    )


def worth_keeping(line: Line, watched: Sequence[Watched]) -> list[Watch]:
    """Of a workload that is back, only its latest move. If they do not all fit, the most urgent."""
    kept: dict[object, Watch] = {}
    for each in sorted(watched, key=lambda each: (not each.is_down, not each.is_starting, -each.watch.moved_at)):
        watch, followed = each.watch, each.watch.followed
        is_settled = each.judged.status is WorkloadStatus.BACK and followed.get("back")
        key = (followed["uid"], *followed["values"]) if is_settled else (followed["uid"], watch.instance_id)
        latest = kept.setdefault(key, watch)
        # A drain that began while another's pod was starting has counted too few, and none of that drain's pods.
        ready, youngest = (
            max(latest.followed["ready"], followed["ready"]),
            min(latest.followed["youngest"], followed["youngest"]),
        )
        if latest is not watch:
            kept[key] = latest._replace(followed=latest.followed | {"ready": ready, "youngest": youngest})
    watches = list(kept.values())
    if len(watches) <= FEW_WATCHES:
        return watches
    line.watches = []
    room = LINE_BYTES - len(to_json(line))
    for count, watch in enumerate(watches):
        room -= len(to_json(watch)) + 1
        if room < 0 and count >= FEW_WATCHES:
            return watches[:count]
    return watches
