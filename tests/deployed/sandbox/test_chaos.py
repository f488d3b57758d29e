"""A short chaos run, and proof that its observer catches a drainer that is broken on purpose."""

import signal
import time
from itertools import islice
from unittest import mock

import pytest

from node_drainer.action.draining import Draining
from node_drainer.aws.groups import Hook
from node_drainer.drain import decide, passes
from node_drainer.kube import nodes, pods
from node_drainer.launch import fitness
from node_drainer.model.pod import Pod
from node_drainer.rollouts import during_turn, gate
from node_drainer_dev import chaos
from node_drainer_sandbox.scenarios import spot
from node_drainer_sandbox.scenarios.observer import STARTUP, Extras, Observer


def test_a_seed_repeats_its_schedule():
    first, again, other = (list(islice(chaos.schedule(seed), 100)) for seed in (1, 1, 2))
    assert first == again != other
    assert {fault.kind for fault in first} == {*chaos.WEIGHTS, "restart"}


def test_a_short_run_finds_no_violation(full, monkeypatch):
    box, said = full.box, []
    monkeypatch.setattr(box.clock, "epoch", time.time())
    monkeypatch.setattr(box.clock, "speed", chaos.SPEED)
    monkeypatch.setattr(box.bus, "rules", {name: rule for name, rule in box.bus.rules.items() if "complete" in name})
    for rule in box.bus.rules.values():
        rule.due = 0
    full.redeploy(monkeypatch, **chaos.SETTINGS)
    box.bus.delivering = True

    # This seed restarts the API server early, before so short a rollout can be over. It also pauses, and kills a pass.
    # It has no Spot notice: whether a drain beats those two minutes, 12 s here, depends on the machine.
    violations = chaos.run(box, full.deployed, 399, nodes=3, say=said.append, stuck=False)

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
        full.jump(7201)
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


def test_the_observer_does_not_blame_us_for_a_budget_that_is_stale_while_its_controller_is_away(world):
    doomed, drained = world.node(), world.node()
    for name, instance in {"dies": doomed, "evicted": drained}.items():
        world.pod(name, instance, app="web")
    world.budget("web", minAvailable=1)
    world.ready(2)
    observer, away = Observer(world.box, {"web": 1}, drain_timeout=3600), [world.clock.now()]
    controllers = world.box.control_plane._running[1]
    controllers.send_signal(signal.SIGSTOP)
    try:
        world.fleet.power_off(doomed)
        world.wait(lambda: observer.ready["web"] == 1)
        world.drain(drained)
    finally:
        controllers.send_signal(signal.SIGCONT)

    wait_for(world, observer, "budget broken")
    observer.close()
    assert (world.evictions(), observer.violations(downtime=away)) == ([("evicted", 201)], [])


def test_the_observer_catches_nodes_that_leave_the_line_during_a_pause(world, monkeypatch):
    old = [world.node() for _ in range(3)]
    for number, instance in enumerate(old):
        world.stuck(instance, f"stuck-{number}")
        world.pod(f"app-{number}", instance)
    observer = Observer(world.box, {}, 3600, Extras(max_draining=1))
    world.handle({"command": "pause", "group": world.group})
    observer.pauses = [(world.clock.now(), float("inf"))]
    events = [world.replace(each) for each in old]
    for event in events:
        world.handle(event)
    world.jump(60)
    monkeypatch.setattr(gate.TurnGate, "__call__", lambda *_: None)
    monkeypatch.setattr(during_turn.DuringTurn, "advise", lambda *_: {})

    for event in events:
        world.start(event)

    wait_for(world, observer, "cordoned during a pause")
    wait_for(world, observer, "3 nodes were cordoned at once")
    observer.close()


def wait_for(world, observer, violation):
    world.wait(lambda: any(violation in each for each in observer.violations()), violation)


def test_the_observer_catches_a_drain_without_its_safeguards(world):
    instance = world.node()
    world.workload("Deployment", "solo", 1)
    world.ready(1)
    observer = Observer(world.box, {}, 3600, Extras(kept={"solo"}, local={"solo"}, hold=600))

    world.drain(instance)

    wait_for(world, observer, "not kept available: solo")
    wait_for(world, observer, "went before the hold of")
    wait_for(world, observer, "went before its hold")
    observer.close()


def test_the_observer_catches_a_node_that_is_admitted_before_it_is_ready(full, monkeypatch):
    monkeypatch.setattr(full.fleet.groups[full.group], "taints", (STARTUP,))
    monkeypatch.setattr(full.fleet.groups[full.group], "ready_after", None)
    monkeypatch.setattr(fitness, "lacking", lambda *_: [])
    observer = Observer(full.box, {}, 3600)

    full.handle(full.event(full.fleet.launch(full.group)))

    wait_for(full, observer, "admitted unfit")
    observer.close()


def test_the_observer_catches_a_spot_notice_that_is_ignored(world, monkeypatch):
    world.redeploy(monkeypatch, auto_scaling_groups=["batch"])
    instance = world.node()
    observer = Observer(world.box, {}, 3600)

    world.deployed.invoke(spot.give_notice(world.box, instance))

    observer.close()
    assert observer.violations() == [f"notice ignored: {instance.node} was never cordoned"]


def test_a_dry_run_touches_nothing(world):
    pod = Pod.parse(world.pod("app", world.node()))
    observer = Observer(world.box, {}, 3600)

    pods.evict(world.runtime.cluster, pod, dry_run=True)

    world.wait(world.evictions)
    observer.close()
    assert observer.violations() == []
