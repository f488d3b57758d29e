"""Documents other than records. Whoever writes one must have read the latest."""

import uuid
from typing import TypeVar

from pydantic_core import to_json

from ..model.document import Document
from ..model.wire import Json
from .partition import FORMAT_VERSION, Partition, only_if
from .table import Table

D = TypeVar("D", bound=Document)


class DocumentStore(Partition[D]):
    def __init__(self, table: Table, partition: str, kind: type[D], version: int = FORMAT_VERSION) -> None:
        super().__init__(table.aws, table.name, partition, kind, version)

    def put(self, key: str, document: D, expires: float | None = None) -> bool:
        """False if the stored one has changed since `document` was read."""
        revision = uuid.uuid4().hex
        data = to_json(document, exclude={"revision"}).decode()
        unchanged = only_if("revision", document.revision or None, or_already=revision)
        if not self.write(key, data, {"revision": revision}, expires, unchanged):
            return False
        document.revision = revision
        return True

    def delete(self, key: str, document: D) -> bool:
        return self.erase(key, only_if("revision", document.revision))

    def opened(self, document: D, item: Json) -> D:
        document.revision = item["revision"]["S"]
        return document
