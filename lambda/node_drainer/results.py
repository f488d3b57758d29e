"""What the handler answers."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any

from .clock import to_text
from .record import Record

Json = dict[str, Any]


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
    MARKED = "marked"
    UNCORDONED = "uncordoned"
    RELEASED = "released"
    PLANNED = "planned"
    FAILED = "failed"


def result(
    outcome: str,
    message: str,
    instance_id: str | None = None,
    node: str | None = None,
    deadline: float | None = None,
    lifecycle_result: str | None = None,
    pods: Iterable[Json] = (),
) -> Json:
    return {
        "outcome": str(outcome),
        "message": message,
        "instance_id": instance_id,
        "node": node or None,
        "deadline": to_text(deadline) if deadline else None,
        "lifecycle_result": lifecycle_result,
        "pods": list(pods),
    }


def of_record(record: Record, outcome: str, message: str) -> Json:
    return result(
        outcome, message, record.instance_id, record.node, record.deadline, record.lifecycle_result, record.pods
    )
