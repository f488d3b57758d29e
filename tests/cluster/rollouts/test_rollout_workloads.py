"""A group goes on watching the workloads that it has moved, after their drains have ended."""

import time

import pytest
from rolling import crash_every_new_pod, later, line, one_app_on_each, stored, sweep, told

from node_drainer.rollouts.reconcile import Reconciler
from node_drainer.rollouts.store import Store
from node_drainer_cli.reports import report
from node_drainer_sandbox.cluster import pod_status
from node_drainer_sandbox.cluster.kubelet import timestamp
from world import states


def roll(world, *instances):
    for instance in instances:
        event = world.replace(instance)
        world.fleet.launch(world.group, image="v2")
        assert world.handle(event)["recovered"] is True


def pod_of(world, app):
    return next(each for each in world.pods() if each["metadata"]["labels"]["app"] == app)


def crash(world, pod, restarts=3):
    world.set_status(pod["metadata"]["name"], **pod_status.crashed(pod, timestamp(time.time()), restarts))


def run(world, pod, ready=True, restarts=0):
    world.set_status(pod["metadata"]["name"], **pod_status.running(pod, timestamp(world.clock.now()), ready, restarts))


def the_report(world):
    rollout = next(each for documents in stored(world) for each in documents)
    return report(rollout, Store(world.runtime.table).records_of(rollout))


@pytest.mark.parametrize("case", ["at once", "made again", "after another has restarted once"])
def test_a_workload_that_came_back_and_then_keeps_crashing_holds_the_next_node(world, monkeypatch, case):
    *moved, last = one_app_on_each(world, 3)
    roll(world, *moved)
    if case == "made again":
        world.kube.delete("Pod", world.namespace, pod_of(world, "app-0")["metadata"]["name"], gracePeriodSeconds=0)
        world.ready(3)
    if case == "after another has restarted once":
        run(world, pod_of(world, "app-1"), restarts=1)
        sweep(world)
    crash_every_new_pod(monkeypatch)
    crash(world, pod_of(world, "app-0"))
    event = world.replace(last)
    world.fleet.launch(world.group, image="v2")

    assert list(states(world.handle(event)).values()) == [("waiting", "rollout")]
    assert f"Deployment {world.namespace}/app-0 did not come back" in told(world)[0]["message"]


@pytest.mark.parametrize("crashes", [False, True])
def test_a_crash_two_minutes_after_the_last_node_has_gone_is_on_record(world, monkeypatch, crashes):
    roll(world, *one_app_on_each(world, 1))
    later(world, 120)
    assert the_report(world)["ok"] is False
    if crashes:
        crash_every_new_pod(monkeypatch)
        crash(world, pod_of(world, "app-0"))
    later(world, 181)
    later(world, 49 * 3600 if crashes else 0)
    final = the_report(world)
    assert (bool(final["finished"]), final["ok"], len(final["workloads"]), len(told(world))) == (
        True,
        not crashes,
        crashes,
        crashes,
    )


def test_a_pod_that_restarted_at_first_and_is_later_unready_for_a_moment_stops_nothing(world):
    roll(world, *one_app_on_each(world, 1))
    later(world, 250)
    run(world, pod_of(world, "app-0"), ready=False, restarts=3)
    later(world, 1)
    later(world, 200)
    assert told(world) == []


def test_a_replica_that_was_unready_before_its_drain_stops_nothing(world):
    instance = world.node()
    world.workload("Deployment", "web", 2)
    world.ready(2)
    crash(world, world.pods()[0], restarts=9)
    roll(world, instance)
    world.ready(2)
    broken, moving = world.pods()
    crash(world, broken, restarts=9)
    run(world, moving, ready=False)  # As when a later drain has just replaced it.
    later(world, 1)
    later(world, 200)
    assert told(world) == []


def test_what_a_drain_moved_is_watched_although_no_pass_saw_its_record(world, monkeypatch):
    [instance] = one_app_on_each(world, 1)
    with monkeypatch.context() as patch:
        patch.setattr(Reconciler, "hear", lambda *_: None)
        world.configure()
        roll(world, instance)
    crash(world, pod_of(world, "app-0"))
    sweep(world)
    assert "app-0" in line(world).paused


def test_an_instance_that_ec2_took_before_its_hook_opened_is_no_failure_of_the_rollout(world):
    first, taken = one_app_on_each(world, 2)
    roll(world, first)
    event = world.terminate(taken)
    taken.power = "terminated"
    assert world.handle(event)["outcome"] == "instance-gone"
    assert [each["outcome"] for each in the_report(world)["results"]] == ["drained"]
