"""The wait itself, and what it writes into the record."""

from collections.abc import Iterator, Mapping, Sequence

from ...clock import from_text, to_text
from ...drain.safeguard import Safeguard
from ...kube.cluster import ClusterError
from ...model.pod import Pod
from ...model.verdict import Reason, Verdict
from ...model.view import View, Wait
from ...model.wire import fitting
from ...model.workload import (
    Followed,
    Workload,
    expected_of,
    followed_title,
    title,
)
from ...settings import Settings
from ...telemetry import log
from .following import count, following, pods_of, should_come_back
from .shortfall import EXAMPLES, NO_REPLACEMENT, shortfall

# A record may be 400 KB in all.
FOLLOWED_BYTES = 120_000
WORKLOAD_BYTES = 40_000
MOVED_BYTES = 30_000


class Recovery(Safeguard):
    name = "the wait for recovery"

    @staticmethod
    def is_on(settings: Settings) -> bool:
        return settings.recovery_timeout > 0

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        """Write down how each workload is, before its first pod here goes."""
        record = self.site.record
        if view.rushed or not record.empty:
            record.recovered = None
            record.workloads = []
        if record.followed is None:
            record.followed = []
            # An earlier invocation that had no table, or was of an earlier release, has left no such notes.
            marked_at = from_text(view.node.mark["time"]) if view.node.mark else view.now
            record.partly_followed = record.evicted > 0 or marked_at < int(record.opened)
        moving = [each for each in verdicts if each.request or each.reason is Reason.RESTARTING]
        known = {each["uid"]: each for each in record.followed}
        followed = following(known, [each for each in moving if should_come_back(each.pod, view.now)])
        if followed == known or view.rushed:
            return
        try:
            count(self.site, [each for uid, each in followed.items() if uid not in known], view.now)
        except ClusterError as error:
            # The pods on this node are the least that must come back. That is no proof of a recovery.
            log.warning("Could not count a workload's pods", error=str(error))
            record.partly_followed = True
        record.followed = fitting(list(followed.values()), FOLLOWED_BYTES)
        moved = record.workloads_moved | expected_of(record.followed)
        record.workloads_moved = dict(fitting(list(moved.items()), MOVED_BYTES))
        record.partly_followed |= len(record.followed) < len(followed)
        self.site.save()

    def wait(self, view: View) -> Wait | None:
        record = self.site.record
        if record.emptied is None or record.followed is None:
            return None
        pods = pods_of(self.site, record.followed, watch=True)
        ends = record.emptied + self.site.clients.installation.recovery_timeout
        over = view.now >= ends
        judged = [(each, shortfall(self.site, each, pods[each["uid"]], view.now, over)) for each in record.followed]
        down = [workload for _, workload in judged if workload]
        record.followed = list(_not_back_for_good(judged, pods, view.now))
        record.workloads = fitting(down, WORKLOAD_BYTES)
        if not down:
            unsure = record.partly_followed or (record.followed and not over)
            record.recovered = None if unsure else True
        else:  # Something may cut the wait short. A pod that is only starting then is no cause for alarm.
            stuck = any(pod.failing or pod.unschedulable for each in record.followed for pod in pods[each["uid"]])
            refused = any(not each["pods"] and each["message"] != NO_REPLACEMENT for each in down)
            record.recovered = False if stuck or refused or over else None
        if not record.followed or over:
            return None
        if not down:
            return Wait(f"{_some([followed_title(each) for each in record.followed])} to stay ready", ends)
        names, until = _some([title(each) for each in down]), to_text(min(ends, view.terms.deadline))
        return Wait(f"{names} to come back, until {until}. {down[0]['message'].rstrip('.')}", ends)


def _not_back_for_good(
    judged: Sequence[tuple[Followed, Workload | None]], pods: Mapping[str, Sequence[Pod]], now: float
) -> Iterator[Followed]:
    """What befalls the others from now on is not this drain's doing, and neither are pods that come later."""
    for followed, missing in judged:
        serving = [pod for pod in pods[followed["uid"]] if pod.serving]
        youngest = followed.get("youngest_when_back") or max((pod.created for pod in serving), default=0)
        if missing:
            yield followed
        elif any(pod.created <= youngest and not pod.is_steady(now) for pod in serving):
            yield {**followed, "youngest_when_back": youngest}


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:EXAMPLES]) + (" and more" if len(names) > EXAMPLES else "")
