"""Writes lines.json. It is run by name, and only on commit c689f22: see README.md."""

import json
import subprocess

from rolling import (
    AS_TERRAFORM_DOES,
    FRAGILE,
    diagnosed,
    gone,
    later,
    leave_no_way_back,
    line,
    one_app_on_each,
    play,
    prepare,
    start,
)

from released import FOLDER

RELEASE = "c689f22"


def keep(world, name, old):
    """The whole table, and what a test needs to put its own names and times into it."""
    assert not subprocess.run(["git", "diff", "--quiet", RELEASE], cwd=FOLDER, check=False).returncode
    world.wait(lambda: line(world).locked_until < world.clock.now())
    items = world.box.client("dynamodb").scan(TableName=world.deployed.settings["table"])["Items"]
    new = [each for each in world.fleet.members(world.group) if each not in old]
    sets = sorted(world.kube.items("ReplicaSet", world.namespace), key=lambda each: each["metadata"]["name"])
    state = {
        "items": items,
        "now": world.clock.now(),
        "namespace": world.namespace,
        "template": world.fleet.groups[world.group].template_id,
        "instances": [[each.id, each.node] for each in (*old, *new)],
        "replica_sets": [[each["metadata"]["uid"], each["metadata"]["labels"]["pod-template-hash"]] for each in sets],
    }
    path = FOLDER / "lines.json"
    known = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(known | {name: state}, indent=1, sort_keys=True) + "\n")


def at_rest(world, count):
    world.wait(lambda: sum(each.in_line and each.handed_over for each in world.records()) == count)


def test_paused_by_a_person(world, monkeypatch):
    old = one_app_on_each(prepare(world, monkeypatch), 2)
    world.handle({"command": "pause", "group": world.group, "caller": "ann"})
    world.box.updates.start(world.group, "v2")
    play(world, lambda: len(line(world).waiting) == 2 and len(world.fleet.members(world.group, "InService")) == 2)
    later(world, 60)
    at_rest(world, 2)
    keep(world, "paused by a person", old)


def test_paused_by_a_crash(world, monkeypatch):
    old = one_app_on_each(prepare(world, monkeypatch), 2, **FRAGILE)
    leave_no_way_back(world, old)
    world.box.updates.start(world.group, "bad")
    play(world, lambda: line(world).paused and len(line(world).waiting) == 1)
    later(world, 301)
    play(world, lambda: gone(old[:1]) and world.history())
    at_rest(world, 1)
    keep(world, "paused by a crash", old)


def test_retreated(world, monkeypatch):
    old = one_app_on_each(prepare(world, monkeypatch), 2, **FRAGILE)
    world.box.updates.start(world.group, "bad")
    diagnosed(world)
    later(world, 60)
    at_rest(world, 2)
    keep(world, "retreated", old)


def test_under_way_and_finished(world, monkeypatch):
    old = one_app_on_each(prepare(world, monkeypatch), 2, start=5)
    start(world, monkeypatch, "v2", AS_TERRAFORM_DOES)
    play(world, lambda: line(world).moved and line(world).waiting and line(world).turns)
    keep(world, "under way", old)
    play(world, lambda: gone(old))
    later(world, 301)
    keep(world, "finished", old)
