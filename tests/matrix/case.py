"""One cell of the matrix: play a run under a fault to its end, and judge it."""

from contextlib import ExitStack, closing
from functools import partial

import pytest

from node_drainer_sandbox.processes import until
from node_drainer_sandbox.scenarios.observer import Observer
from world import World

from . import promises
from .faults import Mode
from .stage import Player

# Two sweeps and a bit: long enough past a deadline to see that it was missed.
OVERTIME = 130
ENDINGS = ("Drain Finished", "Launch Rejected")


def play(box, deployed, scene, fault):
    """Returns the promises that were broken and could have been kept, each with its evidence."""
    with ExitStack() as cleanup:
        monkeypatch = cleanup.enter_context(pytest.MonkeyPatch.context())
        world = cleanup.enter_context(closing(World(box, deployed)))
        world.configure(on_timeout="continue", keep_available=False, required_daemon_sets=[])
        stage = cleanup.enter_context(closing(Player(world, monkeypatch)))
        run = scene(world, stage, monkeypatch)
        until(stage.is_settled, "the scene to be set", every=0.004)
        observer = cleanup.enter_context(closing(Observer(box, run.floors, 0, run.extras)))
        observer.asked = {*run.may_touch, *(each.instance.node for each in run.subjects)}
        first_event = len(box.bus.events)
        excused = promises.IMPOSSIBLE.get(fault.target.kind, ()) if fault.mode is Mode.FAILING else ()

        _play_to_the_end(stage, run, fault)

        events = [each for each in box.bus.events[first_event:] if each["detail-type"] in ENDINGS]
        found = promises.broken(stage, run, observer, events)
        if run.also_told and run.also_told not in [each["detail-type"] for each in box.bus.events[first_event:]]:
            found.append((promises.Promise.TOLD, f"there was no {run.also_told}"))
        if fault.struck and _went_unheard(world, run):
            excused = {*excused, *promises.UNHEARD}
        return [(promise, evidence) for promise, evidence in found if promise not in excused]


def _play_to_the_end(stage, run, fault):
    is_over = partial(promises.is_over, stage, run)
    stage.fault = fault
    stage.invoke(run.event)
    stage.play(is_over, max(each.deadline for each in run.subjects) + OVERTIME)
    fault.lift()
    # A drain that could not even begin may take its whole time now.
    stage.play(is_over, stage.now() + stage.world.runtime.installation.drain_timeout + OVERTIME)


def _went_unheard(world, run):
    """Whether a Spot notice or a command was lost before anything was stored or changed."""
    if any(each.action for each in run.subjects) or world.history():
        return False
    return all("dryRun=" in each["requestURI"] for each in world.writes())
