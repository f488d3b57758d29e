"""What AWS and clusters do only now and then."""

import pytest
from rolling import LAUNCH_FIRST, OUTGOING, later, line, one_app_on_each, play, prepare, start, started_event

from node_drainer.aws import groups, refreshes
from node_drainer.kube.cluster import ClusterError
from node_drainer.launch.fitness import STARTUP
from node_drainer_sandbox.aws import fleet_api, groups_api
from node_drainer_sandbox.cluster.kubelet import node_manifest
from node_drainer_sandbox.cluster.machine import DEAD_IMAGE


def be_away(world):
    def refuse(*_):
        raise ClusterError("injected")

    world.before_request(refuse)


@pytest.mark.parametrize(("back_after", "outcome"), [(584, "admitted"), (601, "unverified")])
def test_a_new_node_is_not_rejected_for_the_time_in_which_the_cluster_was_away(full, monkeypatch, back_after, outcome):
    monkeypatch.setattr(full.fleet.groups[full.group], "ready_after", None)
    instance = full.fleet.launch(full.group)
    be_away(full)
    full.handle(event := full.event(instance), 60)
    full.configure()
    full.jump(back_after)
    if outcome == "admitted":
        full.handle(event, 60)
        full.jump(120)
        full.box.kubelets.become_ready(instance.node)
    assert (full.resume().result(60) if outcome == "admitted" else full.sweep()[0]["results"][0])["outcome"] == outcome


def test_a_refresh_is_not_cancelled_for_the_time_in_which_the_cluster_was_away(world, monkeypatch):
    prepare(world, monkeypatch).node()
    refresh = start(world, monkeypatch, DEAD_IMAGE, LAUNCH_FIRST | {"InstanceWarmup": 10**6})
    world.handle(started_event(world))
    world.jump(590)
    be_away(world)
    world.sweep()
    world.configure()
    later(world, 60)
    assert refresh.status == "InProgress"
    later(world, 600)
    assert refresh.status.startswith("Cancel")


def register_again(world, instance, *taints):
    world.kube.delete("Node", None, instance.node)
    world.kube.create(node_manifest(instance.node, instance.id, taints=taints))


def test_a_node_that_registers_again_with_the_startup_taint_loses_it(full):
    instance = full.node()
    full.sweep()
    register_again(full, instance, STARTUP)
    full.jump(300)
    full.sweep()
    assert full.taints(instance) == set()


@pytest.mark.parametrize("joins", [False, True], ids=["late", "again"])
def test_an_old_node_that_registers_during_a_rollout_gets_its_taint(world, monkeypatch, joins):
    instance = prepare(world, monkeypatch).node(joins=joins)
    start(world, monkeypatch, "v2", LAUNCH_FIRST | {"InstanceWarmup": 10**6})
    world.handle(started_event(world))
    register_again(world, instance)
    later(world, 300)
    assert world.taints(instance) == {OUTGOING}


def test_a_short_page_with_a_token_is_not_the_end(world, monkeypatch):
    def empty_at_first(key, items, size, token):
        return page(key, items, size, token) if token else {key: [], "NextToken": "0"}

    page, instance = groups_api.page, world.node()
    start(world, monkeypatch, "v2")
    for module in (fleet_api, groups_api):
        monkeypatch.setattr(module, "page", empty_at_first)
    aws = world.aws()
    assert groups.instance(aws, instance.id).group == world.group
    assert (len(list(groups.describe(aws, [world.group]))), refreshes.active(aws, world.group) is not None) == (1, True)


@pytest.mark.parametrize(
    ("overrides", "image", "matching", "words"),
    [
        ([{"InstanceType": "c7g.large"}], "v1", 0, ""),
        (
            [{"InstanceRequirements": {"VCpuCount": {"Min": 4}, "MemoryMiB": {"Min": 1}}}],
            "v1",
            None,
            "InstanceRequirements",
        ),
        ([{"LaunchTemplateSpecification": {"LaunchTemplateId": "lt-arm"}}], "v1", None, "of their own"),
        ([], "resolve:ssm:/images/latest", None, "SSM parameter"),
    ],
)
def test_the_preflight_counts_matching_nodes_as_aws_does_or_refuses_to_skip(
    world, monkeypatch, overrides, image, matching, words
):
    group = world.fleet.groups[world.group]
    monkeypatch.setattr(group, "overrides", overrides)
    monkeypatch.setattr(group, "image", image)
    world.node()
    found = world.handle({"command": "roll", "step": "preflight", "group": world.group, "skip_matching": True})
    assert (found["matching"], [words in each for each in found["blockers"]]) == (matching, [True] if words else [])


def test_the_preflight_names_no_image_if_an_override_may_have_another(world, monkeypatch):
    any_type = {"InstanceRequirements": {"VCpuCount": {"Min": 4}, "MemoryMiB": {"Min": 1}}}
    own_template = {"LaunchTemplateSpecification": {"LaunchTemplateId": "lt-arm"}}
    group = world.fleet.groups[world.group]
    monkeypatch.setattr(group, "image", "v1")

    def image(*overrides):
        monkeypatch.setattr(group, "overrides", list(overrides))
        return world.handle({"command": "roll", "step": "preflight", "group": world.group})["image"]

    assert (image(any_type), image(any_type, own_template)) == ("v1", None)


def test_a_node_that_is_not_fit_on_its_new_root_volume_holds_the_next(world, monkeypatch):
    first, second = one_app_on_each(prepare(world, monkeypatch), 2)
    monkeypatch.setattr(first.group, "ready_after", None)
    power_off = world.box.kubelets.power_off
    monkeypatch.setattr(
        world.box.kubelets,
        "power_off",
        lambda name, keep_node: (power_off(name, True), world.kube.delete("Node", None, name))[0],
    )
    world.terminate(first, "AutoScalingGroup")
    play(world, lambda: first.state == "InService" and world.history())
    world.jump(2)
    world.terminate(second, "AutoScalingGroup")
    play(world, lambda: second.id in line(world).waiting or len(world.evictions()) > 1)
    later(world, 601)
    assert (len(world.evictions()), first.id in line(world).paused) == (1, True)
