"""The default at the deadline: an instance is kept while that protects a pod, and the rest ends gracefully."""

import pytest
from rolling import FRAGILE, later, leave_no_way_back, play, prepare
from steps import BRIEFLY, fast_forward, published, settle

from node_drainer.kube.cluster import ClusterError
from node_drainer.model.clock import from_text
from node_drainer_sandbox.cluster import pod_status
from node_drainer_sandbox.cluster.kubelet import timestamp
from world import metrics, states

HOUR = 3600
JOB = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}, "restartPolicy": "Never"}


@pytest.fixture
def world(world, monkeypatch):
    return prepare(world, monkeypatch)


def begin(world, instance):
    """With a replacement, so that the cluster has another node."""
    event = world.replace(instance)
    world.fleet.launch(world.group)
    world.start(event)
    world.wait_marked(instance)
    settle(world)


def end_the_invocations(world):
    """One that ran across a jump would act beside the next, which has taken its lease."""
    settle(world)
    world.kill()
    world.wait(lambda: not world.is_running)


def at(world, instance, seconds):
    later(world, world.action(instance).started + seconds - world.clock.now())


def last(world):
    return world.wait(world.history)[0]


def test_a_pod_that_its_budget_protects_keeps_its_instance_and_people_are_told_until_when(world, cli, capsys):
    world.stuck(instance := world.node())
    begin(world, instance)

    at(world, instance, 5 * HOUR)

    assert (instance.state, world.terminating("stuck")) == ("Terminating:Wait", False)
    assert ("BlockedAtHalfTime", 1) in metrics(capsys)
    [event] = published(world, instance, "Drain Blocked")
    assert from_text(event["deadline"]) == int(world.action(instance).started) + 47 * HOUR
    for text in (event["message"], " ".join(cli("status")[1].split())):
        assert (event["deadline"] in text, f"node-drainer complete {instance.node}" in text) == (True, True)

    world.unstick()
    later(world, 60)

    assert (last(world).outcome, instance.killed, world.requests("delete")) == ("drained", [], [])


@pytest.mark.parametrize("retains", [False, True])
def test_after_47_hours_it_is_deleted_with_its_grace_period_unless_the_group_retains(world, monkeypatch, retains):
    monkeypatch.setattr(world.fleet.groups[world.group], "retain_on_abandon", retains)
    world.stuck(instance := world.node(), stop=600, terminationGracePeriodSeconds=600)
    begin(world, instance)
    at(world, instance, 47 * HOUR - 720)
    assert not world.terminating("stuck")

    at(world, instance, 47 * HOUR - 600)
    if retains:
        world.wait(lambda: world.records()[0].retains)
        at(world, instance, 47 * HOUR + 1)
    else:
        world.wait(lambda: world.terminating("stuck"))
        assert world.get("stuck")["metadata"]["deletionGracePeriodSeconds"] >= 590
        world.finish_stopping("stuck")

    assert (last(world).outcome, instance.killed) == ("timed-out", [])
    assert (instance.state, bool(world.get("stuck"))) == ("Terminating:Retained" if retains else "Terminated", retains)


def test_a_kept_pod_gets_its_grace_period_although_no_invocation_ran_at_its_last_call(world):
    world.stuck(instance := world.node(), stop=1)
    begin(world, instance)
    at(world, instance, 47 * HOUR - 600)
    end_the_invocations(world)

    at(world, instance, 47 * HOUR + 20)
    assert instance.state == "Terminating:Wait"
    later(world, world.records()[0].deadline - 33 - world.clock.now())

    assert (last(world).outcome, instance.killed, len(world.requests("delete", "pods"))) == ("timed-out", [], 1)


@pytest.mark.parametrize("case", ["a job", "the last node", "a webhook"])
def test_what_waiting_cannot_help_ends_at_drain_timeout_but_gracefully(world, case, request):
    instance = world.node()
    if case == "the last node":
        world.stuck(instance, "app")
    else:
        world.pod("app", instance, **(JOB if case == "a job" else {}))
        world.node()
    if case == "a webhook":
        request.getfixturevalue("webhook")
    world.handle(world.terminate(instance), BRIEFLY)
    at(world, instance, HOUR - 200)
    assert not world.terminating("app")

    at(world, instance, HOUR - 30)

    assert (last(world).finished < world.action(instance).started + HOUR, instance.killed) == (True, [])


def test_a_grace_period_that_has_begun_is_not_cut_short(world):
    world.pod("slow", instance := world.node(), stop=3 * HOUR, terminationGracePeriodSeconds=2 * HOUR)
    begin(world, instance)
    at(world, instance, 2 * HOUR - 60)
    assert (instance.state, world.terminating("slow")) == ("Terminating:Wait", True)
    at(world, instance, 2 * HOUR + 120)
    assert last(world).finished < world.action(instance).started + 3 * HOUR


