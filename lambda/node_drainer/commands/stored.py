"""All that the command line may read of the table. It writes only through the function."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

from ..aws.clients import Aws
from ..aws.partition import Report, TableError
from ..aws.table import Table
from ..rollouts.outages import Outage
from ..rollouts.report import NO_REFRESH, QUEUED, Present, Rollout
from ..rollouts.store import Store

__all__ = ["NO_REFRESH", "QUEUED", "Outage", "Present", "Rollout", "Stored", "TableError"]


class Stored:
    def __init__(self, aws: Aws, name: str, report: Report) -> None:
        table = Table(aws, name)
        self._report = report
        self._rollouts = Store(table)
        self.record = table.get
        self.open_records = partial(table.open, report)
        self.history = partial(table.history, report)
        self.rollout = self._rollouts.reports.get
        self.freeze = self._rollouts.freeze
        self.records_of = self._rollouts.records_of

    def open_rollouts(self) -> Iterator[Rollout]:
        return self._rollouts.reports.all(self._report)

    def every_rollout(self) -> Iterator[Rollout]:
        """The open ones, and then the finished ones, latest first. One that has just finished may come twice."""
        return chain(self.open_rollouts(), self._rollouts.history.all(self._report))
