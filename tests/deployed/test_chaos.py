"""A short chaos run, and proof that its observer catches a drainer that is broken on purpose."""

import time
from itertools import islice
from unittest import mock

import pytest

from node_drainer.action.draining import Draining
from node_drainer.aws.groups import Hook
from node_drainer.drain import decide, passes
from node_drainer.kube import nodes, pods
from node_drainer_sandbox.scenarios import chaos
from node_drainer_sandbox.scenarios.observer import Observer


def test_a_seed_repeats_its_schedule():
    first, again, other = (list(islice(chaos.schedule(seed), 100)) for seed in (1, 1, 2))
    assert first == again != other
    assert {fault.kind for fault in first} == {*chaos.WEIGHTS, "restart"}


def test_a_short_run_finds_no_violation(world, monkeypatch):
    box, function, said = world.box, world.deployed.function, []
    monkeypatch.setattr(box.clock, "epoch", time.time())
    monkeypatch.setattr(box.clock, "speed", chaos.SPEED)
    monkeypatch.setattr(box.bus, "rules", {name: rule for name, rule in box.bus.rules.items() if "sandbox" in name})
    for rule in box.bus.rules.values():
        rule.due = 0
    box.functions.cool(function)
    box.bus.delivering = True

    # This seed restarts the API server early, before so short a rollout can be over.
    violations = chaos.run(box, world.deployed, 70, nodes=9, say=said.append, stuck=False)

    assert violations == [], "\n".join(said)
    assert "API server restarts" in said[-1]


def ignore_budgets(world, monkeypatch):
    monkeypatch.setattr(decide, "_budget_obstacle", lambda *_: None)
    monkeypatch.setattr(pods, "evict", lambda cluster, pod, **_: pods.delete(cluster, pod, 30))


def do_not_wait(world, monkeypatch):
    monkeypatch.setattr(passes, "is_empty", lambda *_, **__: True)


def never_complete(world, monkeypatch):
    monkeypatch.setattr(Hook, "complete", lambda *_: True)


def mark_every_node(world, monkeypatch):
    begin = Draining._begin

    def mark_all(self, node, marked):
        for each in nodes.scan(world.runtime.cluster):
            nodes.update(world.runtime.cluster, each, self._marking)
        return begin(self, node, marked)

    monkeypatch.setattr(Draining, "_begin", mark_all)


@pytest.mark.parametrize(
    ("sabotage", "violation"),
    [
        (ignore_budgets, "budget broken"),
        (do_not_wait, "let go early"),
        (never_complete, "not completed"),
        (mark_every_node, "touched another node"),
    ],
)
def test_the_observer_catches_a_broken_drainer(full, monkeypatch, sabotage, violation):
    instance = full.node()
    full.workload("Deployment", "web", 3, start=0.3, stop=0.3)
    full.budget("web", maxUnavailable=1)
    full.ready(3)
    full.node()
    observer = Observer(full.box, {"web": 2}, drain_timeout=3600)
    sabotage(full, monkeypatch)

    full.start(full.terminate(instance))
    if sabotage is never_complete:
        full.wait(full.history)
        full.jump(3901)
        full.wait(lambda: instance.state == "Terminated")

    full.wait(lambda: any(each.startswith(violation) for each in observer.violations()), violation)
    observer.close()


def test_the_observer_catches_a_node_that_is_marked_before_its_own_turn(world):
    instance, observer = world.node(), Observer(world.box, {}, drain_timeout=3600)
    world.handle({"command": "drain", "node": instance.node})
    world.drain(instance)
    observer.close()
    assert observer.violations() == [f"touched another node: {instance.node}"]


def test_the_observer_catches_an_instance_that_a_sweep_left_waiting_past_its_deadline(world):
    # The deployed function waits an hour, so to an observer that expects a minute it ignores deadlines.
    world.stuck(instance := world.node())
    observer = Observer(world.box, {}, drain_timeout=60)
    world.handle(world.terminate(instance), seconds=60)
    world.jump(62)
    with mock.patch.object(world.box.functions, "invoke_later"):
        world.deployed.invoke({"command": "sweep"})
    swept = world.box.functions.finished[-1]
    world.jump(60)
    world.handle({"command": "complete", "node": instance.node})
    observer.close()

    assert [each.partition(":")[0] for each in observer.violations()] == ["held too long"]
    assert observer.violations(refusals=[swept.ended]) == []
