"""One record for each action, kept outside the cluster so that deadlines hold while the cluster is down.

Open records share one partition and finished ones another, so each is one query and needs no index.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from .aws import AWS_ERRORS, Aws, error_code
from .clock import to_text

FORMAT_VERSION = 1
KEEP_SECONDS = 90 * 24 * 3600
# An item may be 400 KB, and a pod's entry is under 1.5.
MAX_PODS = 250
# Between our clock and Auto Scaling's.
SKEW_SECONDS = 5
RECENT_SECONDS = 150

Cause = Literal["termination", "spot", "manual", "launch"]


class TableError(Exception):
    """The table could not be read or written."""


def key_of(instance_id: str, launch: bool = False) -> str:
    return f"{instance_id}/launch" if launch else instance_id


@dataclass
class Record:
    instance_id: str
    group: str
    cause: Cause
    started: float
    deadline: float
    # When the action was first seen to be open.
    opened: float
    # Our hook holds the instance.
    hooked: bool = False
    holder: str = ""
    lease_until: float = 0
    node: str = ""
    # When a pod last moved.
    moved: float = 0
    remaining: int = 0
    # At the last look no pod was left, and only an optional wait remained.
    empty: bool = False
    evicted: int = 0
    # The pods that hold the drain up, and those that did not leave cleanly.
    pods: list[dict[str, str]] = field(default_factory=list)
    # People have been told that it is blocked.
    announced: bool = False
    # What it waits for besides pods, and at the end how it went.
    message: str = ""
    outcome: str = "in-progress"
    lifecycle_result: str | None = None
    finished: float | None = None

    @property
    def key(self) -> str:
        return key_of(self.instance_id, launch=self.cause == "launch")

    @property
    def revision(self) -> str:
        return f"{self.holder} {self.lease_until}"

    def held(self, now: float) -> bool:
        return now < self.lease_until

    def is_recent(self, now: float) -> bool:
        """Worked on so lately that the instance cannot have gone and come back since."""
        return now - self.lease_until < RECENT_SECONDS

    def precedes(self, started: float) -> bool:
        """Whether an action that started then is a later one. An instance has only one open at a time."""
        return started > self.opened + SKEW_SECONDS


def _parse(item: dict[str, Any]) -> Record:
    if (version := int(item["version"]["N"])) > FORMAT_VERSION:
        raise TableError(f"a record has format {version}, which is newer than this release; upgrade")
    data = json.loads(item["data"]["S"])
    return Record(**{each.name: data[each.name] for each in fields(Record) if each.name in data})


class Table:
    def __init__(self, aws: Aws, name: str) -> None:
        self._aws, self._name = aws, name

    def _call(self, operation: str, **arguments: Any) -> Any:
        """The answer, or None if the call's condition did not hold."""
        try:
            return getattr(self._aws["dynamodb"], operation)(TableName=self._name, **arguments)
        except AWS_ERRORS as error:
            if error_code(error) == "ConditionalCheckFailedException":
                return None
            raise TableError(f"cannot use table {self._name}: {error}") from error

    def _put(self, partition: str, key: str, record: Record, **expected: str) -> bool:
        """Write if the stored item has the one attribute expected, or, with none, if there is no item."""
        text = {"pk": partition, "sk": key, "holder": record.holder, "revision": record.revision}
        item = {name: {"S": value} for name, value in (text | {"data": json.dumps(asdict(record))}).items()}
        item |= {"version": {"N": str(FORMAT_VERSION)}, "expires": {"N": str(int(record.started + KEEP_SECONDS))}}
        return self._call("put_item", Item=item, **_condition(expected)) is not None

    def get(self, key: str) -> Record | None:
        answer = self._call("get_item", Key={"pk": {"S": "open"}, "sk": {"S": key}}, ConsistentRead=True)
        return _parse(answer["Item"]) if "Item" in answer else None

    def replace(self, stored: Record | None, record: Record) -> bool:
        return self._put("open", record.key, record, **({"revision": stored.revision} if stored else {}))

    def save(self, record: Record) -> bool:
        """False if the record was closed, or another invocation has taken it."""
        return self._put("open", record.key, record, holder=record.holder)

    def archive(self, record: Record) -> bool:
        """Add it to the history. False if it is there already."""
        # A Spot notice changes the cause of a termination, but does not make it another action.
        kind = "termination" if record.cause == "spot" else record.cause
        return self._put("done", f"{to_text(record.started)} {record.instance_id} {kind}", record)

    def remove(self, record: Record) -> None:
        """Unless another invocation has taken it, perhaps for a new action."""
        key = {"pk": {"S": "open"}, "sk": {"S": record.key}}
        self._call("delete_item", Key=key, **_condition({"holder": record.holder}))

    def open(self) -> list[Record]:
        return list(self._query("open"))

    def history(self) -> Iterator[Record]:
        """The latest to start comes first."""
        return self._query("done", ScanIndexForward=False, Limit=100)

    def _query(self, partition: str, **more: Any) -> Iterator[Record]:
        more |= {"KeyConditionExpression": "pk = :pk", "ExpressionAttributeValues": {":pk": {"S": partition}}}
        while True:
            page = self._call("query", ConsistentRead=True, **more)
            yield from map(_parse, page["Items"])
            if "LastEvaluatedKey" not in page:
                return
            more["ExclusiveStartKey"] = page["LastEvaluatedKey"]


def _condition(expected: dict[str, str]) -> dict[str, Any]:
    if not expected:
        return {"ConditionExpression": "attribute_not_exists(pk)"}
    [(name, value)] = expected.items()
    return {
        "ConditionExpression": "#name = :value",
        "ExpressionAttributeNames": {"#name": name},
        "ExpressionAttributeValues": {":value": {"S": value}},
    }
