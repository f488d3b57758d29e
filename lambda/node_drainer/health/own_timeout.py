"""The time to come back that a workload asks for, with an annotation on its pods."""

from functools import lru_cache
from typing import NamedTuple

from ..model.pod import Pod
from ..model.wire import plain
from ..settings import MAX_DRAIN_TIMEOUT, duration


class OwnTimeout(NamedTuple):
    # None if the group's setting holds.
    seconds: int | None = None
    # What is wrong with the annotation.
    problem: str = ""


def own_timeout(pod: Pod) -> OwnTimeout:
    return OwnTimeout() if pod.recovery_timeout is None else _parsed(pod.recovery_timeout)


@lru_cache(maxsize=256)
def _parsed(written: str) -> OwnTimeout:
    try:
        return OwnTimeout(duration(0, MAX_DRAIN_TIMEOUT)(written))
    except ValueError as error:
        return OwnTimeout(problem=plain(f"{error}. The group's recovery_timeout holds.", 250))
