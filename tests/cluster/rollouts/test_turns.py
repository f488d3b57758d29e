"""Nodes take turns, on default settings, whoever replaces them."""

import pytest
from rolling import (
    AS_TERRAFORM_DOES,
    cordoned,
    gone,
    later,
    line,
    marked,
    one_app_on_each,
    play,
    start,
    stored,
    sweep,
    told,
    until_swept,
    watching,
)

from node_drainer.aws.document_store import DocumentStore
from node_drainer.aws.partition import TableError
from node_drainer.rollouts.calls import Calls
from node_drainer.rollouts.during_turn import DuringTurn
from node_drainer.rollouts.queue_state import DrainActivity, QueueState
from node_drainer_sandbox.aws.groups import REBALANCED
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kubelet import READY, ready_condition
from node_drainer_sandbox.cluster.machine import XLARGE, ZONES
from stand_ins import Killed
from world import states


def test_a_rolling_update_moves_each_pod_once_and_one_node_goes_first(world):
    # On a busy machine evictions come a second apart, and the moves must overlap to show the cap.
    old = one_app_on_each(world, 6, start=3)
    with watching(world) as seen:
        world.box.updates.start(world.group, "v2")
        play(world, lambda: gone(old))

    assert (seen.moving[:3], set(seen.pods.values())) == ([0, 1, 0], {2})
    assert max(seen.moving) == 2
    assert ([each.killed for each in old], told(world)) == ([[]] * 6, [])
    later(world, 301)
    [], [rollout] = stored(world)
    assert (marked(world), rollout.old_images, rollout.new_images, rollout.trouble) == (set(), ["v1"], ["v2"], "")


@pytest.mark.parametrize("by", ["a refresh", "a loop of terminations", "a maximum lifetime"])
def test_other_ways_of_replacing_nodes_get_the_same_turns(world, monkeypatch, by):
    old = one_app_on_each(world, 4, start=0.3)
    with watching(world) as seen:
        if by == "a refresh":
            start(world, monkeypatch, "v2", AS_TERRAFORM_DOES)
        for instance in old if by == "a maximum lifetime" else ():
            cause = "an instance was taken out of service in response to a maximum instance lifetime"
            world.fleet.terminate(instance, replace=True, cause=cause)
            world.fleet.launch(world.group)
        for instance in old if by == "a loop of terminations" else ():
            world.box.client("autoscaling").terminate_instance_in_auto_scaling_group(
                InstanceId=instance.id, ShouldDecrementDesiredCapacity=False
            )
        play(world, lambda: gone(old))
    assert (max(seen.moving), set(seen.pods.values())) == (1, {2})


def test_pods_are_steered_to_a_replacement_that_was_launched_before_the_hook_opened(world):
    first, other = one_app_on_each(world, 2, stop=30)
    new = world.fleet.launch(world.group, surge=True, image="v2")
    world.jump(90)
    world.replace(first)
    play(world, lambda: first.node in cordoned(world))
    assert ("node-drainer/outgoing" in world.taints(other), world.taints(new)) == (True, set())


def test_hooks_that_open_together_never_exceed_max_draining(world):
    world.configure(max_draining="3")
    old = one_app_on_each(world, 8, start=2)
    with watching(world) as seen:
        for instance in old:
            world.replace(instance)
            world.fleet.launch(world.group)
        play(world, lambda: gone(old))
    assert max(seen.moving) in (2, 3)


def test_in_a_full_cluster_no_pod_that_a_volume_ties_to_its_zone_is_stranded(world, monkeypatch):
    group = world.fleet.groups[world.group]
    monkeypatch.setattr(group, "zones", ZONES)
    monkeypatch.setattr(group, "size", XLARGE)
    old = [world.node() for _ in range(6)]
    for number, instance in enumerate(old):
        for manifest in workloads.zonal_volume(world.namespace, f"disk-{number}", instance.machine.zone):
            world.kube.create(manifest)
        disk = [{"name": "disk", "persistentVolumeClaim": {"claimName": f"disk-{number}"}}]
        world.workload(
            "StatefulSet", f"db-{number}", 1, containers=[workloads.container("1500m")], volumes=disk, stop=1
        )
        world.ready(number + 1)
    world.workload("Deployment", "small", 30, containers=[workloads.container("450m")])
    world.ready(36)

    world.box.updates.start(world.group, "v2")
    play(world, lambda: gone(old))

    world.ready(36)
    assert ({each.recovered for each in world.history()}, told(world)) == ({True}, [])