@pytest.mark.parametrize(("seen_first", "state"), [(False, "Terminated"), (True, "Terminating:Wait")])
def test_an_outage_keeps_the_instance_only_if_a_protected_pod_was_seen(world, monkeypatch, seen_first, state):
    world.stuck(instance := world.node())
    world.node()
    event = world.terminate(instance)
    if seen_first:
        world.handle(event, BRIEFLY)
    world.cut_route(monkeypatch)
    world.configure()
    world.handle(event, BRIEFLY)
    world.jump(HOUR + 5)
    for each in world.sweep()[1]:
        world.handle(each, BRIEFLY)
    assert instance.state == state


def an_hour_on(world):
    world.jump(HOUR)
    for event in world.sweep()[1]:
        world.start(event)
    settle(world)


@pytest.mark.parametrize("then", ["nothing", "it exits", "it runs", "it is made again", "a request fails"])
def test_the_last_replica_is_kept_while_its_replacement_fails_on_its_new_node(world, monkeypatch, then):
    world.configure(guard_rollouts=False)  # In a line, the node would be opened again.
    instance = world.node()
    world.workload("Deployment", "web", 2, **FRAGILE)
    world.ready(2)
    leave_no_way_back(world, [instance])
    event = world.replace(instance)
    world.fleet.launch(world.group, image="bad")
    world.start(event)
    [pod] = world.wait(lambda: [each for each in world.pods() if "'restartCount': 3" in str(each)])
    end_the_invocations(world)
    at(world, instance, HOUR / 2 + 60)
    settle(world)
    an_hour_on(world)

    [container], name = pod["status"]["containerStatuses"], pod["metadata"]["name"]
    if then == "it exits":
        world.set_status(name, containerStatuses=[container | {"state": container["lastState"]}])
    elif then == "it runs":
        world.set_status(name, **pod_status.running(pod, timestamp(world.clock.now()), False, restarts=3))
    elif then == "it is made again":
        monkeypatch.setattr(world.box.kubelets, "_admit", lambda *_: None)
        world.kube.delete("Pod", world.namespace, name)
    elif then == "a request fails":
        failures = [ClusterError("Service Unavailable", 503)]

        def fail_once(method, target):
            if "deployments" in target and failures:
                raise failures.pop()

        world.before_request(fail_once)
    an_hour_on(world)
    an_hour_on(world)

    assert (instance.state, len(world.pods(instance))) == ("Terminating:Wait", 1)
    assert not world.terminating(world.pods(instance)[0]["metadata"]["name"])
    [page] = published(world, instance, "Drain Blocked")
    assert "The instance is kept" in page["message"]


@pytest.mark.parametrize("comes", [True, False], ids=["a node comes", "the other nodes go"])
def test_a_scale_in_keeps_the_instance_only_while_its_pods_have_somewhere_to_go(world, comes):
    world.stuck(instance := world.node())
    other = None if comes else world.fleet.add("batch")
    world.fleet.scale(world.group, 0)
    play(world, lambda: world.records() and world.records()[0].pods)
    world.wait_marked(instance)
    if other:
        leave_no_way_back(world, [other])
    else:
        world.fleet.add("batch")
    for seconds in (120, 600, HOUR - 20, HOUR + 60):
        settle(world)
        if instance.state == "Terminating:Wait":
            at(world, instance, seconds)

    world.wait(lambda: (instance.state == "Terminating:Wait") == comes)
    assert (bool(world.requests("delete")), instance.killed) == (not comes, [])


def test_without_the_right_to_delete_the_instance_goes_and_the_result_says_so(world, rights):
    rights(lambda rule: "delete" not in rule["verbs"])
    world.configure(drain_timeout="2m")
    world.stuck(instance := world.node())

    result = fast_forward(world, world.start(world.terminate(instance)))

    assert (result["outcome"], instance.state) == ("timed-out", "Terminated")
    assert "went without deleting the pods that were left" in result["message"]


def test_extend_gives_a_job_more_time_while_another_pod_keeps_the_instance(world, monkeypatch):
    monkeypatch.setattr(world.box.functions, "deliveries", lambda _: [])  # The deployed bundle runs on real time.
    world.stuck(instance := world.node())
    world.pod("job", instance, **JOB)
    begin(world, instance)
    assert world.handle({"command": "extend", "node": instance.node, "by": "2h"})["outcome"] == "extended"
    at(world, instance, 2 * HOUR)
    assert states({"pods": world.records()[0].pods})["job"] == ("waiting", "let-finish")
    at(world, instance, 3 * HOUR + 60)
    world.wait(lambda: world.get("job") is None)
    assert instance.state == "Terminating:Wait"
