"""What the handler answers."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple, TypedDict

from .clock import to_text
from .record import Record
from .verdict import PodEntry
from .workload import Workload


class Outcome(StrEnum):
    DRAINED = "drained"
    TIMED_OUT = "timed-out"
    IN_PROGRESS = "in-progress"
    NO_ACTION = "no-action"
    IGNORED = "ignored"
    NODE_NOT_FOUND = "node-not-found"
    NODE_UNREACHABLE = "node-unreachable"
    INSTANCE_GONE = "instance-gone"
    CLUSTER_GONE = "cluster-gone"
    ADMITTED = "admitted"
    REJECTED = "rejected"
    UNVERIFIED = "unverified"
    UNCORDONED = "uncordoned"
    RELEASED = "released"
    PLANNED = "planned"
    EXTENDED = "extended"
    NOT_RECOVERED = "not-recovered"
    STOPPED = "stopped"
    RESUMED = "resumed"
    FAILED = "failed"


class Ending(NamedTuple):
    outcome: Outcome
    message: str


class Result(TypedDict):
    """The answer for one instance."""

    outcome: str
    message: str
    instance_id: str | None
    node: str | None
    deadline: str | None
    lifecycle_result: str | None
    pods: list[PodEntry]
    recovered: bool | None
    workloads: list[Workload]


def result(
    outcome: str, message: str, instance_id: str | None = None, node: str = "", pods: Iterable[PodEntry] = ()
) -> Result:
    return {
        "outcome": str(outcome),
        "message": message,
        "instance_id": instance_id,
        "node": node or None,
        "deadline": None,
        "lifecycle_result": None,
        "pods": list(pods),
        "recovered": None,
        "workloads": [],
    }


def of_record(record: Record, outcome: str, message: str) -> Result:
    answer = result(outcome, message, record.instance_id, record.node, record.pods)
    answer["deadline"] = to_text(record.deadline)
    answer["lifecycle_result"] = record.lifecycle_result
    answer["recovered"] = record.recovered if record.decided else None
    answer["workloads"] = record.workloads if record.recovered is False or not record.decided else []
    return answer