def held_behind_a_starting_pod(world):
    """The first node's pod has moved, and is not ready yet. The second node is in line."""
    first, second = one_app_on_each(world, 2)
    [replicas] = [
        each for each in world.kube.items("ReplicaSet", world.namespace) if "app-0" in each["metadata"]["name"]
    ]
    world.kube.patch("Deployment", world.namespace, "app-0", {"spec": {"paused": True}})
    never = {"template": {"metadata": {"annotations": {READY: "false"}}}}
    world.kube.patch("ReplicaSet", world.namespace, replicas["metadata"]["name"], {"spec": never})
    for instance in (first, second):
        world.replace(instance)
        new = world.fleet.launch(world.group, image="v2")
        play(world, lambda instance=instance: instance.id in (*line(world).unsettled, *line(world).waiting))
    [pod] = world.wait(lambda: [each for each in world.pods() if "ContainersNotReady" in str(each)])
    world.wait(lambda: any(each.in_line for each in world.records()))
    return first, second, pod["metadata"]["name"], new


def test_a_node_in_line_is_left_as_it_is_and_its_time_starts_with_its_turn(world, cli):
    first, second, starting, spare = held_behind_a_starting_pod(world)
    [record] = [each for each in world.records() if each.in_line]
    assert (cordoned(world), list(states({"pods": record.pods}).values())) == ({first.node}, [("waiting", "rollout")])
    for instance in (second, spare):
        world.wait(
            lambda each=instance: "scale-down-disabled" in str(world.node_of(each)["metadata"].get("annotations"))
        )
    shown = " ".join(cli("status")[1].split())
    assert (f"Nodes in line: 1. It is the turn of {first.node}" in shown, "in line 1" in shown) == (True, True)
    assert "in line" in world.handle({"command": "extend", "node": second.node, "by": "1h"})["message"]

    later(world, 200)
    turn = world.clock.now()
    world.set_status(starting, conditions=[ready_condition("True")])
    play(world, lambda: len(world.history()) == 2)

    assert [each.deadline >= turn + 3600 for each in world.history() if each.node == second.node] == [True]
    assert "scale-down-disabled" not in str(world.node_of(spare)["metadata"].get("annotations"))


def test_the_turn_passes_once_the_workloads_are_back_although_load_balancers_still_keep_the_node(world):
    world.kube.create(workloads.service(world.namespace, "app-0", type="NodePort"))
    old = one_app_on_each(world, 3)
    world.box.updates.start(world.group, "v2")
    play(world, lambda: not any(map(world.pods, old)))
    assert {each.state for each in old} == {"Terminating:Wait"}


def test_a_node_that_a_budget_blocks_gives_its_turn_up_and_needs_another_to_go_on(world):
    first, second = one_app_on_each(world, 2)
    world.stuck(first)
    world.box.updates.start(world.group, "v2")
    play(world, lambda: len(world.pods(first)) == 1 and second.id in line(world).waiting)
    world.wait_blocked("stuck")
    world.jump(31)
    play(world, lambda: gone([second]))

    world.handle({"command": "pause", "group": world.group})
    world.unstick()
    world.wait(lambda: first.id in line(world).waiting)
    world.passes()
    assert not world.terminating("stuck")
    world.handle({"command": "unpause", "group": world.group})
    play(world, lambda: gone([first]))
    assert first.killed == []


def test_a_pod_that_waits_for_a_replica_on_a_node_in_line_causes_no_deadlock(world):
    first, second = world.node(), world.node()
    world.pod("web-0", first, app="web")
    world.pod("web-1", second, app="web", annotations={READY: "false"})
    world.budget("web", minAvailable=1, unhealthyPodEvictionPolicy="AlwaysAllow")
    world.box.updates.start(world.group, "v2")
    play(world, lambda: second.id in line(world).waiting)
    world.wait_blocked("web-0")
    world.jump(31)
    play(world, lambda: gone([second]))

    world.pod("web-2", world.fleet.members(world.group, "InService")[0], app="web")
    play(world, lambda: gone([first]))
    assert first.killed == []


@pytest.mark.parametrize("write", [1, 2, 3])
def test_a_kill_while_a_turn_is_taken_loses_no_turn(world, monkeypatch, write):
    old = one_app_on_each(world, 3)
    put, writes = DocumentStore.put, []

    def die_after(documents, *arguments):
        stored = put(documents, *arguments)
        writes.append(stored)
        if len(writes) >= write:
            raise Killed
        return stored

    events = [world.replace(each) for each in old]
    for _ in old:
        world.fleet.launch(world.group)
    with watching(world) as seen:
        with monkeypatch.context() as patch:
            patch.setattr(DocumentStore, "put", die_after)
            assert isinstance(world.start(events[0]).exception(60), Killed)
        play(world, lambda: len(world.records()) + len(world.history()) == 3)
        world.jump(60)
        sweep(world)
        play(world, lambda: gone(old))
    assert (max(seen.moving), [each.killed for each in old]) == (1, [[]] * 3)


