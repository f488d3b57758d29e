"""The table of records. Open ones share one partition and finished ones another, so each is one query."""

import json
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from ..clock import to_text
from ..model.record import Record
from ..model.wire import Json
from .clients import AWS_ERRORS, Aws, error_code

FORMAT_VERSION = 1
KEEP_SECONDS = 90 * 24 * 3600


class TableError(Exception):
    """The table could not be read or written."""


class Table:
    def __init__(self, aws: Aws, name: str) -> None:
        self._aws = aws
        self._name = name

    def get(self, key: str) -> Record | None:
        item = self._get("open", key)
        return _parse(item) if item else None

    def replace(self, stored: Record | None, record: Record) -> bool:
        """False if what is stored is no longer `stored`."""
        return self._put("open", record.key, record, _equals("revision", stored.revision) if stored else _ABSENT)

    def save(self, record: Record) -> bool:
        """False if the record was closed, or another invocation has taken it."""
        return self._put("open", record.key, record, _equals("holder", record.holder))

    def is_archived(self, record: Record) -> bool:
        return self._get("done", _history_key(record)) is not None

    def archive(self, record: Record) -> None:
        """Add it to the history, unless it is there already."""
        self._put("done", _history_key(record), record, _ABSENT)

    def remove(self, record: Record) -> None:
        """Unless another invocation has taken it, perhaps for a new action."""
        self._call("delete_item", Key=_key("open", record.key), **_equals("holder", record.holder))

    def open(self) -> list[Record]:
        return list(map(_parse, self._query("open")))

    def history(self) -> Iterator[Record]:
        """The latest to start comes first."""
        return map(_parse, self._query("done", ScanIndexForward=False, Limit=100))

    def _call(self, operation: str, **arguments: Any) -> Any:
        """The answer, or None if the call's condition did not hold."""
        try:
            return self._aws.call("dynamodb", operation, TableName=self._name, **arguments)
        except AWS_ERRORS as error:
            if error_code(error) == "ConditionalCheckFailedException":
                return None
            raise TableError(f"cannot use table {self._name}: {error}") from error

    def _get(self, partition: str, key: str) -> Json | None:
        item: Json | None = self._call("get_item", Key=_key(partition, key), ConsistentRead=True).get("Item")
        return item

    def _put(self, partition: str, key: str, record: Record, condition: Json) -> bool:
        item = _key(partition, key) | {
            "holder": {"S": record.holder},
            "revision": {"S": record.revision},
            "data": {"S": json.dumps(vars(record))},
            "version": {"N": str(FORMAT_VERSION)},
            "expires": {"N": str(int(record.started + KEEP_SECONDS))},
        }
        return self._call("put_item", Item=item, **condition) is not None

    def _query(self, partition: str, **more: Any) -> Iterator[Json]:
        more |= {"KeyConditionExpression": "pk = :pk", "ExpressionAttributeValues": {":pk": {"S": partition}}}
        while True:
            page = self._call("query", ConsistentRead=True, **more)
            yield from page["Items"]
            if "LastEvaluatedKey" not in page:
                return
            more["ExclusiveStartKey"] = page["LastEvaluatedKey"]


def _parse(item: Json) -> Record:
    version = int(item["version"]["N"])
    if version > FORMAT_VERSION:
        raise TableError(f"a record has format {version}, which is newer than this release; upgrade")
    data = json.loads(item["data"]["S"])
    return Record(**{each.name: data[each.name] for each in fields(Record) if each.name in data})


def _key(partition: str, key: str) -> Json:
    return {"pk": {"S": partition}, "sk": {"S": key}}


def _history_key(record: Record) -> str:
    # A Spot notice changes the cause of a termination, but does not make it another action.
    kind = "termination" if record.cause == "spot" and record.hooked else record.cause
    return f"{to_text(record.started)} {record.instance_id} {kind}"


_ABSENT = {"ConditionExpression": "attribute_not_exists(pk)"}


def _equals(name: str, value: str) -> Json:
    return {
        "ConditionExpression": "#name = :value",
        "ExpressionAttributeNames": {"#name": name},
        "ExpressionAttributeValues": {":value": {"S": value}},
    }
