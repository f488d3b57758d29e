"""A node during its turn: large pods go first, and it gives the turn up while it is blocked."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..drain.decide import obstacle, stays
from ..drain.safeguard import Safeguard, Site
from ..model.verdict import PENDING, Reason, State, Verdict, Why
from ..model.view import Advice, Answer, View
from ..outside.clients import FAILURES
from .guard import RolloutGuard
from .look import Busy
from .movers import has_a_way_out, movers_on
from .place import Place
from .rollout import Line
from .turn import ask_for_turn, why_it_waits

# A node gives its turn up once no pod has moved for this long, and all that are left wait for one of these.
PARK_SECONDS = 30
_OPEN_ENDED = (Reason.LET_FINISH, Reason.EVICT_LAST, Reason.RESTARTING, Reason.NAMESPACE_TERMINATING)
# Small pods leave the room to the large ones for this long at most.
FIRST_SECONDS = 60


class TurnKeeper(Safeguard):
    name = "the turn of the node"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._line = Line()
        self._has_passed_on = False

    def advise(self, view: View) -> Mapping[str, Advice]:
        place = self.site.record.notes(Place)
        if not place:
            return {}
        leaving = [pod for pod in view.pods if not stays(pod, view)]
        if place.state != "evicting":
            # A pod that seems blocked gets only dry runs, in case it is not.
            why = why_it_waits(self._line, self.site.record.instance_id)
            waiting = {pod.uid: Advice(wait=why, keeps=bool(view.guarding(pod))) for pod in leaving}
            return waiting | {pod.uid: Advice(rehearse=why) for pod in leaving if obstacle(pod, view)}
        first = [pod for pod in leaving if pod.short_uid in place.first and not view.advice_for(pod).wait]
        first = [pod for pod in first if (held := obstacle(pod, view)) is None or held.reason is Reason.BUDGET]
        if not first or view.now >= place.since + FIRST_SECONDS:
            return {}
        advice = Advice(wait=Why(Reason.ROLLOUT, f"It goes after {first[0]}, which has fewer places to go."))
        return {pod.uid: advice for pod in leaving if not pod.claims}

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        site, record, place = self.site, self.site.record, self.site.record.notes(Place)
        if not place or view.rushed:
            return
        pending = [each for each in verdicts if each.state in PENDING]
        still = record.still_for(view.now) >= PARK_SECONDS and view.now >= place.since + PARK_SECONDS
        if record.scale_in and pending and still:  # Other nodes come and go while a drain is blocked.
            record.nowhere = not site.reader.once("way out", self._has_a_way_out, 60)
        if place.state == "evicting" and pending and still and all(map(_may_wait_for_long, pending)):
            record.note(replace(place, state="parked"))
            self._has_passed_on = False
        elif place.state == "parked" and any(_could_go(each, view) for each in pending):
            record.note(replace(place, state="waiting", round=place.round + 1))
            record.moved = view.now
            self._has_passed_on = False
            site.save()
        with suppress(Busy, *FAILURES):  # The next pass tries again.
            self._use_the_line(view)

    def _has_a_way_out(self) -> bool:
        site = self.site
        movers = movers_on(site.clients, site.record, site.node)
        return not movers or has_a_way_out(site.clients, site.node, movers, ())

    def _use_the_line(self, view: View) -> None:
        site, record = self.site, self.site.record
        # A drain that ends at once leaves this to the end of its action.
        lingers = record.emptied and view.now >= record.emptied + 0.5 and not record.workloads
        if record.notes(Place).state == "waiting" and not record.empty:
            self._line = site.reader.once("line", partial(ask_for_turn, site.clients, record), 1)
            if record.notes(Place).state != "waiting":
                record.moved = view.now
                site.save()
        elif (lingers or record.notes(Place).state == "parked") and not self._has_passed_on:
            site.save()
            RolloutGuard(site.clients).look(record.group)
            self._has_passed_on = True


def _could_go(verdict: Verdict, view: View) -> bool:
    """Only the turn holds it, or a dry run has shown that its budget no longer does."""
    by_budget = verdict.state is State.BLOCKED and verdict.reason is Reason.BUDGET
    return verdict.reason is Reason.ROLLOUT or (by_budget and view.answer_for(verdict.pod) is Answer.REHEARSED)


def _may_wait_for_long(verdict: Verdict) -> bool:
    """Those that a webhook refuses keep the turn: only a real eviction shows when they may go."""
    blocked = verdict.state is State.BLOCKED and verdict.reason not in (Reason.WEBHOOK, Reason.FORBIDDEN)
    return blocked or verdict.reason in _OPEN_ENDED
