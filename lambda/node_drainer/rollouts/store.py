"""Where lines and reports are kept, and the lease that lets one invocation reconcile at a time."""

import json
from dataclasses import dataclass, replace

from ..aws.document_store import DocumentStore
from ..aws.table import Table
from ..model.document import Document
from ..model.record import Record
from ..model.wire import Json
from . import migration
from .report import QUEUED, Rollout
from .stored import Freeze, Line

# Up to 0.3.0, a report's item held the line too. This version makes them refuse ours, and not read an empty line.
REPORT_VERSION = 2
# The key of what there is only one of.
CLUSTER = "cluster"


@dataclass
class Pass(Document):
    # The invocation that is reconciling has until then.
    leased_until: float = 0
    # When the last pass that was completed began.
    began: float = 0
    # Until then no drain starts another.
    rests_until: float = 0


class OpenReports(DocumentStore[Rollout]):
    """It has the lines of earlier releases too, until each has been stored as an item of its own."""

    def __init__(self, table: Table) -> None:
        super().__init__(table, "rolling", Rollout, REPORT_VERSION)
        # By group, as of the last time that its item was read.
        self.migrated: dict[str, Line] = {}

    def opened(self, document: Rollout, item: Json) -> Rollout:
        if int(item["version"]["N"]) < REPORT_VERSION:
            self.migrated[document.group] = migration.line_of(json.loads(item["data"]["S"]), document)
        else:
            self.migrated.pop(document.group, None)
        return super().opened(document, item)


class Store:
    def __init__(self, table: Table) -> None:
        self._table = table
        self.lines = DocumentStore(table, "lines", Line)
        self.reports = OpenReports(table)
        self.history = DocumentStore(table, "rolled", Rollout)
        self.passes = DocumentStore(table, "passes", Pass)
        self.freezes = DocumentStore(table, "freezes", Freeze)

    def freeze(self) -> Freeze | None:
        """The last one, which may have ended. Raises TableError."""
        return self.freezes.get(CLUSTER)

    def is_frozen(self, group: str, now: float) -> bool:
        freeze = self.freeze()
        return freeze is not None and freeze.covers(group, now)

    def line(self, group: str) -> Line | None:
        """Raises TableError, also if the item is damaged."""
        line = self.lines.get(group)
        if (line is None or not line.status.is_active) and self.reports.get(group):
            return self.in_force(group, line)
        return line

    def in_force(self, group: str, line: Line | None) -> Line | None:
        """The line to go by: the one in a report of 0.3.0, unless the stored line is active.

        Read the report first. A stored line that is not active may date from before a downgrade.
        """
        migrated = self.reports.migrated.get(group)
        if migrated is None or (line and line.status.is_active):
            return line
        return replace(migrated, revision=line.revision if line else "")

    def records_of(self, rollout: Rollout) -> list[Record]:
        """The earliest comes first. One that is closed between the two reads is seen in the second."""
        if rollout.status == QUEUED:
            return []
        found = [*self._table.open(), *self._table.history(since=rollout.started)]
        latest = {(record.key, record.started): record for record in found if rollout.owns(record)}
        return sorted(latest.values(), key=lambda record: record.started)
