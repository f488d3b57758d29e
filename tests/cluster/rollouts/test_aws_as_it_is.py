"""Replacements as AWS and Terraform really make them, on default settings."""

import pytest
from rolling import (
    AS_TERRAFORM_DOES,
    FRAGILE,
    ONE_PASS,
    cordoned,
    diagnosed,
    facts,
    gone,
    later,
    line,
    one_app_on_each,
    play,
    start,
    stored,
    told,
    until_swept,
)

from node_drainer_sandbox.aws.groups import LifecycleHook
from node_drainer_sandbox.aws.second_drainer import TAG
from node_drainer_sandbox.cluster.machine import DEAD_IMAGE
from world import CLUSTER_TAG

MANAGED = {"eks.amazonaws.com/nodegroup": "general"}


@pytest.mark.parametrize("surge", [1, 2])
def test_a_rolling_update_that_launches_first_evicts_nothing_for_an_image_that_never_joins(world, surge):
    one_app_on_each(world, 2)
    world.box.updates.start(world.group, DEAD_IMAGE, surge)
    play(world, lambda: len(line(world).waiting) == 2)
    later(world, 601)
    assert ("No replacement is fit" in line(world).paused, world.evictions()) == (True, [])


@pytest.mark.parametrize("joins", [True, False])
def test_a_group_that_is_scaled_to_zero_waits_for_its_successor_within_replacement_wait(world, monkeypatch, joins):
    old = one_app_on_each(world, 2)
    successor = world.box.add_group("successor", tags=dict(CLUSTER_TAG), ready_after=None)
    monkeypatch.setitem(world.fleet.groups, "successor", world.fleet.groups.pop(successor.name))
    new = world.fleet.launch("successor")
    world.fleet.scale(world.group, 0)
    play(world, lambda: len(line(world).waiting) == 2)
    later(world, 120)
    assert (new.id in facts(world).status.waits_for, cordoned(world)) == (True, set())

    if joins:
        world.box.kubelets.become_ready(new.node)
        until_swept(world, lambda: gone(old))
        assert (len(world.pods(new)), told(world), told(world, "Drain Not Recovered")) == (2, [], [])
    else:
        later(world, 481)
        play(world, world.evictions)


def test_a_pause_quotes_the_launch_that_failed(world):
    world.pod("app", instance := world.node())
    world.replace(instance)
    world.fleet.fail_to_launch(world.group, "We currently do not have sufficient capacity in zone a.")
    play(world, lambda: facts(world).status.lacking)
    later(world, 601)
    [event] = told(world)
    assert "last launch failed: We currently do not have sufficient capacity in zone a. " in event["message"]


@pytest.mark.parametrize("limit", [{"quota": 2}, {"max_size": 2, "held_count": True}], ids=["a quota", "MaxSize"])
def test_nodes_go_one_at_a_time_where_held_instances_keep_their_replacements_out(world, monkeypatch, limit):
    old = one_app_on_each(world, 2)
    for name, value in (limit | {"is_short": False}).items():
        monkeypatch.setattr(world.fleet.groups[world.group], name, value)
    world.box.updates.start(world.group, "v2")
    play(world, lambda: len(line(world).waiting) == 2 and facts(world).status.lacking)
    assert world.evictions() == []

    later(world, 61 if "quota" in limit else 601)
    until_swept(world, lambda: gone(old) and len(world.history()) == 2)

    first, second = (world.action(each) for each in sorted(old, key=lambda each: world.action(each).ended))
    assert first.ended < max(each.turn_at for each in world.history())
    assert told(world) == []
    assert (first.instance.killed, second.instance.killed) == ([], [])


def test_an_instance_that_ec2_does_not_know_yet_is_asked_for_again(world, monkeypatch):
    old = one_app_on_each(world, 1)
    monkeypatch.setattr(world.box.gateway.services["ec2"], "lag_seconds", 100)
    world.box.updates.start(world.group, "v2")
    play(world, lambda: "EC2 does not know it yet" in facts(world).status.lacking)
    later(world, 101)
    play(world, lambda: gone(old))


@pytest.mark.parametrize("is_torn_down", [True, False], ids=["the last group", "another node stays"])
def test_in_a_teardown_a_budget_holds_a_replica_for_four_minutes_and_a_job_keeps_its_time(world, is_torn_down):
    dns, batch = world.node(labels={"role": "dns"}), world.node()
    world.workload("Deployment", "dns", 2, nodeSelector={"role": "dns"}, stop=1)
    world.ready(2)
    world.budget("dns", maxUnavailable=1)
    world.pod("job", batch, annotations={"karpenter.sh/do-not-disrupt": "true"}, restartPolicy="Never")
    for instance in (dns, batch) if is_torn_down else (dns,):
        world.fleet.terminate(instance)
    play(world, lambda: world.evictions() and len(line(world).unsettled) + len(line(world).waiting) >= 1)

    later(world, 245)

    if is_torn_down:
        play(world, lambda: gone([dns]))
        assert (dns.killed, world.action(dns).ended - world.action(dns).started < 480) == ([], True)
        assert (world.terminating("job"), batch.state) == (False, "Terminating:Wait")
    else:
        world.passes()
        assert (world.requests("delete", "pods"), dns.state) == ([], "Terminating:Wait")


