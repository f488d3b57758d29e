"""Runs each minute, and is the only way that work resumes, but for a node whose turn has come.

That one path covers a lost event, a crash, a throttle, and a drain longer than one invocation.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypedDict, TypeVar

from .action import rules, start
from .action.finish import close
from .action.kinds import KINDS
from .action.lease import Lease, Lost
from .action.rules import Tending
from .action.run import Wiring, enforce
from .aws import groups
from .aws.clients import AWS_ERRORS
from .aws.coverage import Described
from .aws.groups import Members
from .chore import Chore, Round
from .clients import FAILURES, Clients
from .clock import persist
from .kube.reader import Reader
from .model.record import Cause, Record, key_of
from .model.result import Outcome, Result, of_record, result
from .telemetry import log, metrics

T = TypeVar("T")

# No step starts later than this.
LIMIT_SECONDS = 50
WORKERS = 32
STAND_IN_SECONDS = 10
# Short, so that one throttled call does not hold up the rest of the sweep.
PATIENCE_SECONDS = 10


class Swept(TypedDict):
    ok: bool
    problems: list[str]
    results: list[Result]


@dataclass(frozen=True)
class Action:
    """One that is open, by its record or by its instance's state."""

    instance_id: str
    group: str
    cause: Cause
    record: Record | None = None
    # Whether a hook holds the instance. None if the groups could not be read.
    waiting: bool | None = True


def sweep(wiring: Wiring, chores: Sequence[Chore]) -> Swept:
    problems: list[str] = []
    results: list[Result] = []
    ends = wiring.clock.now() + LIMIT_SECONDS

    def attempt(step: Callable[[], T], what: str = "") -> T | None:
        """No step's failure may stop the others, and slow ones must not make sweeps pile up."""
        if wiring.clock.now() > ends:
            problems.append("The sweep ran out of time, and left the rest to the next one.")
            return None
        try:
            return step()
        except FAILURES as error:
            problems.append(f"{what}{error}")
        except Exception as error:
            log.exception("A step of the sweep crashed")
            problems.append(f"{what}{error!r}")
        return None

    # Records first: one whose instance is seen afterwards not to wait is certainly over.
    records = attempt(lambda: {record.key: record for record in wiring.table.open(problems.append)})
    read = partial(persist, wiring.clock, PATIENCE_SECONDS, AWS_ERRORS, partial(_read_groups, wiring))
    described, members = attempt(read, "cannot describe the groups: ") or ({}, None)
    strays = attempt(partial(_strays, wiring, records or {}, members, problems), "cannot describe the groups: ")
    actions = sorted(
        _open_actions(wiring, records or {}, None if members is None or strays is None else members | strays),
        key=_urgency,
    )
    with ThreadPoolExecutor(WORKERS) as pool:
        steps = [partial(_tend, wiring, action) for action in actions]
        results += filter(None, pool.map(attempt, steps))
    if members is not None:
        shared = Round(described, members, records, Reader(wiring.cluster, wiring.clock), results, problems)
        for chore in chores:
            attempt(partial(chore, shared))
    problems = list(dict.fromkeys(problems))
    for problem in problems:
        log.error(f"The sweep found a problem: {problem}")
    metrics(wiring.installation.name, SweepProblems=len(problems))
    return {"ok": not problems, "problems": problems, "results": results}


def _read_groups(clients: Clients) -> tuple[Described, Members]:
    described = clients.groups.describe()
    return described, groups.members_of(clients.aws, described.values())


def _strays(clients: Clients, records: Mapping[str, Record], members: Members | None, problems: list[str]) -> Members:
    """The instances that we work on in groups which are no longer ours."""
    ids = [each.instance_id for each in records.values() if members is not None and each.group not in members]
    found: Members = {}
    for instance in groups.instances(clients.aws, ids):
        found.setdefault(instance.group, []).append(instance)
        if instance.state.endswith(":Wait"):
            problems.append(
                f"Group {instance.group} is no longer ours, while our hook holds {instance.id}. If it has lost its "
                "tag, put that back: our rights went with it, and AWS ends the hook two hours later, drained or not."
            )
    return found


def _open_actions(clients: Clients, records: Mapping[str, Record], members: Members | None) -> list[Action]:
    waiting = None if members is None else False
    actions = {key: Action(each.instance_id, each.group, each.cause, each, waiting) for key, each in records.items()}
    hooks: list[Cause] = ["termination", "launch"] if clients.installation.launch_gate else ["termination"]
    for instances in (members or {}).values():
        for instance in instances:
            for cause in hooks:
                if instance.state in KINDS[cause].waits:
                    key = key_of(instance.id, cause)
                    actions[key] = Action(instance.id, instance.group, cause, records.get(key))
    return list(actions.values())


def _urgency(action: Action) -> float:
    """Deadlines come first, so that none waits behind a dispatch."""
    return action.record.deadline if action.record else float("inf")


def _tend(wiring: Wiring, action: Action) -> Result:
    record = action.record
    tending = rules.tend(record, action.waiting, wiring.clock.now())
    try:
        if record and tending is Tending.LEAVE:
            return of_record(
                record, Outcome.IN_PROGRESS, "It is in line." if record.in_line else "An invocation is working on it."
            )
        if record and tending is Tending.CLOSE:
            return close(wiring, record)
        if record and tending is Tending.ENFORCE and not _has_later_action(wiring, record):
            return enforce(wiring, Lease(wiring, record), PATIENCE_SECONDS)
    except Lost as lost:
        return lost.answer
    try:
        wiring.dispatch(action.instance_id, action.group, action.cause)
    except AWS_ERRORS:
        # Nothing else would get the work done, so the sweep does a little of it each time.
        start.resume(wiring, action.cause, action.group, action.instance_id, wiring.clock.now() + STAND_IN_SECONDS)
        raise
    return result(Outcome.IN_PROGRESS, "Handed to a new invocation.", action.instance_id)


def _has_later_action(clients: Clients, record: Record) -> bool:
    """An old record's deadline must never release the instance from a new action."""
    if not record.hooked:
        return False
    read: Callable[[], float | None] = partial(groups.action_start, clients.aws, record.group, record.instance_id)
    recent = record.is_recent(clients.clock.now())
    try:
        return rules.is_later(record, persist(clients.clock, 0 if recent else PATIENCE_SECONDS, AWS_ERRORS, read) or 0)
    except AWS_ERRORS:
        return not recent
