"""The seam for safeguards, tried with ones that the function does not have."""

import re

import pytest

from node_drainer.drain.safeguard import Safeguard
from node_drainer.model.verdict import Confirm, Reason, Why
from node_drainer.model.view import Advice
from node_drainer_sandbox.cluster.kubelet import ready_condition
from world import ROOT, states


def test_the_safeguard_in_contributing_works_in_a_plan_and_in_a_drain(world):
    example = {}
    exec(re.search(r"(?s)```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text())[1], example)
    world.runtime.safeguards = [example["HandOver"]]
    world.pod("app", instance := world.node(), metadata={"labels": {"hands-over": ""}})
    assert states(world.handle({"command": "plan", "node": instance.node})) == {"app": ("waiting", "let-finish")}
    drain = world.start(world.terminate(instance))
    world.passes()
    assert world.evictions() == []

    world.set_status("app", conditions=[ready_condition("False")])

    assert states(drain.result(60)) == {"app": ("evicted", "no-owner")}


@pytest.mark.parametrize("step", ["advise", "confirm", "act", "wait"])
def test_a_bug_in_any_step_of_a_safeguard_stops_no_drain(world, step):
    def crash(*_):
        raise KeyError("oops")

    def ask_to_confirm(_, view):
        return {pod.uid: Advice(confirm=Confirm(crash, Why(Reason.LAST_REPLICA, "x"))) for pod in view.pods}

    methods = {"advise": ask_to_confirm} if step == "confirm" else {step: crash}
    world.runtime.safeguards = [type("Buggy", (Safeguard,), {"name": "the buggy one"} | methods)]
    world.pod("app", instance := world.node())

    result = world.drain(instance)

    assert (result["outcome"], instance.killed) == ("drained", [])
    assert "without the buggy one: 'oops'" in result["message"]
