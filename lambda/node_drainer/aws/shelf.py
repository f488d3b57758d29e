"""Documents other than records. Each kind has a partition of the table."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from pydantic import TypeAdapter

from ..model.wire import Json
from .table import Report, Table, TableError

FORMAT_VERSION = 1


@dataclass(kw_only=True)
class Document:
    # Empty until it is stored.
    revision: str = ""


D = TypeVar("D", bound=Document)


class Shelf(Generic[D]):
    def __init__(self, table: Table, partition: str, kind: type[D]) -> None:
        self._table = table
        self._partition = partition
        self._kind = kind

    @cached_property
    def _adapter(self) -> TypeAdapter[D]:
        return TypeAdapter(self._kind)

    def get(self, key: str) -> D | None:
        item = self._table.get_item(self._partition, key)
        return self._parse(item) if item else None

    def all(self, report: Report, lowest: str = "") -> Iterator[D]:
        """The highest key comes first."""
        for item in self._table.query(self._partition, lowest):
            try:
                yield self._parse(item)
            except TableError as error:
                report(str(error))

    def put(self, key: str, document: D, expires: float | None = None) -> bool:
        """False if the stored one has changed since `document` was read."""
        revision = uuid.uuid4().hex
        item = {
            "revision": {"S": revision},
            "data": {"S": self._adapter.dump_json(document, exclude={"revision"}).decode()},
            "version": {"N": str(FORMAT_VERSION)},
        }
        if expires:
            item["expires"] = {"N": str(int(expires))}
        if self._table.put_item(self._partition, key, item, document.revision):
            document.revision = revision
            return True
        return False

    def delete(self, key: str, document: D) -> bool:
        return self._table.delete_item(self._partition, key, document.revision)

    def _parse(self, item: Json) -> D:
        with self._table.reading(item, FORMAT_VERSION):
            document = self._adapter.validate_json(item["data"]["S"])
            document.revision = item["revision"]["S"]
        return document
