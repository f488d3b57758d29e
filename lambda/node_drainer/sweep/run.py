"""Runs each minute, and is the only way that work resumes, but for a node whose turn has come.

That one path covers a lost event, a crash, a throttle, and a drain longer than one invocation.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypedDict, TypeVar

from ..action.run import Wiring
from ..aws import groups
from ..aws.clients import AWS_ERRORS
from ..aws.coverage import Described
from ..aws.groups import Members
from ..aws.telemetry import log, metrics
from ..kube.reader import Reader
from ..model.clock import persist
from ..model.record import Record
from ..model.result import Result
from ..outside.clients import FAILURES, Clients
from .open_actions import PATIENCE_SECONDS, attend_to, open_actions, urgency
from .periodic import PeriodicTask, SweepState

T = TypeVar("T")

# No step starts later than this.
LIMIT_SECONDS = 50
WORKERS = 32


class Swept(TypedDict):
    ok: bool
    problems: list[str]
    results: list[Result]


def sweep(wiring: Wiring, periodic_tasks: Sequence[PeriodicTask]) -> Swept:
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
    known = None if members is None or strays is None else members | strays
    actions = sorted(open_actions(wiring, records or {}, known), key=urgency)
    with ThreadPoolExecutor(WORKERS) as pool:
        steps = [partial(attend_to, wiring, action) for action in actions]
        results += filter(None, pool.map(attempt, steps))
    if members is not None:
        shared = SweepState(described, members, records, Reader(wiring.cluster, wiring.clock), results, problems)
        for task in periodic_tasks:
            attempt(partial(task, shared))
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
