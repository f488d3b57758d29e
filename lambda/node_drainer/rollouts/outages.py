"""For how long each moved workload had no ready pod. The pods' own times make up for looks that are a minute apart."""

from collections.abc import Sequence

from ..health.back import Standing
from ..model.wire import fitting
from ..model.workload import POD_NAME
from .moves import Verdict
from .rollout import Outage

# An item may be 400 KB in all. The worst are kept.
OUTAGE_BYTES = 40_000


def noted(known: Sequence[Outage], verdicts: Sequence[Verdict], now: float) -> list[Outage]:
    """It also notes in each move whether its workload is dark."""
    outages = {(each["workload"], each["since"]): each for each in known}
    for verdict in verdicts:
        move, judged = verdict
        followed, pods = judged.followed, [*judged.steady, *judged.unsteady]
        if followed.get("restarted") or (followed["label"] == POD_NAME and not followed.get("alone")):
            continue  # Its old pod, or another member, still serves.
        ready = [pod.since for pod in pods if pod.ready]
        is_dark = not ready and judged.standing not in (Standing.BACK, Standing.UNKNOWN)
        since = move.get("dark_since", followed.get("left_at", 0) if followed.get("alone") else 0)
        if is_dark and not since:
            its = (each for each in outages.values() if each["workload"] == verdict.title)
            lasting = [each["since"] for each in its if not each["over"]]
            since = min(lasting, default=min(max((pod.since for pod in pods), default=now), now))
        if since:
            before = outages.get(key := (verdict.title, since))
            ended = now if is_dark or not ready else min(*ready, now)
            was_down = judged.standing is Standing.DOWN or bool(before and before["down"])
            if ended >= since and not (before and before["over"]):
                outages[key] = Outage(
                    workload=verdict.title,
                    instance_id=move["by"],
                    since=since,
                    seconds=max(round(ended - since), 1),
                    down=was_down,
                    over=not is_dark,
                )
        if since or "left_at" in followed:
            move["dark_since"] = since if is_dark else 0
    return fitting(sorted(outages.values(), key=lambda each: (not each["down"], -each["seconds"])), OUTAGE_BYTES)
