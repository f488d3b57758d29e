"""A rollout takes hours, and one failed call should not end the view of it."""

from collections.abc import Callable
from typing import TypeVar

from node_drainer.aws.clients import AWS_ERRORS
from node_drainer.commands.stored import TableError
from node_drainer.model.clock import Clock, persist

from ..errors import Failure

T = TypeVar("T")

PATIENCE_SECONDS = 120
FAILURES = (Failure, TableError, *AWS_ERRORS)


def patiently(call: Callable[[], T]) -> T:
    return persist(Clock(), PATIENCE_SECONDS, FAILURES, call)
