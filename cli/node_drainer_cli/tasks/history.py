"""`node-drainer history`: finished actions and rollouts, for a terminal or a spreadsheet."""

import csv
import re
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from rich.console import Group, RenderableType

from node_drainer.model.wire import Json
from node_drainer.model.workload import title
from node_drainer.settings import InvalidInput, duration, group_name, text

from .. import reports
from ..connection import Connection
from ..terminal.layout import printable
from ..views import drains, rollouts

DAY = 24 * 3600
COLUMNS = (
    "started", "group", "cause", "node", "instance_id", "outcome", "seconds", "evicted", "moved", "not_back", "pods",
    "message", "refresh_id", "asked_by", "old_images", "new_images", "restarted", "outages", "jobs", "interventions",
)  # fmt: skip


def moment(written: str) -> float:
    """A date, a time, or how long ago. A time with no zone is in UTC, as all that we print is."""
    written = text(written)
    try:
        if written[:-1].isdigit() and written[-1] in "dD":
            return max(time.time() - int(written[:-1]) * DAY, 0)
        if written[-1:].lower() in ("h", "m", "s"):
            return time.time() - duration(0, 3650 * DAY)(written)
        parsed = datetime.fromisoformat(written)
        return max(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp(), 0)
    except (ValueError, OverflowError):
        raise InvalidInput(
            f"--since: {written!r:.60} is no time. Write 2026-03-31, 2026-03-31T14:00Z, 12h or 30d."
        ) from None


def read(connection: Connection, since: float, group: str | None, limit: int | None) -> Json:
    try:
        group = None if group is None else group_name(group)
    except ValueError as error:
        raise InvalidInput(f"--group: {error}") from None
    ours = (each for each in connection.stored.history(since) if group in (None, each.group))
    records = list(islice(ours, limit))
    oldest = records[-1].started if len(records) == limit else since
    rolled = [
        each
        for each in connection.stored.every_rollout()
        if group in (None, each.group) and (each.finished or time.time()) >= oldest
    ]
    outages = [outage for each in rolled for outage in each.outages]
    rolled = [each for each in rolled if each.is_news or each.interventions]
    if group and not records and not rolled:  # A group that is long gone is fine, but a typing mistake is not.
        connection.our_group(group)
    # A rollout's report is whole, even if it began before the time asked for.
    first = min((each.started for each in rolled), default=oldest)
    everything = list(connection.stored.history(first))[::-1] if rolled else []
    summaries = [
        reports.report(each, list(filter(each.owns, everything)), connection.installation.cluster_name)
        for each in rolled
    ]
    results = [
        reports.entry(record, time.time())
        | {
            "outages": [
                reports.outage(each)
                for each in outages
                if each["instance_id"] == record.instance_id
                and record.cause != "launch"
                and each["since"] >= int(record.started)
            ]
        }
        for record in records
    ]
    return {"results": results, "rollouts": summaries}


def view(answer: Json) -> RenderableType:
    return Group(drains.history(answer), *(Group("", rollouts.summary(each)) for each in answer["rollouts"]))


def _rows(answer: Json) -> Iterator[Json]:
    rolled: dict[tuple[str, str], Json] = {}
    for report in answer["rollouts"]:
        facts = {key: report[key] for key in ("refresh_id", "asked_by", "old_images", "new_images")}
        rolled |= {(each["instance_id"], each["started"]): facts for each in report["results"]}
        outcome = (
            "successful" if report["ok"] else "failed" if report["finished"] or report["stopped"] else "in-progress"
        )
        yield report | {"cause": "rollout", "outcome": outcome}
    for each in answer["results"]:
        pods = [f"{drains.pod_name(pod)} {drains.state(pod)} ({pod['reason']})" for pod in drains.unclean(each["pods"])]
        yield (
            each
            | rolled.get((each["instance_id"], each["started"]), {})
            | {"outcome": reports.outcome(each), "pods": pods}
        )


def _cell(value: object) -> str:
    cell = printable("; ".join(value) if isinstance(value, list) else "" if value is None else value)
    # A spreadsheet runs a cell that starts with one of these as a formula. In many countries it splits at semicolons.
    return re.sub(r'(^|;)(?=[ "]*[=+@-])', r"\1'", cell)


def write_csv(answer: Json) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(COLUMNS)
    for row in sorted(_rows(answer), key=lambda row: str(row["started"]), reverse=True):
        row["not_back"] = [f"{title(each)}: {each['message']}" for each in row["workloads"]]
        row["outages"] = [f"{each['workload']}: {each['seconds']} s" for each in row.get("outages", ())]
        row["jobs"] = [f"{name}: {'failed' if fails else 'interrupted'}" for name, fails in row["jobs"].items()]
        row["interventions"] = [f"{each['at']} {each['by']} {each['what']}" for each in row.get("interventions", ())]
        writer.writerow(_cell(row.get(column)) for column in COLUMNS)
