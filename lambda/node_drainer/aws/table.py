"""The records of actions. Open ones share one partition and finished ones another, so each is one query."""

import json
from collections.abc import Iterator
from typing import Annotated

from pydantic import BeforeValidator

from ..model.clock import to_text
from ..model.record import Record
from ..model.wire import Json
from .clients import Aws
from .partition import Partition, Report, only_if

KEEP_SECONDS = 90 * 24 * 3600
# Up to 0.2.0 these were fields of the record itself. Each has a feature's key now, and a name there.
_MOVED = {
    "attachments": ("volumes", "attachments"),
    "claims": ("volumes", "claims"),
    "followed": ("recovery", "followed"),
    "partly_followed": ("recovery", "partly"),
    "workloads_moved": ("recovery", "expected"),
    "replaced": ("replacement_wait", "replaced"),
}


def _migrated(data: object) -> object:
    if not isinstance(data, dict) or "features" in data:
        return data
    features: dict[str, Json] = {}
    for old in _MOVED.keys() & data.keys():
        key, name = _MOVED[old]
        features.setdefault(key, {})[name] = data[old]
    return data | {"features": features}


_STORED = Annotated[Record, BeforeValidator(_migrated)]


class _OpenRecords(Partition[Record]):
    def opened(self, document: Record, item: Json) -> Record:
        expected = {"sk": document.key, "holder": document.holder, "revision": document.revision}
        if any(item[name] != {"S": value} for name, value in expected.items() if name in item):
            raise ValueError("no write of this record could ever meet its condition")
        return document


class Table:
    def __init__(self, aws: Aws, name: str) -> None:
        self.aws = aws
        self.name = name
        self._open = _OpenRecords(aws, name, "open", _STORED)
        self._done = Partition[Record](aws, name, "done", _STORED)

    def get(self, key: str) -> Record | None:
        return self._open.get(key)

    def replace(self, stored: Record | None, record: Record) -> bool:
        """False if what is stored is no longer `stored`."""
        return _put(self._open, record.key, record, only_if("revision", stored.revision if stored else None))

    def save(self, record: Record) -> bool:
        """False if the record was closed, or another invocation has taken it."""
        return _put(self._open, record.key, record, only_if("holder", record.holder))

    def finished(self, instance_id: str, started: float) -> Record | None:
        """The termination that began then, from the history."""
        return self._done.get(f"{to_text(started)} {instance_id} termination")

    def is_archived(self, record: Record) -> bool:
        return self._done.item(_history_key(record)) is not None

    def archive(self, record: Record) -> None:
        """Add it to the history, unless it is there already."""
        _put(self._done, _history_key(record), record, only_if("revision", None))

    def remove(self, record: Record) -> None:
        """Unless another invocation has taken it, perhaps for a new action."""
        self._open.erase(record.key, only_if("holder", record.holder))

    def open(self, report: Report = lambda _: None) -> list[Record]:
        return list(self._open.all(report))[::-1]

    def history(self, report: Report = lambda _: None, since: float = 0) -> Iterator[Record]:
        """The latest to start comes first."""
        return self._done.all(report, to_text(since))


def _put(partition: Partition[Record], key: str, record: Record, condition: Json) -> bool:
    labels = {"holder": record.holder, "revision": record.revision}
    return partition.write(key, json.dumps(record, default=vars), labels, record.started + KEEP_SECONDS, condition)


def _history_key(record: Record) -> str:
    # Format 1 files a Spot drain as a termination. If its hook opens later, that is another action with the same start.
    kind = "termination" if record.cause == "spot" and not record.hooked else record.cause
    return f"{to_text(record.started)} {record.instance_id} {kind}"
