"""A group's line outlives its rollout. What one rollout has left there must not mislead the next."""

from rolling import (
    AS_TERRAFORM_DOES,
    FRAGILE,
    cordoned,
    crash_every_new_pod,
    diagnosed,
    facts,
    gone,
    later,
    line,
    one_app_on_each,
    play,
    pods_of,
    start,
    stored,
    until_swept,
)

from node_drainer.rollouts.decide.suspicion import accusations
from node_drainer_sandbox.cluster import pod_status
from node_drainer_sandbox.cluster.kubelet import timestamp


def crash(world, app):
    [pod] = pods_of(world, app)
    now = timestamp(world.clock.now())
    world.set_status(pod["metadata"]["name"], **pod_status.crashed(pod, now, 3, ended=now))
    return pod["metadata"]["name"]


def suspects(world):
    return sorted({each.suspect.image for each in accusations(facts(world))})


def roll_to(world, image):
    old = world.fleet.members(world.group, "InService")
    world.box.updates.start(world.group, image)
    until_swept(world, lambda: gone(old))


def test_a_rollout_soon_after_a_good_one_blames_only_its_own_image(world):
    first = one_app_on_each(world, 2, start=2, **FRAGILE)
    world.box.updates.start(world.group, "v2")
    play(world, lambda: gone(first))

    world.box.updates.start(world.group, "bad")
    message = diagnosed(world)["message"]

    assert "ready again on image v2" in message
    assert suspects(world) == ["bad"]
    [rollout], _ = stored(world)
    assert (rollout.last_good.image, [each.image for each in rollout.to_undo]) == ("v2", ["bad"])


def test_an_earlier_rollouts_workload_that_fails_does_not_get_good_nodes_past_a_pause(world, monkeypatch):
    [first] = one_app_on_each(world, 1)
    world.box.updates.start(world.group, "v2")
    until_swept(world, lambda: gone([first]))
    [home] = world.fleet.members(world.group, "InService")
    world.ready(1)
    other = world.node()
    world.workload("Deployment", "sturdy", 1, nodeSelector={"spare": "yes"})
    world.kube.patch("Node", None, other.node, {"metadata": {"labels": {"spare": "yes"}}})
    world.ready(2)
    monkeypatch.setattr(world.fleet.groups[world.group], "image", "v3")
    world.jump(2)
    world.replace(other)
    world.kube.patch("Node", None, world.fleet.launch(world.group).node, {"metadata": {"labels": {"spare": "yes"}}})
    until_swept(world, lambda: gone([other]))

    crash_every_new_pod(monkeypatch)
    world.kube.patch("Node", None, world.fleet.members(world.group)[-1].node, {"spec": {"unschedulable": True}})
    crash(world, "app-0")
    until_swept(world, lambda: line(world).paused)
    world.fleet.terminate(home, replace=True)
    world.fleet.launch(world.group)
    until_swept(world, lambda: home.id in line(world).waiting or gone([home]))
    later(world, 60)

    assert (suspects(world), home.state, home.node in cordoned(world)) == ([], "Terminating:Wait", False)


def test_a_workload_that_fails_on_the_image_that_is_being_reverted_does_not_stall_the_revert(world):
    one_app_on_each(world, 1)
    roll_to(world, "v2")
    world.ready(1)
    [second] = world.fleet.members(world.group, "InService")
    world.kube.patch("Node", None, second.node, {"spec": {"unschedulable": True}})
    first = world.node()
    world.workload("Deployment", "sturdy", 1)
    world.ready(2)
    world.fleet.groups[world.group].revise("v1")
    world.jump(2)
    world.fleet.terminate(first, replace=True)
    world.fleet.launch(world.group)
    until_swept(world, lambda: gone([first]))

    crash(world, "app-0")
    until_swept(world, lambda: line(world).paused or facts(world).trials)
    world.fleet.terminate(second, replace=True)
    world.fleet.launch(world.group)
    until_swept(world, lambda: gone([second]))
    world.ready(2)


def test_an_image_is_no_longer_suspect_once_its_workloads_are_back(world):
    one_app_on_each(world, 1)
    roll_to(world, "v2")
    name = crash(world, "app-0")
    until_swept(world, lambda: suspects(world))
    world.kube.delete("Pod", world.namespace, name)
    until_swept(world, lambda: not line(world).paused)
    later(world, 80)
    assert suspects(world) == []


def test_unpause_excuses_a_workload_for_one_image_only(world):
    [old] = one_app_on_each(world, 1, **FRAGILE)
    world.box.updates.start(world.group, "bad")
    diagnosed(world)
    world.handle({"command": "pause", "group": world.group})
    world.handle({"command": "unpause", "group": world.group})
    until_swept(world, lambda: gone([old]), every=400)
    assert facts(world).excused == ["Deployment " + world.namespace + "/app-0"]

    roll_to(world, "v3")
    world.ready(1)
    later(world, 20)

    assert (facts(world).watches != [], facts(world).excused) == (True, [])


def test_the_rollout_that_cures_is_not_given_the_diagnosis_of_the_one_before(world, monkeypatch):
    old = one_app_on_each(world, 1, **FRAGILE)
    bad = start(world, monkeypatch, "bad", AS_TERRAFORM_DOES | {"MinHealthyPercentage": 100})
    diagnosed(world)
    world.handle({"command": "roll", "step": "cancel", "group": world.group})
    until_swept(world, lambda: bad.status == "Cancelled" and not bad.group.suspended)
    old += world.fleet.members(world.group, "InService")
    world.jump(2)

    cure = start(world, monkeypatch, "v3", AS_TERRAFORM_DOES | {"MinHealthyPercentage": 100})
    until_swept(world, lambda: gone(old))
    later(world, 301)
    until_swept(world, lambda: not stored(world)[0])

    verdicts = {each.refresh_id: (bool(each.diagnosis), bool(each.trouble)) for each in stored(world)[1]}
    assert verdicts == {bad.id: (True, True), cure.id: (False, False)}
