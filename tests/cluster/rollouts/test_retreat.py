"""The pods that fail on a new image move back to the old nodes, once. All on default settings, with nobody there."""

from contextlib import suppress

import pytest
from rolling import (
    FRAGILE,
    SUSPECT,
    closed,
    cordoned,
    diagnosed,
    facts,
    gone,
    later,
    leave_no_way_back,
    line,
    marked,
    one_app_on_each,
    play,
    pods_of,
    stored,
    told,
    until_swept,
    watching,
)

from node_drainer.aws.document_store import DocumentStore
from node_drainer.kube import nodes
from node_drainer.rollouts import during_turn
from node_drainer.rollouts.reconcile import reconciler_of
from node_drainer_cli.reports import report
from node_drainer_sandbox.cluster import pod_status, workloads
from node_drainer_sandbox.cluster.kube import is_ready
from node_drainer_sandbox.cluster.kubelet import START_SECONDS
from node_drainer_sandbox.cluster.machine import XLARGE, ZONES
from stand_ins import Killed

HOUR = 3600


def new_nodes(world):
    return {each.node for each in world.fleet.members(world.group, "InService") if each.machine.image == "bad"}


def retreated(world, nodes=2):
    old = one_app_on_each(world, nodes, **FRAGILE)
    world.box.updates.start(world.group, "bad")
    assert "may be at fault" in diagnosed(world)["message"]
    until_swept(world, lambda: len(closed(world)) == nodes)
    return old


