"""Runs each minute, and is the only way that work resumes.

That one path covers a lost event, a crash, a throttle, and a drain longer than one invocation.
"""

import json
from collections.abc import Callable
from functools import cache, partial

from . import check, ending, fitness, gate, groups, health
from . import node as nodes
from .aws import AWS_ERRORS
from .clock import from_text, persist
from .cluster import ClusterError, ClusterGone, Json
from .groups import LAUNCH_WAITS, TERMINATION_WAITS, Instance
from .record import Record, TableError, key_of
from .report import log, metrics
from .results import Outcome, of_record, result
from .runtime import Runtime

FAILURES = (ClusterError, ClusterGone, TableError, nodes.NodeGone, *AWS_ERRORS)
# An instance that is still in service this long after its Spot notice has not been taken.
SPOT_REPRIEVE_SECONDS = 600
# Short, so that one throttled call does not hold up the rest of the sweep.
PATIENCE_SECONDS = 10


def dispatch(runtime: Runtime, function_name: str, instance_id: str, group: str, launch: bool = False) -> None:
    payload = json.dumps({"command": "resume", "instance_id": instance_id, "group": group, "launch": launch})
    runtime.aws["lambda"].invoke(FunctionName=function_name, InvocationType="Event", Payload=payload)


def sweep(runtime: Runtime, function_name: str) -> Json:
    problems: list[str] = []
    results: list[Json] = []

    def attempt(step: Callable[[], list[Json]]) -> None:
        """No step's failure may stop the others."""
        try:
            results.extend(step())
        except FAILURES as error:
            problems.append(str(error))

    # Records first: one whose instance is seen afterwards not to wait is certainly over.
    records: dict[str, Record] = {}
    try:
        records = {record.key: record for record in runtime.table.open()}
    except TableError as error:
        problems.append(str(error))
    members = None
    try:
        read = partial(groups.members, runtime.aws, runtime.installation.auto_scaling_groups)
        members = persist(runtime.clock, PATIENCE_SECONDS, AWS_ERRORS, read)
    except AWS_ERRORS as error:
        problems.append(f"cannot describe the groups: {error}")
    instances = {each.id: each for group in (members or {}).values() for each in group}
    work = {key: Instance(record.instance_id, record.group, "") for key, record in records.items()}
    work |= {key: each for key, each in instances.items() if each.state in TERMINATION_WAITS}

    if runtime.installation.launch_gate:
        work |= {key_of(key, launch=True): each for key, each in instances.items() if each.state in LAUNCH_WAITS}

    for key, instance in work.items():
        launch = key != instance.id
        attempt(partial(_tend, runtime, function_name, instance, launch, records.get(key), members is not None))
    attempt(partial(_welcome_back, runtime, instances, records))
    if members is not None:
        # Read on first use, so that a failure is that step's own, and the next step tries again.
        required = cache(lambda: fitness.required(runtime.cluster, runtime.installation.required_daemon_sets))
        if runtime.installation.launch_gate:
            attempt(partial(health.admit_stragglers, runtime, members))
            attempt(partial(health.mind_daemon_sets, runtime, members, required))
        problems += [each["message"] for each in check.quick(runtime, members, required) if not each["ok"]]
    for problem in (problems := list(dict.fromkeys(problems))):
        log.error(f"The sweep found a problem: {problem}")
    metrics(runtime.installation.name, SweepProblems=len(problems))
    return {"ok": not problems, "problems": problems, "results": results}


def _tend(
    runtime: Runtime, function_name: str, instance: Instance, launch: bool, record: Record | None, groups_known: bool
) -> list[Json]:
    now, waiting = runtime.clock.now(), instance.state in (LAUNCH_WAITS if launch else TERMINATION_WAITS)
    ended = record and record.hooked and groups_known and not waiting
    may_wait = waiting or not groups_known
    if record and now >= record.deadline and not ended and not (may_wait and _is_later_action(runtime, record)):
        # Whoever holds the lease may be dead, and the next sweep would be too late.
        outcome, message = gate.Gate(runtime, record).look() if launch else ending.conclusion(record)
        return [ending.finish(runtime, record, outcome or Outcome.UNVERIFIED, message, patience=PATIENCE_SECONDS)]
    if record and record.held(now) and (record.hooked or not waiting):
        return [of_record(record, Outcome.IN_PROGRESS, "An invocation is working on it.")]
    if record and ended:
        return [ending.close(runtime, record, Outcome.NO_ACTION, "The lifecycle action has ended.")]
    dispatch(runtime, function_name, instance.id, instance.group, launch)
    return [result(Outcome.IN_PROGRESS, "Handed to a new invocation.", instance.id)]


def _is_later_action(runtime: Runtime, record: Record) -> bool:
    """An old record's deadline must never release the instance from a new action."""
    if not record.hooked:
        return True
    read = partial(groups.action_start, runtime.aws, record.group, record.instance_id)
    try:
        return record.precedes(persist(runtime.clock, PATIENCE_SECONDS, AWS_ERRORS, read) or 0)
    except AWS_ERRORS:
        return not record.is_recent(runtime.clock.now())


def _welcome_back(runtime: Runtime, instances: dict[str, Instance], records: dict[str, Record]) -> list[Json]:
    """Take our marks off nodes whose instances have returned to service."""
    results = []
    for node in nodes.scan(runtime.cluster, labelSelector=nodes.MARKED):
        mark, instance = node.mark, instances.get(node.instance_id)
        if not instance or instance.state != "InService" or instance.id in records:
            continue
        if mark.get("installation") != runtime.installation.name or mark["cause"] == "manual":
            continue
        if mark["cause"] == "spot" and runtime.clock.now() - from_text(mark["time"]) < SPOT_REPRIEVE_SECONDS:
            continue
        # Its action may have begun since the groups were read, and these be that action's marks.
        if groups.instance(runtime.aws, instance.id) == instance:
            nodes.unmark(runtime.cluster, node)
            log.info("Back in service, so uncordoned", node=node.name)
            results.append(result(Outcome.UNCORDONED, "It is in service again.", instance.id, node.name))
    return results
