"""Following drains as they happen, from their records."""

import sys
import time
from functools import cache
from itertools import islice

from node_drainer.clock import to_text
from node_drainer.model.wire import Json

from . import views
from .connection import Connection
from .errors import Failure
from .terminal import Terminal, printable

POLL_SECONDS = 1
SWEEP_SECONDS = 60


@cache
def _warn(problem: str) -> None:
    """Once, however often a live view reads the table."""
    print(f"node-drainer: {printable(problem)}", file=sys.stderr)


def under_way(connection: Connection) -> Json:
    records = sorted(connection.table.open(_warn), key=lambda record: record.deadline)
    return {"results": [views.entry(record, time.time()) for record in records]}


def finished(connection: Connection, limit: int) -> Json:
    return {"results": [views.entry(record, time.time()) for record in islice(connection.table.history(_warn), limit)]}


def changes(answer: Json) -> object:
    """All of it but the clock."""
    return [each | {"seconds": 0} for each in answer["results"]]


def watch(connection: Connection, terminal: Terminal) -> None:
    last = None
    with terminal.live() as update:
        while True:
            answer = under_way(connection)
            if not terminal.as_json:
                update(views.status(answer, time.time()), changes(answer))
            elif last != (last := changes(answer)):
                terminal.show(answer, views.anything)
            time.sleep(POLL_SECONDS)


def until_finished(connection: Connection, terminal: Terminal, begun: Json) -> Json:
    """The final record of the drain that the function has just said is in progress."""
    instance_id, deadline = begun["instance_id"], begun["deadline"]
    swept = time.time()
    with terminal.live() as update:
        while record := connection.table.get(instance_id):
            # With enabled=false there is no schedule, and nothing else would resume the drain or end it.
            if not connection.installation.enabled and time.time() - swept >= SWEEP_SECONDS:
                swept = time.time()
                connection.command("sweep")
            deadline = to_text(record.deadline)
            answer = {"results": [views.entry(record, time.time())]}
            update(views.status(answer, time.time()), changes(answer))
            time.sleep(POLL_SECONDS)
    for record in connection.table.history():
        if (record.instance_id, to_text(record.deadline)) == (instance_id, deadline):
            return views.entry(record, time.time())
    raise Failure("The drain has ended, but its record is missing. The function's logs say how it went.")
