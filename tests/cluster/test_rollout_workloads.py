"""A guarded rollout goes on watching the workloads that it has moved, after their drains have ended."""

import time

import pytest
from rolling import WARM_UP, cancelled, next_to_go, old_nodes, start, started_event, stored, told

from node_drainer.rollouts.rollout import Rollouts
from node_drainer_cli.rollouts import report
from node_drainer_sandbox.cluster import pod_status
from node_drainer_sandbox.cluster.kubelet import timestamp
from node_drainer_sandbox.cluster.pod_status import running


@pytest.fixture
def world(world, monkeypatch):
    monkeypatch.setattr(world.box.bus, "events", [])
    world.configure(recovery_timeout="5m")
    return world


def first_drain(world, monkeypatch, more_nodes=2, replicas=1, before=lambda: None, **options):
    """Roll the node that runs the workload web. Returns the refresh and the drain."""
    [first] = old_nodes(world, 1)
    world.workload("Deployment", "web", replicas, **options)
    world.ready(replicas)
    before()
    old_nodes(world, more_nodes)
    refresh = start(world, monkeypatch, "v2")
    world.handle(started_event(world))
    assert next_to_go(world, refresh) is first
    # Kubernetes stamps pods in real time, which the warm-up has left behind. No further batch is to start.
    world.action(first).started -= WARM_UP
    world.box.clock.offset = 0
    refresh.preferences["InstanceWarmup"] = 10**6
    return refresh, world.start(world.event(first))


def crash(world, pod, restarts, ago=0):
    status = pod_status.crashed(pod, timestamp(time.time() - ago), restarts)
    world.set_status(pod["metadata"]["name"], **status)


def run(world, pod, ready=True, restarts=0, ago=0):
    world.set_status(pod["metadata"]["name"], **running(pod, timestamp(time.time() - ago), ready, restarts))


def sweep_after(world, seconds):
    world.jump(seconds)
    assert world.sweep()[0]["problems"] == []


def the_report(world):
    [], [rollout] = stored(world)
    return report(rollout, Rollouts(world.runtime.table).records_of(rollout))


def test_a_workload_that_came_back_and_then_keeps_crashing_stops_the_refresh(world, monkeypatch):
    refresh, drain = first_drain(world, monkeypatch)
    assert drain.result(20)["recovered"] is True
    [pod] = world.pods()
    crash(world, pod, restarts=3, ago=-300)  # It was ready a moment ago, as it is after each restart.
    sweep_after(world, 60)
    assert refresh.status == "InProgress"

    sweep_after(world, 242)

    cancelled(world, refresh)
    assert f"Deployment {world.namespace}/web did not come back" in told(world)[0]["message"]


def test_a_pod_that_restarted_at_first_and_is_later_unready_for_a_moment_stops_nothing(world, monkeypatch):
    refresh, drain = first_drain(world, monkeypatch)
    drain.result(20)
    run(world, world.pods()[0], ready=False, restarts=3, ago=-300)
    sweep_after(world, 302)
    assert (refresh.status, told(world)) == ("InProgress", [])


def test_a_replica_that_was_unready_before_its_drain_stops_nothing(world, monkeypatch):
    refresh, drain = first_drain(world, monkeypatch, replicas=2, before=lambda: crash(world, world.pods()[0], 9))
    assert drain.result(20)["recovered"] is True
    world.ready(2)
    broken, moving = world.pods()
    crash(world, broken, restarts=9)
    run(world, moving, ready=False, ago=-300)  # As when a later drain has just replaced it.
    sweep_after(world, 302)
    assert (refresh.status, told(world)) == ("InProgress", [])


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_rollout_whose_last_drain_had_no_time_to_see_its_workload_back_waits_for_it(world, monkeypatch, comes_back):
    world.configure(drain_timeout="1m")

    def fail_probes():
        monkeypatch.setattr(pod_status, "running", lambda pod, now, _: running(pod, now, ready=False))

    refresh, drain = first_drain(world, monkeypatch, more_nodes=0, before=fail_probes)
    pod = world.wait(lambda: next((each for each in world.pods() if "ContainersNotReady" in str(each)), None))
    world.passes()
    world.jump(60)
    assert drain.result(20)["recovered"] is None
    world.wait(lambda: refresh.status == "Successful")
    sweep_after(world, 0)
    assert stored(world)[1] == []

    if comes_back:
        run(world, pod)
    sweep_after(world, 242)

    assert (the_report(world)["ok"], len(told(world))) == (comes_back, not comes_back)


@pytest.mark.parametrize("goes_on_crashing", [False, True])
def test_a_rollout_does_not_end_between_two_crashes_of_its_last_pod(world, monkeypatch, goes_on_crashing):
    refresh, drain = first_drain(world, monkeypatch, more_nodes=0)
    drain.result(20)
    world.wait(lambda: refresh.status == "Successful")
    run(world, pod := world.pods()[0], restarts=1)
    sweep_after(world, 0)
    [rollout], [] = stored(world)
    assert f"Deployment {world.namespace}/web" in report(rollout, [])["message"]

    if goes_on_crashing:
        crash(world, pod, restarts=5, ago=-300)
    sweep_after(world, 302)

    assert the_report(world)["ok"] is not goes_on_crashing


def test_an_instance_that_ec2_took_before_its_hook_opened_is_no_failure_of_the_rollout(world, monkeypatch):
    refresh, drain = first_drain(world, monkeypatch, more_nodes=1)
    drain.result(20)
    [taken] = refresh.old
    event = world.terminate(taken)
    taken.power = "terminated"
    assert world.handle(event)["outcome"] == "instance-gone"
    [rollout], _ = stored(world)
    assert [each.outcome for each in Rollouts(world.runtime.table).records_of(rollout)] == ["drained"]
