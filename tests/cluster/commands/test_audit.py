"""The warnings of `check`, and what goes on when one named group is missing."""

import pytest

from node_drainer_sandbox.cluster.kubelet import node_manifest
from world import CLUSTER_TAG


@pytest.fixture(autouse=True)
def own_groups(box, plain, complete, monkeypatch):
    monkeypatch.setattr(box.fleet, "groups", dict(box.fleet.groups))


def check(world):
    answer = world.handle({"command": "check"})
    findings = {each["name"]: each["message"] for each in answer["checks"]}
    return answer["ok"], findings, {each["name"]: each["message"] for each in answer["warnings"]}


def test_groups_that_are_not_listed_are_named_and_other_kinds_of_node_only_counted(world):
    world.node()
    broker = world.fleet.add(world.box.add_group("kafka").name)
    world.box.add_group("empty", tags=CLUSTER_TAG)
    kinds = [{"eks.amazonaws.com/compute-type": "fargate"}, {"karpenter.sh/nodepool": "default"}]
    for number, labels in enumerate([*kinds, kinds[1] | {"eks.amazonaws.com/compute-type": "auto"}]):
        manifest = node_manifest(f"other-{number}", f"i-0000000{number}")
        manifest["metadata"]["labels"] |= labels
        world.kube.create(manifest)

    ok, findings, warnings = check(world)

    assert ok
    assert findings["coverage"] == (
        "Our groups hold 1 of the cluster's 5 nodes. "
        "The others: 1 in other groups, 1 of Auto Mode, 1 of Karpenter, 1 on Fargate."
    )
    assert broker.node in warnings["uncovered kafka"]
    assert "Add it to auto_scaling_groups" in warnings["uncovered empty"]
    assert not any("other-" in each for each in warnings.values())


def test_each_weakness_of_the_set_up_is_a_warning_until_it_is_mended(world, monkeypatch):
    workers, batch = world.fleet.groups["workers"], world.fleet.groups["batch"]
    monkeypatch.setattr(workers, "inert", {"TargetGroupARNs": ["arn:web"]})
    monkeypatch.setattr(batch, "suspended", {"Launch", "AZRebalance"})

    ok, _, warnings = check(world)

    warnings.pop("uncovered found", None)
    assert (ok, sorted(warnings)) == (True, ["alarms", "load balancers workers", "suspended batch"])
    assert "a pause cannot keep it in" in warnings["load balancers workers"]
    for group in (workers, batch):
        monkeypatch.setattr(group, "inert", {})
        monkeypatch.setattr(group, "suspended", {"AZRebalance"})
    assert check(world)[2].keys() <= {"uncovered found", "alarms"}


def test_a_group_whose_instances_match_no_node_is_named(world):
    world.node()
    world.fleet.add("batch", joins=False)
    ok, findings, _ = check(world)
    assert (ok, "Group batch has no node at all" in findings["nodes"], "workers" in findings["nodes"]) == (
        False,
        True,
        False,
    )


@pytest.mark.parametrize(("flags", "warned"), [([], True), (["--status-taint=node-drainer/unhealthy"], False)])
def test_an_autoscaler_that_would_copy_our_taint_is_warned_of(full, flags, warned):
    full.configure(required_daemon_sets=["kube-system/unused"])
    container = {"name": "main", "image": "autoscaler", "command": ["./cluster-autoscaler", *flags]}
    full.pod("autoscaler", full.node(), app="cluster-autoscaler", containers=[container])
    assert ("--status-taint=node-drainer/unhealthy" in check(full)[2].get("cluster-autoscaler", "")) == warned


def test_a_plan_goes_on_without_a_missing_group_and_warns(world):
    instance = world.node()
    del world.fleet.groups["batch"]
    planned = world.handle({"command": "plan"})
    assert (planned["ok"], [each["node"] for each in planned["results"]]) == (True, [instance.node])
    assert [(each["severity"], each["subject"]) for each in planned["problems"]] == [("warning", "Group batch")]
