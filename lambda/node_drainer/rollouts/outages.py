"""For how long each moved workload had no ready pod. The pods' own times make up for passes that are a minute apart."""

from collections.abc import Sequence

from typing_extensions import TypedDict

from ..health.back import Judged, WorkloadStatus
from ..model.wire import fitting
from ..model.workload import POD_NAME, followed_title
from .stored import Watch

# The worst are kept.
OUTAGE_BYTES = 20_000


class Outage(TypedDict):
    workload: str
    instance_id: str
    since: float
    seconds: int
    # It counted as down, which an ordinary move does not, and whether it is over.
    down: bool
    over: bool


def noted(known: list[Outage], watches: Sequence[tuple[Watch, Judged]], began: float, now: float) -> list[Outage]:
    """The outages of a rollout that `began` then."""
    outages = {(each["workload"], each["since"]): each for each in known}
    lasting = {each["workload"]: each["since"] for each in known if not each["over"]}
    has_changed = False
    for watch, judged in watches:
        followed, pods = judged.followed, [*judged.steady, *judged.unsteady]
        if followed.get("restarted") or (followed["label"] == POD_NAME and not followed.get("alone")):
            continue  # Its old pod, or another member, still serves.
        title, ready = followed_title(followed), [pod.since for pod in pods if pod.ready]
        has_no_ready_pod = not ready and judged.status not in (WorkloadStatus.BACK, WorkloadStatus.UNKNOWN)
        since = lasting.get(title)
        evicted = followed.get("left_at", 0) if followed.get("alone") else 0
        if since is None and evicted >= int(began) and (title, evicted) not in outages:
            since = evicted
        if since is None and has_no_ready_pod:
            since = min(max((pod.since for pod in pods), default=now), now)
        ended = min([*ready, now])
        before = outages.get((title, since or 0))
        if since is None or ended < since or (before and before["over"]):
            continue
        outages[title, since] = Outage(
            workload=title,
            instance_id=before["instance_id"] if before else watch.instance_id,
            since=since,
            seconds=max(round(ended - since), 1),
            down=judged.status is WorkloadStatus.DOWN or bool(before and before["down"]),
            over=not has_no_ready_pod,
        )
        has_changed = True
        if has_no_ready_pod:
            lasting[title] = since
    if not has_changed:
        return known
    return fitting(sorted(outages.values(), key=lambda each: (not each["down"], -each["seconds"])), OUTAGE_BYTES)
