"""The table of records. Open ones share one partition and finished ones another, so each is one query."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from ..clock import to_text
from ..model.record import Record
from ..model.wire import Json
from .clients import AWS_ERRORS, Aws, error_code

FORMAT_VERSION = 1
PAGE = 250
KEEP_SECONDS = 90 * 24 * 3600

# Hears of each item that is skipped because it cannot be read.
Report = Callable[[str], None]


class TableError(Exception):
    """The table could not be read or written."""


class Table:
    def __init__(self, aws: Aws, name: str) -> None:
        self._aws = aws
        self._name = name

    def get(self, key: str) -> Record | None:
        item = self.get_item("open", key)
        return self._parse(item) if item else None

    def replace(self, stored: Record | None, record: Record) -> bool:
        """False if what is stored is no longer `stored`."""
        return self._put("open", record.key, record, _equals("revision", stored.revision) if stored else _ABSENT)

    def save(self, record: Record) -> bool:
        """False if the record was closed, or another invocation has taken it."""
        return self._put("open", record.key, record, _equals("holder", record.holder))

    def is_archived(self, record: Record) -> bool:
        return self.get_item("done", _history_key(record)) is not None

    def archive(self, record: Record) -> None:
        """Add it to the history, unless it is there already."""
        self._put("done", _history_key(record), record, _ABSENT)

    def remove(self, record: Record) -> None:
        """Unless another invocation has taken it, perhaps for a new action."""
        self._call("delete_item", Key=_key("open", record.key), **_equals("holder", record.holder))

    def open(self, report: Report = lambda _: None) -> list[Record]:
        return list(self._readable(self.query("open"), report))[::-1]

    def history(self, report: Report = lambda _: None, since: float = 0) -> Iterator[Record]:
        """The latest to start comes first."""
        return self._readable(self.query("done", to_text(since)), report)

    def _readable(self, items: Iterable[Json], report: Report) -> Iterator[Record]:
        for item in items:
            try:
                yield self._parse(item)
            except TableError as error:
                report(str(error))

    def _parse(self, item: Json) -> Record:
        with self.reading(item, FORMAT_VERSION):
            record = _reader().validate_json(item["data"]["S"])
            if item["pk"]["S"] == "open" and not _belongs_to(item, record):
                raise ValueError
        return record

    @contextmanager
    def reading(self, item: Json, known_version: int) -> Iterator[None]:
        """Whatever is wrong with the item becomes a TableError that names it."""
        which = f"Item {item['pk']['S']} / {item['sk']['S']:.100} of table {self._name}"
        try:
            version = int(item["version"]["N"])
            if version > known_version:
                raise TableError(f"{which} has format {version}, which is newer than this release. Upgrade again.")
            yield
        except (KeyError, ValueError):
            raise TableError(f"{which} is damaged, and is skipped. Delete it.") from None

    def _call(self, operation: str, **arguments: Any) -> Any:
        """The answer, or None if the call's condition did not hold."""
        try:
            return self._aws.call("dynamodb", operation, TableName=self._name, **arguments)
        except AWS_ERRORS as error:
            if error_code(error) == "ConditionalCheckFailedException":
                return None
            raise TableError(f"cannot use table {self._name}: {error}") from error

    def get_item(self, partition: str, key: str) -> Json | None:
        item: Json | None = self._call("get_item", Key=_key(partition, key), ConsistentRead=True).get("Item")
        return item

    def put_item(self, partition: str, key: str, item: Json, replaces: str) -> bool:
        """False unless the stored item has the revision that it `replaces`, which is empty for no item."""
        before = "revision = :old" if replaces else "attribute_not_exists(pk)"
        values = {":new": item["revision"]} | ({":old": {"S": replaces}} if replaces else {})
        # The SDK repeats a write whose answer was lost, and the first try must not count as another's write.
        condition = {"ConditionExpression": f"{before} OR revision = :new", "ExpressionAttributeValues": values}
        return self._call("put_item", Item=_key(partition, key) | item, **condition) is not None

    def delete_item(self, partition: str, key: str, revision: str) -> bool:
        return self._call("delete_item", Key=_key(partition, key), **_equals("revision", revision)) is not None

    def _put(self, partition: str, key: str, record: Record, condition: Json) -> bool:
        item = _key(partition, key) | {
            "holder": {"S": record.holder},
            "revision": {"S": record.revision},
            "data": {"S": json.dumps(vars(record))},
            "version": {"N": str(FORMAT_VERSION)},
            "expires": {"N": str(int(record.started + KEEP_SECONDS))},
        }
        return self._call("put_item", Item=item, **condition) is not None

    def query(self, partition: str, lowest: str = "") -> Iterator[Json]:
        """The highest key comes first."""
        more: Json = {
            "KeyConditionExpression": "pk = :pk AND sk >= :lowest" if lowest else "pk = :pk",
            "ExpressionAttributeValues": {":pk": {"S": partition}} | ({":lowest": {"S": lowest}} if lowest else {}),
            "ScanIndexForward": False,
            "Limit": PAGE,
        }
        try:
            for page in self._aws.pages("dynamodb", "query", TableName=self._name, ConsistentRead=True, **more):
                yield from page["Items"]
        except AWS_ERRORS as error:
            raise TableError(f"cannot use table {self._name}: {error}") from error


@cache
def _reader() -> TypeAdapter[Record]:
    return TypeAdapter(Record)


def _belongs_to(item: Json, record: Record) -> bool:
    """Otherwise no write of that record could ever meet its condition."""
    expected = {"sk": record.key, "holder": record.holder, "revision": record.revision}
    return all(item[name] == {"S": value} for name, value in expected.items() if name in item)


def _key(partition: str, key: str) -> Json:
    return {"pk": {"S": partition}, "sk": {"S": key}}


def _history_key(record: Record) -> str:
    # Format 1 files a Spot drain as a termination. If its hook opens later, that is another action with the same start.
    kind = "termination" if record.cause == "spot" and not record.hooked else record.cause
    return f"{to_text(record.started)} {record.instance_id} {kind}"


_ABSENT = {"ConditionExpression": "attribute_not_exists(pk)"}


def _equals(name: str, value: str) -> Json:
    return {
        "ConditionExpression": "attribute_exists(pk) AND (#name = :value OR attribute_not_exists(#name))",
        "ExpressionAttributeNames": {"#name": name},
        "ExpressionAttributeValues": {":value": {"S": value}},
    }