def test_a_cancellation_that_waits_and_cannot_be_hurried_does_not_keep_a_revert_out(world, monkeypatch):
    monkeypatch.setattr(world.box.refreshes, "takes_a_second_cancellation", False)
    old = one_app_on_each(world, 2, **FRAGILE)
    refresh = start(world, monkeypatch, "bad", AS_TERRAFORM_DOES)
    diagnosed(world)

    world.fleet.groups[world.group].revise("v1")
    world.box.refreshes.cancel(world.group)
    began = world.clock.now()
    until_swept(world, lambda: refresh.status == "Cancelled", every=30)

    serving = {each.machine.image for each in world.fleet.members(world.group, "InService")}
    assert (serving, world.clock.now() - began < 900, [each.killed for each in old]) == ({"v1"}, True, [[], []])


def test_a_node_that_a_second_drainer_empties_during_a_pause_leaves_no_record_open(world, monkeypatch):
    [instance] = one_app_on_each(world, 1)
    world.handle({"command": "pause", "group": world.group})
    world.box.updates.start(world.group, "v2")
    play(world, lambda: line(world).waiting)
    monkeypatch.setitem(world.fleet.groups[world.group].tags, TAG, "true")
    monkeypatch.setattr(world.box.second_drainer, "is_installed", True)
    world.wait(lambda: gone([instance]))

    until_swept(world, lambda: not world.records(), every=60)

    assert ([each.outcome for each in world.history()], world.evictions()) == (["no-action"], [])


@pytest.mark.parametrize("is_managed", [True, False], ids=["managed", "only the label"])
def test_the_nodes_of_a_managed_node_group_are_drained_with_no_line(world, monkeypatch, is_managed):
    if is_managed:
        monkeypatch.setitem(world.fleet.groups[world.group].tags, "eks:nodegroup-name", "general")
    world.pod("app", instance := world.node(labels=MANAGED))
    answer = world.handle(world.replace(instance), 900 if is_managed else ONE_PASS)
    assert (answer["outcome"], bool(stored(world)[0])) == (("drained", False) if is_managed else ("in-progress", True))


@pytest.mark.parametrize("command", ["pause", "roll"])
def test_a_managed_node_group_cannot_be_paused_or_rolled(world, monkeypatch, command):
    monkeypatch.setitem(world.fleet.groups[world.group].tags, "eks:nodegroup-name", "general")
    step = {"step": "preflight"} if command == "roll" else {}
    answer = world.handle({"command": command, "group": world.group} | step)
    assert (answer["outcome"], "update-nodegroup-version" in answer["message"]) == ("failed", True)
    assert not facts(world).revision


def test_the_history_names_the_pods_that_went_with_a_group_that_was_deleted_by_force(world, monkeypatch):
    monkeypatch.setattr(world.fleet, "groups", dict(world.fleet.groups))
    world.stuck(instance := world.node())
    world.handle(world.terminate(instance), 60)

    world.fleet.delete_group(world.group, force=True)
    world.jump(60)
    world.sweep()

    [record] = world.history()
    assert (record.outcome, f"its pods: {world.namespace}/stuck." in record.message) == ("instance-gone", True)


def test_check_warns_of_another_drainer_and_of_a_low_quota(world, monkeypatch):
    def warned():
        return {each["name"] for each in world.handle({"command": "check"})["warnings"]}

    group, instance = world.fleet.groups[world.group], world.node()
    before = warned()
    monkeypatch.setitem(group.tags, "aws-node-termination-handler/managed", "true")
    monkeypatch.setitem(group.hooks, "theirs", LifecycleHook("theirs"))
    monkeypatch.setattr(world.box.functions, "concurrency", 10)
    world.pod("handler", instance, {"labels": {"app.kubernetes.io/name": "aws-node-termination-handler"}})

    assert warned() - before == {"handler", f"handler {world.group}", f"other hook {world.group}", "concurrency"}


def test_check_fails_if_cloudwatch_may_not_use_the_key_of_the_alarm_topic(world):
    def failed():
        return [each["name"] for each in world.handle({"command": "check"})["checks"] if not each["ok"]]

    topic, sns = world.deployed.settings["own_topic_arn"], world.box.client("sns")
    world.configure(alarm_topic_arn=topic)
    assert failed() == []
    sns.set_topic_attributes(TopicArn=topic, AttributeName="KmsMasterKeyId", AttributeValue="alias/aws/sns")
    found = failed()
    sns.set_topic_attributes(TopicArn=topic, AttributeName="KmsMasterKeyId", AttributeValue="")
    assert found == ["alarm topic"]
