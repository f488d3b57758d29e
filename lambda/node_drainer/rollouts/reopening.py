"""A node's side of a retreat: it stays while its workloads could return to it, and goes back in line if they are to."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ..action import rules
from ..drain.safeguard import Safeguard
from ..kube.nodes import Unmarked
from ..model.record import Record
from ..model.verdict import Verdict
from ..model.view import View, Wait
from ..model.workload import Moved
from ..outside.clients import FAILURES
from .guard import RolloutGuard
from .look import Busy
from .place import Place
from .rollout import Line, Rollout

POLL_SECONDS = 5
# If the group cannot be judged, the node is kept for this long beyond recovery_timeout.
PATIENCE_SECONDS = 600


class Reopening(Safeguard):
    name = "the way back for its pods"

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        if not view.rushed and self.site.record.still_for(view.now) >= POLL_SECONDS:
            self._listen("retreat")

    def wait(self, view: View) -> Wait | None:
        site, record = self.site, self.site.record
        # A retreat may be why its pods are back, on another old node. So ask afresh before this one goes.
        if record.emptied and not record.workloads:
            self._listen("retreat, at the end")
        is_down = any(each.get("doubt", {}).get("down") for each in record.notes(Moved).followed or ())
        if not (record.notes(Place) and record.emptied and is_down) or record.lacks_room_by_request:
            return None
        ends = record.emptied + site.clients.installation.recovery_timeout + PATIENCE_SECONDS
        with suppress(Busy, *FAILURES):
            line = self._open_if_asked(site.reader.once("judged", self._look, POLL_SECONDS))
            if record.instance_id not in line.turns:
                return None
        return Wait("its group to judge whether its pods should move back", ends) if view.now < ends else None

    def _listen(self, key: str) -> None:
        site, record = self.site, self.site.record
        if record.notes(Place) and record.notes(Moved).followed:
            with suppress(*FAILURES):
                shelf = RolloutGuard(site.clients).rollouts.open
                self._open_if_asked(site.reader.once(key, lambda: shelf.get(record.group), POLL_SECONDS))

    def _look(self) -> Rollout | None:
        self.site.save()
        return RolloutGuard(self.site.clients).look(self.site.record.group)

    def _open_if_asked(self, rollout: Rollout | None) -> Line:
        """The record is stored first. Whichever invocation reads it then takes the marks off."""
        record, line = self.site.record, rollout.line if rollout else Line()
        retreat = line.retreating
        if not (retreat and self.site.marked and retreat.has_yet_to_open(record)):
            return line
        _back_in_line(record)
        self.site.save()
        raise Unmarked(self.site.node.name)


def _back_in_line(record: Record) -> None:
    """Its next turn starts afresh."""
    place = record.notes(Place)
    record.note(replace(place, state="waiting", round=place.round + 1, reopened=True))
    record.note(replace(record.notes(Moved), followed=[]))
    record.empty = record.scale_in = False
    record.emptied = record.recovered = record.mark = None
    record.workloads, record.originals, record.refused = [], {}, {}
    record.turn_at = record.overdue = 0
    rules.stay_in_line(record)
