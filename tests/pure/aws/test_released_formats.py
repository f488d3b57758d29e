"""What the first release stored or sent can still be read, and its entry points are where they were."""

import importlib
import importlib.util
import json
from types import SimpleNamespace

import pytest
from pydantic_core import to_jsonable_python

from node_drainer.aws.partition import TableError
from node_drainer.aws.table import Table
from node_drainer.commands import events
from node_drainer.groups import ledger
from node_drainer.model.workload import Moved
from node_drainer.rollouts.store import Store
from node_drainer.safeguards.volumes import Attached
from node_drainer.settings import InvalidInput
from released import data, differences, load

ITEMS = {
    f"{cause}, {partition}": item
    for cause in ("termination", "spot", "manual", "launch")
    for partition, item in load(cause)["items"].items()
} | {"midway": load("midway")["item"]}


def flat(record):
    """As the features read it, under the names that it was stored with."""
    moved, attached = record.notes(Moved), record.notes(Attached)
    theirs = {"followed": moved.followed, "partly_followed": moved.partly, "workloads_moved": moved.expected}
    return to_jsonable_python(vars(record) | theirs | vars(attached) | record.features.get("replacement_wait", {}))


@pytest.mark.parametrize("name", ITEMS)
def test_a_released_record_opens_whole(name):
    item = ITEMS[name]
    table = Table(SimpleNamespace(each=lambda *_, **__: [item]), "table")

    [record] = table.open() if item["pk"] == {"S": "open"} else table.history()

    stored, opened = data(item), flat(record)
    # A pod's entry may gain fields too.
    pods = [{key: pod[key] for key in entry} for pod, entry in zip(opened["pods"], stored["pods"], strict=True)]
    assert {key: opened[key] for key in stored} | {"pods": pods} == stored


def holding(item):
    return Table(SimpleNamespace(call=lambda *_, **__: {"Item": item, "Items": [item]}), "table")


def test_a_released_ledger_opens_whole():
    item = load("rollouts")["ledger"]
    opened = to_jsonable_python(ledger.documents(holding(item)).get("key"))
    assert {key: opened[key] for key in data(item)} == data(item)


ROLLOUTS = {
    name: load("rollouts")[name].get("rollout") or load("rollouts")[name]
    for name in ("queued", "midway", "stopped", "finished")
}
ROLLOUTS |= {
    f"{name}, by c689f22": item
    for name, state in load("lines").items()
    for item in state["items"]
    if item["pk"]["S"] in ("rolling", "rolled")
}
# What those releases needed in order to work, and a report does not show. Each is derived now, or is in the line.
WORKING_STATE = {"old", "skipped", "joined", "told", "looked_back", "tainted", "tainting_until", "skip_matching"}
WORKING_STATE |= {"batch", "good_images", "line", "reborn"}


@pytest.mark.parametrize("name", ROLLOUTS)
def test_all_that_a_released_rollout_reported_still_opens(name):
    stored, store = data(ROLLOUTS[name]), Store(holding(ROLLOUTS[name]))
    report = (store.history if stored["finished"] else store.reports).get("key")
    opened = to_jsonable_python(report)
    opened |= {key: [each._asdict() for each in getattr(report, key)] for key in ("old_builds", "new_builds")}
    shown = stored.keys() - WORKING_STATE
    assert {key: opened[key] for key in shown} == {key: stored[key] for key in shown}


@pytest.mark.parametrize("name", ["paused by a person", "paused by a crash", "retreated", "under way"])
def test_the_line_of_a_released_rollout_keeps_its_turns_its_pause_and_its_watches(name):
    item = ROLLOUTS[f"{name}, by c689f22"]
    old, reports = data(item)["line"], Store(holding(item)).reports
    assert list(reports.get("key").present.waiting) == list(old["waiting"])
    line = reports.migrated["workers"]
    assert (list(line.turns), line.paused_by, line.status.paused) == (
        list(old["turns"]),
        old["paused_by"],
        old["paused"],
    )
    assert [(each.followed, str(each.origin)) for each in line.watches] == [
        (each["followed"], each["build"]) for each in old["moved"]
    ]
    assert [(each.stage, each.suspect.image) for each in line.trials] == [("recovered", "bad")] * (name == "retreated")


@pytest.mark.parametrize("line", [None, 7, [], {"turns": [None]}, {"moved": [{}]}])
def test_a_released_rollout_with_a_damaged_line_is_named(line):
    item = ROLLOUTS["under way, by c689f22"]
    damaged = item | {"data": {"S": json.dumps(data(item) | {"line": line})}}
    with pytest.raises(TableError, match=r"rolling / workers .* is damaged"):
        Store(holding(damaged)).reports.get("key")


@pytest.mark.parametrize("name", ["recovering", "waiting"])
def test_a_record_of_a_released_rollout_opens_whole(name):
    item = load("rollouts")["midway"][name]
    opened = flat(holding(item).get("key"))
    assert {key: opened[key] for key in data(item)} == data(item)


def test_a_migrated_record_is_whole_once_it_is_saved_again():
    item, written = load("rollouts")["midway"]["recovering"], {}
    record = holding(item).get("key")
    record.note(Attached(["shop/data"], ["csi-1"]))
    Table(SimpleNamespace(call=lambda *_, Item, **__: written.update(Item)), "table").save(record)

    assert "followed" not in data(written)
    opened = flat(holding(written).get("key"))
    assert {key: opened[key] for key in data(item)} == data(item) | {"claims": ["shop/data"], "attachments": ["csi-1"]}
    assert opened["followed"]


def test_damaged_notes_cost_a_record_nothing_else():
    item = load("rollouts")["midway"]["recovering"]
    damaged = item | {"data": {"S": json.dumps(data(item) | {"claims": 7})}}
    record = holding(damaged).get("key")
    assert (record.notes(Attached), record.deadline) == (Attached(), data(item)["deadline"])
    assert record.notes(Moved).followed == data(item)["followed"]


@pytest.mark.parametrize("cause", ["termination", "launch"])
def test_a_resume_payload_that_is_in_flight_during_an_upgrade_is_understood(cause):
    payload = load(cause)["resume"]
    event = events.parse(payload)
    assert {key: getattr(event, key) for key in payload} == payload


@pytest.mark.parametrize(
    "entry", ["node_drainer.handler:handler", "node_drainer.installer:handler", "node_drainer_cli.main:main"]
)
def test_a_released_entry_point_imports(entry):
    module, _, name = entry.partition(":")
    assert callable(getattr(importlib.import_module(module), name))


def test_the_cdk_app_is_a_runnable_module():
    assert importlib.util.find_spec("node_drainer_cdk.__main__")


def test_invalid_input_is_the_released_exception():
    assert issubclass(InvalidInput, ValueError)
    with pytest.raises(InvalidInput):
        events.parse({})


@pytest.mark.parametrize(
    ("today", "found"),
    [
        ({"outcome": "drained", "pods": [{"age": 2.5, "new": 1}], "new": 1}, []),
        ({"outcome": "done", "pods": [{"age": 1}]}, ["/outcome was 'drained', and is 'done'"]),
        ({"outcome": "drained", "pods": [{"age": "1"}]}, ["/pods[]/age was number, and is str"]),
        ({"outcome": "drained", "pods": []}, ["/pods is empty"]),
        ({"outcome": "drained"}, ["/pods is missing"]),
    ],
)
def test_the_comparison_allows_additions_and_nothing_else(today, found):
    assert differences({"outcome": "drained", "pods": [{"age": 1}]}, today) == found
