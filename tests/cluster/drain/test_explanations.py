"""A wait is explained from its root, in the same words everywhere, and what clears by itself wakes nobody."""

import time

import pytest
from steps import BRIEFLY, command, published

from node_drainer_sandbox.aws.groups import LifecycleHook
from node_drainer_sandbox.cluster import pod_status, workloads
from node_drainer_sandbox.cluster.kubelet import READY, timestamp
from node_drainer_sandbox.cluster.machine import XLARGE


def one_short(world):
    instance, other = world.node(), world.node()
    world.pod("web-0", instance, app="web")
    pod = world.pod("web-1", other, app="web", annotations={READY: "false"})
    world.budget("web", minAvailable=1)
    return instance, pod


def test_the_event_status_and_the_plan_name_the_replica_that_crashes(world, cli):
    instance, pod = one_short(world)
    world.set_status("web-1", **pod_status.crashed(pod, timestamp(time.time()), 3))
    cause = f"needs 1 ready pods, and has 1. Pod {world.namespace}/web-1 is not ready: Container main: CrashLoopBackOff"

    [blocker] = [each for each in world.handle(command("plan", instance))["problems"] if each["severity"] == "blocker"]
    world.handle(world.terminate(instance), BRIEFLY)
    world.jump(61)
    world.resume(BRIEFLY).result(60)

    [event] = published(world, instance, "Drain Blocked")
    shown = " ".join(cli("status", "--region", "us-east-1")[1].split())
    assert [cause in each for each in (blocker["message"], event["message"], shown)] == [True] * 3
    assert f"`node-drainer complete {instance.node} --region us-east-1 --stack NodeDrainer-sandbox`" in shown


@pytest.mark.parametrize("held_by", ["a budget", "keep_available"])
def test_a_replica_that_is_only_starting_pages_nobody(world, held_by):
    if held_by == "a budget":
        instance, _ = one_short(world)
    else:
        instance = world.node()
        world.workload("Deployment", "web", 2)
        world.ready(2)
        world.box.kubelets.go_silent(world.node().node, since=world.clock.now())
    assert world.handle(command("plan", instance))["ok"]
    world.handle(world.terminate(instance), BRIEFLY + 1)
    world.jump(120)
    result = world.resume(BRIEFLY).result(60)
    assert ("blocked" in str(result["pods"]), published(world, instance, "Drain Blocked")) == (True, [])


def test_a_webhooks_control_characters_reach_no_event(world, webhook):
    webhook.message = "red\x1b[31m bell\x07 back\u202ewards"
    world.pod("app", instance := world.node())
    world.start(world.terminate(instance))
    notice = world.wait_blocked("app")
    world.jump(3)
    [event] = world.wait(lambda: published(world, instance, "Drain Blocked"))
    for text in (notice, event["message"], event["pods"][0]["message"]):
        assert "red?[31m bell? back?wards" in text


def test_complete_names_the_hook_that_still_holds_the_instance_and_check_the_other_installation(world, monkeypatch):
    monkeypatch.setitem(
        world.fleet.groups[world.group].hooks, "node-drainer-other", LifecycleHook("node-drainer-other")
    )
    world.terminate(instance := world.node())
    assert "hook node-drainer-other still holds" in world.handle(command("complete", instance))["message"]
    [warning] = [each for each in world.handle({"command": "check"})["warnings"] if "two drainers" in each["name"]]
    assert "node-drainer-other" in warning["message"]


def test_a_plan_can_judge_a_whole_group(world, cli):
    for _ in range(2):
        world.node(size=XLARGE)
    world.workload("Deployment", "web", 4, containers=[workloads.container("900m")])
    world.ready(4)
    world.fleet.add("batch", size=XLARGE)
    assert (cli("plan", world.group, "--scale-in")[0], cli("plan", world.group, "--whole")[0]) == (0, 0)

    world.workload("Deployment", "more", 2, containers=[workloads.container("900m")])
    world.ready(6)

    code, out, _ = cli("plan", world.group, "--whole")
    assert (cli("plan", world.group, "--scale-in")[0], code, "will not all fit" in out) == (0, 1, True)
    assert cli("plan", "--whole")[0] == 2