def test_a_database_with_a_volume_is_ready_again_on_its_old_node_and_stays_there(world, monkeypatch, cli):
    monkeypatch.setattr(world.fleet.groups[world.group], "zones", ZONES[:2])
    home, other = world.node(), world.node()
    for manifest in workloads.zonal_volume(world.namespace, "disk", home.machine.zone):
        world.kube.create(manifest)
    disk = [{"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}]
    world.workload("StatefulSet", "db", 1, volumes=disk, **FRAGILE)
    world.workload("Deployment", "sturdy", 1, nodeSelector={"topology.kubernetes.io/zone": home.machine.zone})
    world.pod("bystander", other)
    world.ready(3)

    with watching(world) as seen:
        world.box.updates.start(world.group, "bad")
        event = diagnosed(world)
        later(world, 5 * HOUR)

    db = world.get("db-0")
    assert (is_ready(db), db["spec"]["nodeName"], home.state) == (True, home.node, "Terminating:Wait")
    assert (dict(seen.pods), cordoned(world), closed(world)) == (
        {"db": 3, "sturdy": 2, "bystander": 1},
        set(),
        new_nodes(world),
    )
    [rollout], _ = stored(world)
    for text in (event["message"], " ".join(cli("status")[1].split()), report(rollout, [])["diagnosis"]):
        for fact in ("The image may be at fault", "image bad (template version", "image v1 (template version"):
            assert fact in text
    assert ("They keep their pods until" in event["message"], told(world, "Rollout Resumed")) == (True, [])


def test_pods_that_are_added_during_the_pause_start_on_old_nodes_unless_those_are_full(world, monkeypatch):
    monkeypatch.setattr(world.fleet.groups[world.group], "size", XLARGE)
    old = retreated(world)
    world.workload("Deployment", "added", 2, containers=[workloads.container("3")])
    world.ready(4)
    assert {each["spec"]["nodeName"] for each in pods_of(world, "added")} == {each.node for each in old}

    world.kube.patch("Deployment", world.namespace, "added", {"spec": {"replicas": 3}})
    world.wait(lambda: "Unschedulable" in str(pods_of(world, "added")))
    later(world, 60)

    world.ready(5)
    assert (closed(world), bool(line(world).paused)) == (set(), True)


def test_an_emptied_node_is_opened_again_even_if_its_pod_is_back_elsewhere_before_it_hears_of_that(world, monkeypatch):
    monkeypatch.setattr(during_turn, "POLL_SECONDS", HOUR)
    monkeypatch.setattr(during_turn.DuringTurn, "_judged", lambda _: (False, None))

    old = retreated(world)
    until_swept(world, lambda: not cordoned(world))

    assert [each.state for each in old] == ["Terminating:Wait"] * 2
    assert set(line(world).waiting) == {each.id for each in old}


def test_a_pod_that_its_unmet_budget_holds_is_not_forced_and_the_message_names_it(world):
    first = world.node()
    world.workload("Deployment", "web", 1, **FRAGILE)
    world.ready(1)
    world.handle({"command": "pause", "group": world.group})
    world.box.updates.start(world.group, "bad")
    play(world, lambda: line(world).waiting and new_nodes(world))

    def add_a_budget(method, target):
        if (
            target.endswith("/eviction")
            and world.evictions()
            and not world.kube.items("PodDisruptionBudget", world.namespace)
        ):
            world.budget("web", minAvailable=1)

    world.before_request(add_a_budget)
    world.handle({"command": "unpause", "group": world.group})
    until_swept(world, lambda: "could not be moved back" in line(world).paused)

    [pod] = world.pods()
    command = f"kubectl delete pod --namespace {world.namespace} {pod['metadata']['name']}"
    assert (command in line(world).paused, world.requests("delete"), pod["spec"]["nodeName"] in new_nodes(world)) == (
        True,
        [],
        True,
    )
    assert command in told(world)[-1]["message"]
    world.kube.delete("Pod", world.namespace, pod["metadata"]["name"])
    assert ("may be at fault" in diagnosed(world)["message"], len(world.pods(first))) == (True, 1)


def test_a_pod_that_crashes_on_the_old_node_too_is_not_moved_again_and_the_image_is_cleared(world):
    [old] = one_app_on_each(world, 1, **FRAGILE)
    world.box.updates.start(world.group, "bad")
    with watching(world) as seen, pytest.MonkeyPatch.context() as patch:
        patch.setattr(pod_status, "running", lambda pod, at, *_: pod_status.crashed(pod, at, 3))
        event = diagnosed(world)
        later(world, 600)

    assert (event["image_at_fault"], "The image is not the cause" in event["message"]) == (False, True)
    assert ("cancel-update-stack" in event["message"], "It fails on" in event["message"]) == (False, False)
    assert (seen.pods["app-0"], SUSPECT in str(world.kube.items("Node")), len(world.pods(old))) == (3, False, 1)


def test_with_the_same_image_and_template_version_no_node_is_suspect(world, monkeypatch):
    first, _ = one_app_on_each(world, 2)
    monkeypatch.setattr(pod_status, "running", lambda pod, at, *_: pod_status.crashed(pod, at, 3))
    world.replace(first)
    world.fleet.launch(world.group)
    play(world, lambda: line(world).paused)
    later(world, 301)
    # The pod is made again once, in case that cures it.
    assert (SUSPECT in str(world.kube.items("Node")), len(world.evictions()), gone([first])) == (False, 2, False)


def test_a_pod_that_no_old_node_can_take_stays_where_it_is(world):
    [old] = one_app_on_each(world, 1, **FRAGILE)
    leave_no_way_back(world, [old])
    world.box.updates.start(world.group, "bad")
    play(world, lambda: line(world).paused)
    later(world, 60)
    assert (closed(world), len(world.evictions())) == (set(), 1)


@pytest.mark.parametrize("because", ["unpause", "nobody came"])
def test_the_taints_come_off_before_the_line_goes_on(world, because):
    old = retreated(world)
    open_at_eviction = []
    world.before_request(lambda _, target: target.endswith("/eviction") and open_at_eviction.append(not closed(world)))

    if because == "unpause":
        world.handle({"command": "unpause", "group": world.group})
    else:
        later(world, 46 * HOUR)
    world.wait(lambda: open_at_eviction)

    assert (all(open_at_eviction), [each.killed for each in old]) == (True, [[], []])


def test_a_workload_that_was_excused_does_not_retreat_again(world):
    [old] = retreated(world, nodes=1)
    with watching(world) as seen:
        world.handle({"command": "unpause", "group": world.group})
        play(world, lambda: gone([old]) or later(world, 400))
    later(world, 301)
    assert (seen.pods["app-0"], marked(world)) == (2, set())


@pytest.mark.parametrize("step", ["a write of the line", "a patch of a node", "the eviction"])
def test_a_kill_at_any_step_neither_loses_the_retreat_nor_leaves_a_taint(world, monkeypatch, step):
    [old] = one_app_on_each(world, 1, **FRAGILE)
    put, send, seen_before = DocumentStore.put, world.runtime.cluster.request, set()

    def die_once(what):
        if what not in seen_before:
            seen_before.add(what)
            raise Killed

    def store(documents, key, document, *rest):
        stored = put(documents, key, document, *rest)
        if step == "a write of the line" and (trials := getattr(document, "trials", None)):
            die_once(str([each.stage for each in trials]))
        return stored

    def request(method, target, *rest, **query):
        answer = send(method, target, *rest, **query)
        is_meant = (
            target.endswith("/eviction")
            if step == "the eviction"
            else step == "a patch of a node" and method == "PATCH"
        )
        if is_meant and facts(world).trials:
            die_once(target)
        return answer

    def sweep_on():
        world.jump(46)
        with suppress(Killed):
            for event in world.sweep()[1]:
                world.start(event)

    monkeypatch.setattr(DocumentStore, "put", store)
    world.runtime.cluster.request = request
    with watching(world) as seen:
        world.box.updates.start(world.group, "bad")
        play(world, lambda: "CrashLoopBackOff" in str(world.pods()))
        play(world, lambda: "ready again" in str(told(world)) or sweep_on())
    assert (bool(seen_before), seen.pods["app-0"], len(world.pods(old))) == (True, 3, 1)

    step = ""
    world.box.updates.start(world.group, "v1")
    play(world, lambda: (gone([old]) and not marked(world)) or sweep_on())
    world.ready(1)


@pytest.mark.parametrize("seconds", [3, 600], ids=["ready after its last crash", "still starting"])
def test_it_waits_a_while_for_a_moved_workload_that_the_crashing_one_may_need(world, monkeypatch, seconds):
    instance = world.node()
    world.workload("Deployment", "app", 1, **FRAGILE)
    world.workload("StatefulSet", "db", 1)
    world.ready(2)
    admit = world.box.kubelets._admit

    def slowly(host, pod):
        if pod["metadata"]["name"] == "db-0":
            pod["metadata"]["annotations"] = {START_SECONDS: str(seconds)}
        admit(host, pod)

    monkeypatch.setattr(world.box.kubelets, "_admit", slowly)
    world.box.updates.start(world.group, "bad")
    play(world, lambda: line(world).paused and (seconds == 600 or is_ready(world.get("db-0"))))
    for _ in range(3):
        later(world, 30)
    assert (facts(world).trials, instance.state) == ([], "Terminating:Wait")

    later(world, 150)
    assert "may be at fault" in diagnosed(world)["message"]


def test_a_pass_that_cannot_see_the_images_changes_nothing(world):
    retreated(world)
    world.fail("ec2:DescribeInstances")
    world.jump(61)
    world.sweep()
    assert (len(facts(world).trials), len(closed(world)), bool(line(world).paused)) == (1, 2, True)


def test_a_node_that_keeps_a_last_replica_and_has_asked_for_another_turn_is_opened_too(world, monkeypatch):
    monkeypatch.setattr(pod_status, "back_off", lambda restarts: 300)
    instance = world.node()
    world.workload("Deployment", "web", 2, **FRAGILE)
    world.ready(2)
    world.box.updates.start(world.group, "bad")
    play(world, lambda: "CrashLoopBackOff" in str(world.pods()))
    for _ in range(3):
        later(world, 400)

    until_swept(world, lambda: sum(map(is_ready, world.pods(instance))) == 2)


def test_a_pass_while_the_old_node_is_being_opened_does_not_say_that_there_is_no_place(world, monkeypatch):
    one_app_on_each(world, 1, **FRAGILE)
    seen, unmark = [], nodes.unmark

    def reconcile_first(*arguments):
        reconciler_of(world.runtime).reconcile(world.clock.now(), patience=60)
        seen.append(line(world).trouble)
        return unmark(*arguments)

    monkeypatch.setattr(nodes, "unmark", reconcile_first)
    world.box.updates.start(world.group, "bad")
    until_swept(world, lambda: seen)
    assert "Its failing pods are moved back" in seen[0]
