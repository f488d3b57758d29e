"""One partition of the table: items that each hold one JSON document, and that are only written on a condition."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from ..model.wire import Json, adapter
from .clients import AWS_ERRORS, Aws, error_code

T = TypeVar("T")
# Raise it only for a change that an earlier release would misread, since a failed upgrade rolls back to that one.
FORMAT_VERSION = 1
PAGE = 250
# Hears of each item that is skipped because it cannot be read.
Report = Callable[[str], None]


class TableError(Exception):
    """The table could not be read or written."""


def only_if(name: str, value: str | None, or_already: str = "") -> Json:
    """The stored item has that value or, with None, there is none.

    The SDK repeats a write whose answer was lost. With `or_already`, its first try does not count as another's write.
    """
    expression = "attribute_not_exists(pk)"
    values = {}
    if value is not None:
        expression = "attribute_exists(pk) AND (#name = :value OR attribute_not_exists(#name))"
        values[":value"] = {"S": value}
    if or_already:
        expression = f"{expression} OR #name = :already"
        values[":already"] = {"S": or_already}
    named = {"ExpressionAttributeNames": {"#name": name}, "ExpressionAttributeValues": values} if values else {}
    return {"ConditionExpression": expression, **named}


class Partition(Generic[T]):
    def __init__(self, aws: Aws, table: str, name: str, kind: object, version: int = FORMAT_VERSION) -> None:
        """`kind` is the type that validates its documents."""
        self._aws = aws
        self._table = table
        self._name = name
        self._kind = kind
        self._version = version

    def get(self, key: str) -> T | None:
        item = self.item(key)
        return self._parse(item) if item else None

    def item(self, key: str) -> Json | None:
        item: Json | None = self._call("get_item", Key=self._key(key), ConsistentRead=True).get("Item")
        return item

    def all(self, report: Report, lowest: str = "") -> Iterator[T]:
        """The highest key comes first."""
        for _, document in self.by_key(lowest):
            if isinstance(document, TableError):
                report(str(document))
            else:
                yield document

    def by_key(self, lowest: str = "") -> Iterator[tuple[str, T | TableError]]:
        """Each key with its document, or with why that cannot be read."""
        for item in self._query(lowest):
            try:
                yield item["sk"]["S"], self._parse(item)
            except TableError as error:
                yield item["sk"]["S"], error

    def write(self, key: str, data: str, labels: Mapping[str, str], expires: float | None, condition: Json) -> bool:
        """False if the condition does not hold. `labels` are what later conditions can ask about."""
        item = self._key(key) | {name: {"S": value} for name, value in {"data": data, **labels}.items()}
        item["version"] = {"N": str(self._version)}
        if expires:
            item["expires"] = {"N": str(int(expires))}
        return self._call("put_item", Item=item, **condition) is not None

    def erase(self, key: str, condition: Json) -> bool:
        return self._call("delete_item", Key=self._key(key), **condition) is not None

    def opened(self, document: T, item: Json) -> T:
        """For what a document takes from its item. It raises KeyError or ValueError if the two do not agree."""
        return document

    def _parse(self, item: Json) -> T:
        which = f"Item {item['pk']['S']} / {item['sk']['S']:.100} of table {self._table}"
        try:
            version = int(item["version"]["N"])
            if version > self._version:
                raise TableError(f"{which} has format {version}, which is newer than this release. Upgrade again.")
            return self.opened(adapter(self._kind).validate_json(item["data"]["S"]), item)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise TableError(f"{which} is damaged, and is skipped. Delete it.") from None

    def _key(self, key: str) -> Json:
        return {"pk": {"S": self._name}, "sk": {"S": key}}

    def _call(self, operation: str, **arguments: Any) -> Any:
        """The answer, or None if the call's condition did not hold."""
        try:
            return self._aws.call("dynamodb", operation, TableName=self._table, **arguments)
        except AWS_ERRORS as error:
            if error_code(error) == "ConditionalCheckFailedException":
                return None
            raise TableError(f"cannot use table {self._table}: {error}") from error

    def _query(self, lowest: str) -> Iterator[Json]:
        more: Json = {
            "KeyConditionExpression": "pk = :pk AND sk >= :lowest" if lowest else "pk = :pk",
            "ExpressionAttributeValues": {":pk": {"S": self._name}} | ({":lowest": {"S": lowest}} if lowest else {}),
            "ScanIndexForward": False,
            "Limit": PAGE,
        }
        try:
            yield from self._aws.each("dynamodb", "query", "Items", TableName=self._table, ConsistentRead=True, **more)
        except AWS_ERRORS as error:
            raise TableError(f"cannot use table {self._table}: {error}") from error
