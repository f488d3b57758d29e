"""Pods that do not simply leave, and the operators and webhooks that stand around them."""

import pytest
from servers import admission, eviction_webhook
from steps import LOCAL, ONE_PASS, command, jump_to, marks, outcomes, serve, stored

from node_drainer.kube import cluster as cluster_module
from node_drainer.model.clock import from_text
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kube import KubeError, url
from node_drainer_sandbox.processes import reserve_port
from world import ROOT, by_name, sample, states

# Operators that move a pod when they see its eviction


def six_databases(world):
    instance, names = world.node(), [f"db{number}" for number in range(6)]
    for name in names:
        world.workload("StatefulSet", name, 1)
        world.kube.create(workloads.budget(world.namespace, name, minAvailable=1))
    world.ready(len(names))
    world.node()
    return instance, [f"{name}-0" for name in names]


@pytest.mark.parametrize("code", [0, 429], ids=["the budget refuses", "the webhook refuses"])
def test_each_pod_under_a_closed_budget_gets_a_real_eviction_at_once(world, webhook, code):
    webhook.code = code
    instance, pods = six_databases(world)
    drain = world.start(world.terminate(instance))

    world.wait(lambda: set(webhook.asked) == set(pods), "a request for each pod")
    for name in pods:
        world.kube.delete("Pod", world.namespace, name)

    assert (drain.result(60)["outcome"], instance.killed) == ("drained", [])


def test_only_the_first_eviction_under_a_closed_budget_is_free_even_after_a_hand_over(world, webhook):
    webhook.code = 0
    instance, pods = six_databases(world)
    drain = world.start(world.terminate(instance), ONE_PASS + 25)
    world.wait(lambda: set(webhook.asked) == set(pods), "a request for each pod")
    world.passes()
    assert sorted(webhook.asked) == pods
    world.jump(25)
    drain.result(60)

    world.resume()
    world.passes()

    assert len(webhook.asked) <= len(pods) + 2


def test_keep_available_does_not_withhold_the_eviction_that_an_operator_waits_for(full):
    full.configure(keep_available=True)
    instance = full.node()
    full.workload("Deployment", "db", 2)
    full.ready(2)
    full.budget("db", minAvailable=2)
    with eviction_webhook(full) as webhook:
        webhook.code = 0
        full.start(full.terminate(instance))
        full.wait(lambda: len(set(webhook.asked)) == 2, "a request for each pod")


def test_the_load_balancer_hold_does_not_withhold_the_eviction_that_an_operator_waits_for(world, webhook):
    webhook.code = 0
    instance, pods = six_databases(world)
    target = {"statefulset.kubernetes.io/pod-name": "db0-0"}
    world.pod("peer", world.node(), metadata={"labels": target})
    serve(world, "db0", selector=target, **LOCAL)
    world.start(world.terminate(instance))
    world.wait(lambda: set(webhook.asked) == set(pods), "a request for each pod")


def test_an_eviction_goes_through_a_slow_webhook(world, webhook):
    # The API server's side of this cannot be hurried. The limit is checked for the rest of the 30 s.
    webhook.code, webhook.seconds = 0, 16
    world.pod("db", instance := world.node())

    assert states(world.drain(instance)) == {"db": ("evicted", "no-owner")}
    assert (webhook.asked, world.evictions()) == (["db"], [("db", 201)])
    assert cluster_module.WRITE_SECONDS > 30


# A webhook on nodes that is down


@pytest.fixture
def unmarkable(world):
    """An instance with one pod, whose node cannot be written to."""
    world.pod("app", instance := world.node())
    probe = world.node()

    def applies():
        try:
            world.kube.call("PATCH", url("Node", None, probe.node), {"spec": {"unschedulable": True}}, dryRun="All")
        except KubeError as error:
            return "failed calling webhook" in str(error)
        return False

    with admission(world, f"https://127.0.0.1:{reserve_port()}", "UPDATE", "nodes", applies):
        yield instance


def refused_marks(world):
    return [each for each in world.requests("patch", "nodes") if each["responseStatus"]["code"] == 500]


def test_a_node_that_cannot_be_marked_is_drained_unmarked_from_half_time(world, unmarkable):
    world.configure(drain_timeout="8m")
    drain = world.start(world.terminate(unmarkable))
    world.wait(lambda: refused_marks(world), "the refusal")
    half_time = world.action(unmarkable).started + 240
    jump_to(world, half_time - 40)
    tries = len(refused_marks(world))
    world.wait(lambda: len(refused_marks(world)) > tries, "another try")
    assert world.evictions() == []

    jump_to(world, half_time)

    result = drain.result(60)
    assert (result["outcome"], unmarkable.killed, world.evictions()) == ("drained", [], [("app", 201)])
    assert "without" in result["message"]
    assert "marks" in result["message"]


def test_a_manual_drain_that_cannot_mark_its_node_fails_at_once(world, unmarkable):
    before = marks(world, unmarkable)

    result = world.start(command("drain", unmarkable)).result(60)

    assert (result["outcome"], world.evictions(), marks(world, unmarkable)) == ("failed", [], before)
    assert "guard.example.com" in result["message"]
    assert (outcomes(world), stored(world, "open")) == (["failed"], [])


def marking(world):
    return {each["name"]: each for each in world.handle({"command": "check"})["checks"]}["marking"]


def test_check_names_the_webhook_that_keeps_nodes_from_being_marked(world, unmarkable):
    finding = marking(world)
    assert not finding["ok"]
    assert "guard.example.com" in finding["message"]


