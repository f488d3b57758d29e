"""A drain's side of the line once its node is marked.

Large pods go first. The node gives its turn up while it is blocked, and goes back in line if it is asked to open again.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ..action import rules
from ..aws.partition import TableError
from ..drain.decide import obstacle, stays
from ..drain.safeguard import DrainContext, Safeguard
from ..kube.nodes import Unmarked
from ..model.pod import Pod
from ..model.record import Record
from ..model.verdict import PENDING, Reason, State, Verdict, Why
from ..model.view import Advice, Answer, View, Wait
from ..model.workload import Moved, was_down
from .decide.node import is_asked_to_stay, turn_of, why_it_waits
from .gate import Asker
from .queue_state import DrainActivity, QueueState
from .reconcile import PATIENCE_SECONDS, reconciler_of
from .stored import Line, Phase, Status, Turn

# A node gives its turn up once no pod has moved for this long, and all that are left stop, are blocked, or wait for
# one of these. It still counts toward the limit for as long as a pod that it has moved is starting.
BLOCKED_SECONDS = 30
_OPEN_ENDED = (
    Reason.LET_FINISH,
    Reason.EVICT_LAST,
    Reason.RESTARTING,
    Reason.NAMESPACE_TERMINATING,
    Reason.LOAD_BALANCER,
)
# Small pods leave the room to the large ones for this long at most.
FIRST_SECONDS = 60
POLL_SECONDS = 5
# A drain that ends sooner than this after its last pod leaves the next turn to the end of its action.
LINGER_SECONDS = 0.5


class DuringTurn(Safeguard):
    name = "the turn of the node"
    fails_closed = True

    def __init__(self, context: DrainContext) -> None:
        super().__init__(context)
        self._asker = Asker(reconciler_of(context.clients), context.record)
        self._status = Status()
        self._has_passed_on = False

    def advise(self, view: View) -> Mapping[str, Advice]:
        queue = self.context.record.notes(QueueState)
        if not queue:
            return {}
        leaving = [pod for pod in view.pods if not stays(pod, view)]
        if queue.state is not DrainActivity.EVICTING:
            why, has_asked = why_it_waits(self._status), queue.state is DrainActivity.WAITING
            return {pod.uid: _without_a_turn(pod, view, why, has_asked) for pod in leaving}
        first = [pod for pod in leaving if pod.short_uid in queue.first and not view.advice_for(pod).wait]
        first = [pod for pod in first if (held := obstacle(pod, view)) is None or held.reason is Reason.BUDGET]
        if not first or view.now >= queue.since + FIRST_SECONDS:
            return {}
        advice = Advice(wait=Why(Reason.ROLLOUT, f"It goes after {first[0]}, which has fewer places to go."))
        return {pod.uid: advice for pod in leaving if not pod.claims}

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        context, record, queue = self.context, self.context.record, self.context.record.notes(QueueState)
        if not queue or view.skips_waits:
            return
        pending = [each for each in verdicts if each.state in PENDING]
        is_still = record.still_for(view.now) >= BLOCKED_SECONDS and view.now >= queue.since + BLOCKED_SECONDS
        if queue.state is DrainActivity.EVICTING and pending and is_still and all(map(_may_wait_for_long, pending)):
            self._change(replace(queue, state=DrainActivity.BLOCKED))
        elif queue.state is DrainActivity.BLOCKED and any(_could_go(each, view) for each in pending):
            record.moved = view.now
            self._change(replace(queue, state=DrainActivity.WAITING, round=queue.round + 1))
        elif (
            record.emptied
            and view.now >= record.emptied + LINGER_SECONDS
            and not (record.workloads or self._has_passed_on)
        ):
            self._has_passed_on = True
            self._change(queue)
        with suppress(TableError):  # The node goes on with the turn that it has, or waits for the one that it lacks.
            if record.notes(QueueState).state is DrainActivity.WAITING and not record.empty:
                self._status = context.reader.once("turn", self._asker.ask_for_turn, 1)
                if record.notes(QueueState).state is DrainActivity.EVICTING:
                    record.moved = view.now
                    context.save()
            elif self._asker.changed_at is not None:
                self._asker.ask_for_a_pass(patience=PATIENCE_SECONDS)
            if record.still_for(view.now) >= POLL_SECONDS:
                self._heed(context.reader.once("line", self._asker.line, POLL_SECONDS))

    def _change(self, queue: QueueState) -> None:
        self.context.record.note(queue)
        self.context.save()
        self._asker.has_changed()

    def wait(self, view: View) -> Wait | None:
        context, record = self.context, self.context.record
        followed = record.notes(Moved).followed
        if not record.empty and record.notes(QueueState).state in (DrainActivity.EVICTING, DrainActivity.WAITING):
            return Wait("its turn to pass on")  # That takes an invocation, whatever its pods wait for.
        if not (record.notes(QueueState) and record.emptied and followed):
            return None
        if not any(was_down(each) for each in followed) or record.lacks_room_by_request:
            # Its pods may be back only because they were moved to another old node. So ask afresh before this one goes.
            if not record.workloads:
                with suppress(TableError):
                    self._heed(context.reader.once("line, at the end", self._asker.line, POLL_SECONDS))
            return None
        has_been_judged, line = context.reader.once("judged", self._judged, POLL_SECONDS)
        if is_asked_to_stay(self._heed(line)) or not has_been_judged:
            return Wait("its group to judge whether its pods should move back")
        return None

    def _judged(self) -> tuple[bool, Line | None]:
        self.context.save()
        return self._asker.ask_for_a_pass(self.context.clients.clock.now()), self._asker.line()

    def _heed(self, line: Line | None) -> Turn | None:
        """Take in what the line knows better than the drain. Raises Unmarked if the node is to open again."""
        context, record = self.context, self.context.record
        if line is None:
            return None
        self._status = line.status
        self._asker.learn_from(line)
        learn_from_watches(record, line)
        turn = turn_of(line, record.instance_id, record.started, record.notes(QueueState))
        if turn and turn.phase is Phase.REOPENED and context.marked:
            # The record is stored first. Whichever invocation reads it then takes the marks off.
            back_in_line(record)
            context.save()
            raise Unmarked(context.node.name)
        return turn


def learn_from_watches(record: Record, line: Line) -> None:
    """How many pods each workload had before the rollout, and how long its other members took to start."""
    moved = record.notes(Moved)
    watched = {each.followed["uid"]: each.followed for each in line.watches}
    followed = [each.copy() for each in moved.followed or ()]
    for each in followed:
        if known := watched.get(each["uid"]):
            each["took"] = max(each.get("took", 0), known.get("took", 0))
            if "usual" in known:
                each["usual"] = known["usual"]
    if followed:
        record.note(replace(moved, followed=followed))


def back_in_line(record: Record) -> None:
    """Its next turn starts afresh."""
    queue = record.notes(QueueState)
    record.note(replace(queue, state=DrainActivity.WAITING, round=queue.round + 1, reopened=True))
    record.note(replace(record.notes(Moved), followed=[]))
    record.empty = record.is_needed = record.scale_in = record.hasty = False
    record.emptied = record.recovered = record.mark = None
    record.workloads, record.last_round, record.originals, record.refused = [], [], {}, {}
    record.turn_at = record.overdue = 0
    rules.stay_in_line(record)


def _without_a_turn(pod: Pod, view: View, why: Why, has_asked: bool) -> Advice:
    """A pod that something else may hold gets dry runs. They show when it could go, and until then what holds it."""
    earlier, keeps = view.advice_for(pod), has_asked or bool(view.guarding(pod))
    if earlier.dry_run or earlier.confirm:
        return Advice(dry_run=why, keeps=keeps)
    return Advice(dry_run=why) if obstacle(pod, view) else Advice(wait=why, keeps=keeps)


def _could_go(verdict: Verdict, view: View) -> bool:
    """Only the turn holds it, or a dry run has shown that its budget no longer does."""
    if verdict.state is State.BLOCKED:
        return verdict.reason is Reason.BUDGET and view.answer_for(verdict.pod) is Answer.DRY_RUN_PASSED
    return verdict.state is State.WAITING and verdict.reason in (Reason.ROLLOUT, Reason.REPLACEMENT)


def _may_wait_for_long(verdict: Verdict) -> bool:
    """Those that a webhook refuses keep the turn: only a real eviction shows when they may go."""
    blocked = verdict.state is State.BLOCKED and verdict.reason not in (Reason.WEBHOOK, Reason.FORBIDDEN)
    return blocked or verdict.state is State.TERMINATING or verdict.reason in _OPEN_ENDED
