"""What the periodic tasks share. The sweep runs them after it has seen to every open action."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from ..aws.coverage import Described
from ..aws.groups import Members
from ..kube.reader import Reader
from ..model.record import Record
from ..model.result import Result


@dataclass
class SweepState:
    """What one sweep has read, and what it has to report."""

    groups: Described
    members: Members
    # By key. None if the table could not be read.
    records: Mapping[str, Record] | None
    reader: Reader
    results: list[Result] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def rotating_sample(names: Collection[str], now: float, count: int) -> set[str]:
    """That many of the names, and the next ones a minute later."""
    ordered, first = sorted(names), int(now // 60) * count
    return {ordered[(first + step) % len(ordered)] for step in range(count) if ordered}


PeriodicTask = Callable[[SweepState], None]
