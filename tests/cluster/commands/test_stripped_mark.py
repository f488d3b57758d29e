"""Undoing our marks restores what was there, even if someone stripped our annotation."""

from itertools import product

import pytest
from steps import ANNOTATION, EXCLUDE, command, marks, serve

# What someone else had set on the node before the drain.
THEIRS = {
    "nothing": {},
    "a cordon": {"spec": {"unschedulable": True}},
    "the label": {"metadata": {"labels": {EXCLUDE: "theirs"}}},
    "both": {"spec": {"unschedulable": True}, "metadata": {"labels": {EXCLUDE: "theirs"}}},
}


def blocked_behind_a_load_balancer(world, theirs):
    instance, _ = world.node(), world.node()
    world.kube.patch("Node", None, instance.node, THEIRS[theirs])
    serve(world, "web", type="NodePort")
    world.stuck(instance)
    return instance, marks(world, instance)


def wait_for_the_hold(world, instance):
    def has_begun():
        return "excluded_at" in world.node_of(instance)["metadata"].get("annotations", {}).get(ANNOTATION, "")

    world.wait(has_begun, "the hold in our annotation")


def strip(world, instance):
    world.kube.patch("Node", None, instance.node, {"metadata": {"annotations": {ANNOTATION: None}}})


@pytest.mark.parametrize(
    ("moment", "theirs"),
    [
        *product(["during an invocation", "between invocations"], ["nothing", "a cordon", "the label"]),
        *product(["just before uncordon"], ["nothing", "a cordon", "both"]),
    ],
)
def test_uncordon_restores_the_node_although_our_annotation_was_stripped(world, theirs, moment):
    instance, before = blocked_behind_a_load_balancer(world, theirs)
    drain = world.start(command("drain", instance))
    wait_for_the_hold(world, instance)
    if moment != "during an invocation":
        world.jump(840)
        assert drain.result(60)["outcome"] == "in-progress"
    strip(world, instance)
    if moment == "between invocations":
        drain = world.resume()
    if moment != "just before uncordon":
        wait_for_the_hold(world, instance)

    assert world.handle(command("uncordon", instance))["outcome"] == "uncordoned"

    drain.result(60)
    assert marks(world, instance) == before


@pytest.mark.parametrize("theirs", ["nothing", "a cordon", "the label"])
def test_a_node_that_returns_to_service_is_restored_although_our_annotation_was_stripped(world, theirs):
    instance, before = blocked_behind_a_load_balancer(world, theirs)
    drain = world.start(world.terminate(instance, "AutoScalingGroup"))
    wait_for_the_hold(world, instance)
    strip(world, instance)
    wait_for_the_hold(world, instance)
    world.unstick()
    world.wait(lambda: world.get("stuck") is None, "the eviction")
    world.jump(60)
    assert (drain.result(60)["outcome"], instance.state) == ("drained", "InService")

    world.sweep()

    assert marks(world, instance) == before
