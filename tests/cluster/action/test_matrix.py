"""Every external call of a few typical runs, against every fault. A new call joins by itself.

A seeded sample runs by default. MATRIX=all runs every case, and any other pattern the cases whose names match it.
"""

import os
import random
import re

import pytest

from matrix import runs
from matrix.case import play
from matrix.faults import Fault, Mode
from matrix.promises import Promise
from node_drainer.action import finish, rules
from node_drainer.action.draining import Draining
from node_drainer.action.run import Step
from node_drainer.model.result import Ending, Outcome

CHOICE = os.environ.get("MATRIX", "")
SEED = 1
# For each run and mode.
SAMPLE = 1


@pytest.fixture(scope="module")
def calls_of(box, complete):
    recorded = {}

    def record(scene):
        if scene not in recorded:
            recorder = Fault()
            assert play(box, complete, scene, recorder) == []
            # Sweeps go by during every run. Their calls are left to the runs that are about them.
            about_sweeps = scene in (runs.sweep, runs.rollout)
            recorded[scene] = sorted(each for each in recorder.calls if about_sweeps or not each.in_sweep)
        return recorded[scene]

    return record


def chosen(faults):
    if CHOICE:
        return [each for each in faults if CHOICE == "all" or re.search(CHOICE, str(each))]
    return random.Random(f"{SEED} {faults[0].mode}").sample(faults, SAMPLE)


@pytest.mark.parametrize("mode", list(reversed(Mode)), ids=lambda mode: mode.name.lower())
@pytest.mark.parametrize("scene", runs.RUNS)
def test_the_promises_hold(box, complete, calls_of, capsys, scene, mode):
    faults = chosen([Fault(mode, call) for call in calls_of(scene)])
    found = []
    for fault in faults:
        name = f"{scene.__name__}, {fault}"
        broken = [f"    NOT {promise}: {evidence}" for promise, evidence in play(box, complete, scene, fault)]
        if broken:
            found += [name, *broken]
        if CHOICE == "all":
            # The logs of so many runs would bury the findings. Choose one case to see its log.
            capsys.readouterr()
            with capsys.disabled():
                # Some calls, such as a lease's renewal, depend on how threads happen to run.
                print(name if fault.struck else f"{name} (not reached)", *broken, sep="\n", flush=True)
    if found:
        pytest.fail("\n".join(found), pytrace=False)


def take_an_outage_for_empty(monkeypatch):
    step = Draining.step

    def ends_at_an_outage(self):
        taken = step(self)
        return Step(Ending(Outcome.DRAINED, "")) if taken.backing_off else taken

    monkeypatch.setattr(Draining, "step", ends_at_an_outage)


def store_no_outcome(monkeypatch):
    persist = finish.persist

    def skip_the_write(clock, seconds, errors, attempt):
        return None if finish.TableError in errors else persist(clock, seconds, errors, attempt)

    monkeypatch.setattr(finish, "persist", skip_the_write)


def never_resume(monkeypatch):
    monkeypatch.setattr(rules, "sweep_step", lambda *_, **__: rules.SweepStep.LEAVE)


@pytest.mark.parametrize(
    ("sabotage", "scene", "mode", "kind", "promise"),
    [
        (take_an_outage_for_empty, runs.timeout, Mode.FAILING, "list pods", Promise.NOT_EARLY),
        (store_no_outcome, runs.launch, Mode.KILLED_AFTER, "autoscaling complete_lifecycle_action", Promise.HISTORY),
        (never_resume, runs.timeout, Mode.KILLED_BEFORE, "patch nodes", Promise.ENDS),
    ],
)
def test_the_matrix_catches_a_broken_drainer(
    box, complete, calls_of, monkeypatch, sabotage, scene, mode, kind, promise
):
    call = next(each for each in calls_of(scene) if each.kind == kind)
    sabotage(monkeypatch)
    assert promise in dict(play(box, complete, scene, Fault(mode, call)))
