"""Following drains as they happen, from their records."""

import time

from rich.console import Group, RenderableType

from node_drainer.commands.stored import Rollout
from node_drainer.model.clock import to_text
from node_drainer.model.wire import Json

from .. import reports
from ..connection import Connection
from ..errors import Failure
from ..terminal.output import Terminal
from ..views import answers, drains, rollouts

POLL_SECONDS = 1
SWEEP_SECONDS = 60


def under_way(connection: Connection) -> Json:
    records = sorted(connection.stored.open_records(), key=lambda record: record.deadline)
    stack, now = connection.installation, time.time()
    return {"results": [reports.entry(each, now, stack.overridden(each.overrides).on_timeout) for each in records]}


def report(connection: Connection, rollout: Rollout) -> Json:
    return reports.report(rollout, connection.stored.records_of(rollout), connection.installation.cluster_name)


def status(connection: Connection) -> Json:
    shown = [
        each
        for each in connection.stored.open_rollouts()
        if each.is_news or not each.ended or each.present.waiting or each.present.paused
    ]
    answer = under_way(connection)
    places = {key: place for each in shown for place, key in enumerate(each.present.waiting, 1)}
    reasons = {each.group: each.present.why_they_wait for each in shown}
    for each in answer["results"]:
        each["place"] = places.get(each["instance_id"])
        if each["place"] and each["in_line"]:  # A node in line rests, so its own record may be minutes old.
            each["message"] = reasons[each["group"]] or each["message"]
    answer["results"].sort(key=lambda each: (each["group"], each["place"]) if each["place"] else ("", 0))
    return answer | {"rollouts": [report(connection, each) for each in shown], "freeze": _freeze(connection)}


def _freeze(connection: Connection) -> Json | None:
    freeze = connection.stored.freeze()
    if freeze is None or not freeze.lasts(time.time()):
        return None
    return {
        "by": freeze.by,
        "until": to_text(freeze.until) if freeze.until else None,
        "except": list(freeze.except_for),
    }


def status_view(answer: Json) -> RenderableType:
    frozen = [rollouts.freeze(answer["freeze"])] if answer["freeze"] else []
    return Group(*frozen, *map(rollouts.headline, answer["rollouts"]), drains.status(answer, time.time()))


def changes(answer: Json) -> object:
    """All of it but the clock."""
    messages = [each["message"] for each in answer.get("rollouts", ())]
    return [each | {"seconds": 0} for each in answer["results"]], messages, answer.get("freeze")


def watch(connection: Connection, terminal: Terminal) -> None:
    last = None
    with terminal.live() as update:
        while True:
            answer = terminal.all_addressed(status(connection))
            if not terminal.as_json:
                update(status_view(answer), changes(answer))
            elif last != (last := changes(answer)):
                terminal.show(answer, answers.anything)
            time.sleep(POLL_SECONDS)


def until_finished(connection: Connection, terminal: Terminal, begun: Json) -> Json:
    """The final record of the drain that the function has just said is in progress."""
    instance_id, deadline = begun["instance_id"], begun["deadline"]
    swept = time.time()
    with terminal.live() as update:
        while record := connection.stored.record(instance_id):
            # With enabled=false there is no schedule, and nothing else would resume the drain or end it.
            if not connection.installation.enabled and time.time() - swept >= SWEEP_SECONDS:
                swept = time.time()
                connection.command("sweep")
            deadline = to_text(record.deadline)
            answer = terminal.all_addressed({"results": [reports.entry(record, time.time())]})
            update(drains.status(answer, time.time()), changes(answer))
            time.sleep(POLL_SECONDS)
    for record in connection.stored.history():
        if (record.instance_id, to_text(record.deadline)) == (instance_id, deadline):
            return reports.entry(record, time.time())
    raise Failure("The drain has ended, but its record is missing. The function's logs say how it went.")