def test_check_tries_the_marks_without_changing_a_node(world):
    before = world.node_of(instance := world.node())
    assert marking(world)["ok"]
    assert (len(world.requests("patch", "nodes")), world.node_of(instance)) == (1, before)


# Pods


@pytest.mark.parametrize("deleted_by", ["us", "someone else"])
def test_a_pod_that_stays_terminating_is_given_up_a_minute_past_its_deletion_time(world, deleted_by):
    world.pod("hung", instance := world.node(), stop=200, terminationGracePeriodSeconds=200)
    if deleted_by != "us":
        world.kube.delete("Pod", world.namespace, "hung")
    drain = world.start(world.terminate(instance))
    world.wait(lambda: world.terminating("hung"))
    world.passes()
    deleted_at = from_text(world.get("hung")["metadata"]["deletionTimestamp"])
    jump_to(world, deleted_at + 40)
    world.passes()
    assert not drain.done()

    jump_to(world, deleted_at + 60)

    result = drain.result(60)
    assert (states(result), instance.state) == ({"hung": ("left", "stuck")}, "Terminated")
    assert world.requests("delete") == []


def job_that_waits(world, instance, reason, statuses="containerStatuses"):
    options = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}, "restartPolicy": "Never", "start": 3600}
    if statuses == "initContainerStatuses":
        options["initContainers"] = [{"name": "fetch", "image": "example"}]
    world.kube.create(workloads.pod(world.namespace, "job", instance.node, **options))
    status = {"image": "example", "imageID": "", "ready": False, "restartCount": 0}
    status |= {"name": "fetch" if "initContainers" in options else "main", "state": {"waiting": {"reason": reason}}}
    world.set_status("job", **{statuses: [status]})


@pytest.mark.parametrize(
    ("reason", "statuses"),
    [
        ("ImagePullBackOff", "containerStatuses"),
        ("ImagePullBackOff", "initContainerStatuses"),
        ("CreateContainerConfigError", "containerStatuses"),
    ],
)
def test_a_pod_that_cannot_start_is_not_left_to_finish(world, reason, statuses):
    job_that_waits(world, instance := world.node(), reason, statuses)
    world.jump(24 * 3600)
    assert states(world.start(world.terminate(instance)).result(60)) == {"job": ("evicted", "no-owner")}


@pytest.mark.parametrize(
    ("running", "crashing", "state"), [("work", "logs", "waiting"), ("linkerd-proxy", "work", "evict")]
)
def test_a_job_is_left_to_finish_while_the_container_that_does_its_work_runs(world, running, crashing, state):
    containers = [{"name": name, "image": "example"} for name in (running, crashing)]
    options = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}, "restartPolicy": "OnFailure"}
    job = world.pod("job", instance := world.node(), containers=containers, **options)
    first, second = job["status"]["containerStatuses"]
    world.set_status("job", containerStatuses=[second | {"state": {"waiting": {"reason": "CrashLoopBackOff"}}}, first])
    assert by_name(world.handle({"command": "plan", "node": instance.node}))["job"]["state"] == state


def test_a_pod_that_is_on_its_way_is_left_to_finish(world):
    job_that_waits(world, instance := world.node(), "ContainerCreating")
    drain = world.start(world.terminate(instance), ONE_PASS + 30)
    world.passes()
    world.jump(30)
    assert (states(drain.result(60)), world.evictions()) == ({"job": ("waiting", "let-finish")}, [])


@pytest.mark.parametrize("named", ["the same", "by generateName"])
def test_a_pod_that_something_else_puts_straight_back_is_evicted_once(world, named):
    world.stuck(instance := world.node())

    def put_there():
        manifest = workloads.pod(world.namespace, "agent", instance.node)
        if named != "the same":
            manifest["metadata"] |= {"name": None, "generateName": "agent-"}
        return world.kube.create(manifest)["metadata"]["name"]

    original = put_there()
    world.ready(2)
    drain = world.start(world.terminate(instance), ONE_PASS + 60)
    world.wait(lambda: world.get(original) is None, "the eviction")
    successor = put_there()
    world.passes()
    world.jump(60)
    drain.result(60)
    world.unstick()

    result = world.resume().result(60)

    assert [name for name, code in world.evictions() if code == 201] == [original, "stuck"]
    assert (result["outcome"], by_name(result)[successor]["state"]) == ("drained", "left")


def test_a_forced_deletion_sets_no_disruption_target_as_the_docs_say(full):
    full.configure(drain_timeout="4m")
    instance, job = full.node(), {"restartPolicy": "Never", "stop": 600, "terminationGracePeriodSeconds": 600}
    full.stuck(instance, "forced", **job)
    full.pod("evicted", instance, **job)
    full.start(full.terminate(instance))
    full.wait(lambda: full.terminating("evicted"), "the eviction")
    full.jump(120)
    full.wait(lambda: full.terminating("forced"), "the deletion")

    def is_target(name):
        return "DisruptionTarget" in [each["type"] for each in full.get(name)["status"]["conditions"]]

    assert (is_target("evicted"), is_target("forced")) == (True, False)
    lines = [line for page in (ROOT / "docs").glob("*.md") for line in page.read_text().split("\n\n")]
    assert any("DisruptionTarget" in line and "deleted" in line for line in lines)


@pytest.mark.parametrize("verb", ["terminate", "launch"])
def test_the_test_notification_inside_a_lifecycle_envelope_is_ignored(world, verb):
    detail = {"Event": "autoscaling:TEST_NOTIFICATION", "AutoScalingGroupName": world.group}
    event = sample("terminate") | {"detail-type": f"EC2 Instance-{verb} Lifecycle Action", "detail": detail}
    assert (world.handle(event)["outcome"], world.calls()) == ("ignored", [])
