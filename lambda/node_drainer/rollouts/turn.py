"""Keeping a rollout's drains from running ahead. AWS may start the next batch while our hook holds the last."""

from collections.abc import Mapping

from ..clients import FAILURES
from ..clock import to_text
from ..drain.decide import stays
from ..drain.safeguard import Safeguard, Site
from ..model.record import Record
from ..model.verdict import Reason, Why
from ..model.view import Advice, View
from ..telemetry import log
from .guard import RolloutGuard
from .rollout import Rollouts, trouble_of

# Drains that start within this time are taken for one batch, and may evict side by side.
BATCH_SECONDS = 30
MAX_POLL_SECONDS = 10
STOPPED = "The rollout was stopped."


class RolloutTurn(Safeguard):
    name = "the wait for earlier drains of the rollout"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._guard = RolloutGuard(site.clients)

    def advise(self, view: View) -> Mapping[str, Advice]:
        record = self.site.record
        begun = record.followed or record.evicted or record.refused or view.attempts
        if begun or not record.hooked or view.now >= view.terms.half_time:
            return {}
        leaving = [pod for pod in view.pods if pod.deleted_at is None and not stays(pod, view)]
        poll = min(max((view.now - record.started) / 5, 1), MAX_POLL_SECONDS)
        why = self.site.reader.once("turn", self._why_wait, poll) if leaving else ""
        advice = Advice(
            wait=Why(Reason.ROLLOUT, f"{why} It stays until {to_text(view.terms.half_time)} at the latest.")
        )
        return {pod.uid: advice for pod in leaving} if why else {}

    def _why_wait(self) -> str:
        try:
            return self._ask()
        except FAILURES as error:
            log.warning("Could not ask about a rollout", error=str(error))
            # Most drains belong to no rollout, and none of those may wait because the table is down.
            return "The state of its rollout cannot be read." if _is_in_line(self.site.record) else ""

    def _ask(self) -> str:
        record, table = self.site.record, self.site.clients.table
        rollout = self._guard.notice(record.group)
        if rollout is None or rollout.rolling_back:
            return ""
        if not rollout.refresh_id:  # The refresh may have started since the guard last looked.
            rollout = self._guard.tend(record.group) or rollout
        if not rollout.owns(record):
            # Its own rollout was stopped. Its pods would land on the bad nodes that this one is to replace.
            return "A later rollout of the group must end first." if _is_in_line(record) else ""
        if rollout.trouble:
            return STOPPED
        earlier = [each for each in table.open() if rollout.owns(each) and _is_ahead(each, record)]
        if earlier and not any(_needs_to_go_on(each, record) for each in earlier):
            return f"The workloads of {earlier[0].node} must come back first."
        # The guard may have yet to learn how the last drain ended.
        return STOPPED if any(map(trouble_of, Rollouts(table).records_of(rollout))) else ""


def _needs_to_go_on(other: Record, record: Record) -> bool:
    """The other drain's pods are all ready, but some are on this node. Each would wait for the other."""
    homes = [[pod.get("leaving_node") for pod in each["pods"]] for each in other.workloads]
    return all(nodes and all(nodes) for nodes in homes) and any(record.node in nodes for nodes in homes)


def _is_ahead(other: Record, record: Record) -> bool:
    if other.cause != "termination" or (other.started, other.instance_id) >= (record.started, record.instance_id):
        return False
    if other.emptied and other.followed:
        return True
    in_line = other.followed or _is_in_line(other)
    return bool(in_line) and other.started <= record.started - BATCH_SECONDS


def _is_in_line(record: Record) -> bool:
    return any(pod["reason"] == Reason.ROLLOUT for pod in record.pods)
