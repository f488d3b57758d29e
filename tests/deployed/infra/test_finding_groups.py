"""One stack that finds its groups, from its first deployment to its last, with groups made through the AWS API."""

import pytest
from botocore.exceptions import ClientError

from installing import destroy

TAG = {"Key": "team", "Value": "ml"}


def test_hooks_follow_the_stack_through_every_change(box, install, world_of, cli, monkeypatch):
    monkeypatch.setattr(box.fleet, "groups", dict(box.fleet.groups))
    scaling = box.client("autoscaling")
    for name, tags in {"ml-7f3a": [TAG], "web": [TAG | {"Value": "web"}]}.items():
        scaling.create_auto_scaling_group(AutoScalingGroupName=name, MinSize=0, MaxSize=2, Tags=tags)
    ours, other = box.fleet.groups["ml-7f3a"], box.fleet.groups["web"]
    finding = {"auto_scaling_groups": None, "group_tags": "team=ml"}

    def hooks():
        assert other.hooks == {}
        return sorted((hook.name.removeprefix(world.name), hook.heartbeat) for hook in ours.hooks.values())

    world = world_of(install("finder", **finding))
    assert hooks() == [("-found", 7200)]
    world.pod("app", instance := box.fleet.add(ours.name))
    assert cli("check", stack="finder")[0] == cli("plan", ours.name, stack="finder")[0] == 0
    box.bus.delivering = True
    scaling.set_desired_capacity(AutoScalingGroupName=ours.name, DesiredCapacity=0)
    world.wait(lambda: instance.state == "Terminated")
    box.bus.delivering = False
    assert (instance.killed, world.action(instance).ended_by) == ([], "call")

    install("finder", **finding, launch_gate=True)
    assert hooks() == [("-found", 7200), ("-found-launch", 900)]

    least = []
    delete = box.fleet.delete_hook
    monkeypatch.setattr(box.fleet, "delete_hook", lambda *each: (delete(*each), least.append(len(ours.hooks))))
    install("finder", auto_scaling_groups=[ours.name])
    assert hooks() == [("", 7200)]
    install("finder", **finding, cluster_access="manual")
    assert (hooks(), min(least)) == ([("-found", 7200)], 1)

    install("finder", **finding, cluster_access="manual", enabled=False)
    assert hooks() == []

    crowded = box.add_group("ml-crowded", tags={"team": "ml"})
    for number in range(50):
        scaling.put_lifecycle_hook(
            AutoScalingGroupName=crowded.name,
            LifecycleHookName=f"theirs-{number}",
            LifecycleTransition="autoscaling:EC2_INSTANCE_TERMINATING",
        )
    with pytest.raises(ClientError, match="add it to skip_groups"):
        install("finder", **finding, cluster_access="manual")
    assert hooks() == []

    install("finder", **finding, cluster_access="manual", skip_groups="*-crowded")
    assert hooks() == [("-found", 7200)]
    world.close()
    destroy(box, "finder")
    assert (hooks(), len(crowded.hooks)) == ([], 50)


def test_the_sandbox_names_what_it_does_not_model(box):
    with pytest.raises(Exception, match="the sandbox does not model autoscaling:DescribePolicies"):
        box.client("autoscaling").describe_policies()
    with pytest.raises(Exception, match="does not model PlacementGroup"):
        box.client("autoscaling").create_auto_scaling_group(
            AutoScalingGroupName="spot", MinSize=0, MaxSize=1, PlacementGroup="close"
        )