@pytest.mark.parametrize("case", ["empty", "under a Spot notice", "rebalanced", "dead", "drained by hand"])
def test_some_nodes_are_never_in_line(world, case):
    instance = world.node()
    if case != "empty":
        world.pod("app", instance)
    world.handle({"command": "pause", "group": world.group})
    if case == "dead":
        world.box.kubelets.go_silent(instance.node, since=world.clock.now() - 200)
    if case == "drained by hand":
        event = {"command": "drain", "node": instance.node}
    else:
        world.fleet.terminate(instance, replace=True, cause=REBALANCED if case == "rebalanced" else "")
        event = world.event(instance)
    if case == "under a Spot notice":
        assert states(world.handle(event)) == {"app": ("waiting", "rollout")}
        event = world.notice(instance)

    result = world.handle(event)

    assert result["outcome"] == ("node-unreachable" if case == "dead" else "drained")


def test_with_guard_rollouts_off_nodes_drain_together(world):
    world.configure(guard_rollouts=False)
    old = one_app_on_each(world, 3, stop=30)
    world.box.updates.start(world.group, "v2")
    play(world, lambda: len(cordoned(world)) == len(old))
    assert stored(world) == ([], [])


def test_a_setting_of_the_users_for_cluster_autoscaler_is_left_as_it_was(world):
    [instance] = one_app_on_each(world, 1)
    theirs = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    world.handle({"command": "pause", "group": world.group})
    event = world.replace(instance)
    new = world.fleet.launch(world.group)
    world.kube.patch("Node", None, new.node, {"metadata": {"annotations": theirs}})
    world.handle(event)
    assert "reserved" in str(world.node_of(new)["spec"])
    world.handle({"command": "unpause", "group": world.group})
    world.wait(lambda: gone([instance]))
    assert world.node_of(new)["metadata"]["annotations"] == theirs


def test_one_failed_write_does_not_get_the_first_node_past_the_line(world):
    [instance] = one_app_on_each(world, 1)
    refused = world.fail("dynamodb:PutItem", times=1, code="Unavailable")
    world.start(world.replace(instance))
    world.wait(lambda: line(world).waiting or world.evictions())
    assert (len(refused), world.evictions()) == (1, [])


def test_a_node_whose_group_is_paused_stays_while_the_line_can_be_read_but_not_written(world, monkeypatch):
    [instance] = one_app_on_each(world, 1)
    world.handle({"command": "pause", "group": world.group})

    def refuse(*_):
        raise TableError("injected")

    monkeypatch.setattr(DocumentStore, "put", refuse)
    assert (world.handle(world.replace(instance), 60)["outcome"], world.evictions()) == ("in-progress", [])


def test_a_node_whose_event_was_lost_gets_its_whole_time_however_soon_a_sweep_finds_it(world):
    world.stuck(instance := world.node())
    world.replace(instance)
    world.fleet.launch(world.group)
    world.jump(10)
    found_at = world.clock.now()
    world.resume()
    world.wait_marked(instance)
    assert world.records()[0].due >= found_at + 3600


def test_a_node_that_has_given_its_turn_up_waits_although_the_code_that_asks_for_another_crashes(world, monkeypatch):
    world.stuck(instance := world.node())
    event = world.replace(instance)
    world.fleet.launch(world.group)
    world.start(event)
    world.wait_blocked("stuck")
    until_swept(world, lambda: world.records()[0].notes(QueueState).state is DrainActivity.BLOCKED, every=31)
    world.handle({"command": "pause", "group": world.group})
    crashes = []

    def crash(*_):
        crashes.append(world.clock.now())
        raise ZeroDivisionError

    monkeypatch.setattr(DuringTurn, "advise", crash)
    later(world, 60)
    world.wait(lambda: crashes)
    world.unstick()
    for _ in range(3):
        later(world, 900)
        world.passes()

    assert (world.terminating("stuck"), instance.state) == (False, "Terminating:Wait")


def test_the_workloads_of_90_namespaces_are_read_with_one_list(world):
    world.node()
    followed = []
    for number in range(90):
        each = {"namespace": f"team-{number}", "kind": "ReplicaSet", "name": "web-1", "uid": str(number), "ready": 0}
        each |= {"known_as": "Deployment/web", "label": "pod-template-hash", "values": [str(number)], "youngest": 0}
        followed.append(each)
    world.forget()

    assert len(Calls(world.runtime).evidence(followed, set())) == 90
    assert len(world.requests()) == len(world.requests("list", "pods")) <= 2
