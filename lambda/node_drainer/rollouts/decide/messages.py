"""What we say of a pause: what we saw, how sure we are, what happens next, and the commands for each choice."""

import shlex
from collections.abc import Collection, Mapping, Sequence

from ...model.clock import to_text
from ...model.wire import some_of
from ..stored import Stage, Trial
from .order import Pace, Waiter
from .trials import RETRY_SECONDS, Case, can_be_retried
from .view import Draft, GroupView

# The most telling comes first.
_ORDER = [
    Stage.BAD,
    Stage.RETRYING,
    Stage.RECOVERED,
    Stage.RETREATING,
    Stage.SUSPECTED,
    Stage.STRANDED,
    Stage.CLEARED,
]


def most_important(trials: Sequence[Trial]) -> Trial | None:
    important = (each for each in trials if each.suspect or each.stage is Stage.STRANDED)
    return min(important, key=lambda each: (_ORDER.index(each.stage), not each.note), default=None)


def diagnosis(trial: Trial) -> str:
    """What a trial has shown so far. It is empty until a pod has been seen on both builds."""
    workload, suspect, good = trial.workload, trial.suspect, trial.refuge
    if trial.stage is Stage.BAD:
        return f"The image is at fault: {workload} failed twice on {suspect}, and was ready again on {good} each time."
    if trial.stage in (Stage.RECOVERED, Stage.RETRYING):
        return f"The image may be at fault: {workload} failed on {suspect}, and is ready again on {good}."
    return f"The image is not the cause: {trial.note}." if trial.stage is Stage.CLEARED else ""


def of_trial(view: GroupView, trial: Trial, cases: Mapping[str, Case]) -> str:
    match trial.stage:
        case Stage.STRANDED:
            return f"{trial.workload} has no place but the node that it left, which keeps it until another node joins."
        case Stage.SUSPECTED | Stage.RETREATING:
            seen = f"{trial.workload} was ready on {trial.good}. It fails on {trial.suspect}, which may be at fault."
            if trial.stage is Stage.SUSPECTED:
                return f"{seen} No old node has a place for it."
            return f"{seen} {trial.note or 'Its failing pods are moved back.'}"
        case Stage.RETRYING:
            return f"{diagnosis(trial)} One pod is being tried on the new image again."
        case Stage.RECOVERED if trial in view.line.trials and trial.workload in cases:
            if not can_be_retried(view, trial, cases[trial.workload]):
                return f"{diagnosis(trial)} We cannot try it again without harm, so you must choose."
            when = to_text(trial.stage_began + max(RETRY_SECONDS, 2 * trial.lasted))
            return f"{diagnosis(trial)} At {when} we try one pod on the new image again, and go on if it starts."
        case Stage.BAD:
            return f"{diagnosis(trial)} {trial.note}".strip()
    return diagnosis(trial)


def of_pause(
    draft: Draft, trouble: str, alarms: Sequence[str], home: GroupView | None, waiting: int, first: Waiter | None
) -> str:
    """`home` is the group whose image may be the cause. Of the nodes that are `waiting`, `first` goes on soonest."""
    name = draft.name
    words = [f"Group {name} is paused{_by_whom(draft)}.", trouble]
    if alarms:
        words.append(f"It waits for {some_of(alarms, 3)} to leave the state ALARM, and then goes on by itself.")
    if home and home.group.stack:
        cancel = ["aws", "cloudformation", "cancel-update-stack", "--stack-name", home.group.stack]
        command = shlex.join([*cancel, "--region", draft.snapshot.region])
        words.append(f"To revert an update of its stack, run `{command}`, or deploy the last good version.")
    elif home and not home.line.undo:
        undo = shlex.join(["node-drainer", "roll", home.name, "--undo"])
        words.append(f"To go back to the last good image, run `{undo}`.")
    unpause = shlex.join(["node-drainer", "unpause", name])
    words.append(f"To go on{' regardless' if trouble or alarms else ''}, run `{unpause}`.")
    if first:
        when = to_text(first.pause_ends)
        words.append(f"Nodes in line: {waiting}.")
        if first.event_at < float("inf"):
            words.append(f"AWS has scheduled maintenance for {first.id}, so it keeps its pods only until {when}.")
        else:
            words.append(f"They keep their pods until {when}.")
    return " ".join(filter(None, words))


def _by_whom(draft: Draft) -> str:
    line, freeze = draft.line, draft.freeze
    if line.paused_by:
        by, until = line.paused_by, line.paused_until
    elif freeze:
        by, until = f"{freeze.by}, as every group is", freeze.until
    else:
        return ""
    return f" by {by}" + (f", until {to_text(until)}" if until else "")


def of_limit(view: GroupView, pace: Pace, unsettled: Collection[str]) -> str:
    """What a node in line waits for while other nodes fill the limit."""
    names = some_of(sorted(view.nodes[key].name if key in view.nodes else key for key in unsettled), 3)
    if pace.limit < pace.max_draining:
        return f"its turn. The first node goes alone, until its pods are back: {names}"
    return f"its turn. max_draining allows {pace.limit} at a time, and pods are moving from {names}"


def of_time_running_out(name: str, trouble: str, waiters: Sequence[Waiter]) -> str:
    words = [f"The nodes of group {name} cannot be held much longer, so they go on in spite of its pause.", trouble]
    if waiters:
        pause_ends, line_ends = max(each.pause_ends for each in waiters), max(each.line_ends for each in waiters)
        words.append(
            f"Nodes in line: {len(waiters)}. They take turns from now on. The pause holds none beyond "
            f"{to_text(pause_ends)}, and all have begun to evict by {to_text(line_ends)}."
        )
    return " ".join(filter(None, words))


def of_cancellation(name: str, status: str, has_failed: bool) -> str:
    if has_failed:
        return f"Cancel the instance refresh of {name} yourself, since we could not."
    outcome = "was cancelled" if status.startswith("Cancel") else "had ended, so there was nothing to cancel"
    return f"The instance refresh of {name} {outcome}."
