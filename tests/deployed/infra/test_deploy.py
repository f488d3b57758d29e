"""The real cdk CLI, the real template and the real bundle."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from installing import cdk, destroy, inventory, rbac_names, stack_of
from node_drainer import installer
from node_drainer.kube import rbac
from node_drainer.launch.fitness import STARTUP
from node_drainer.settings import Installation
from node_drainer_sandbox.processes import SandboxError, until
from node_drainer_sandbox.scenarios.observer import Observer
from node_drainer_sandbox.scenarios.rollout import rolling_update

HOOK, WAIT = "AWS::AutoScaling::LifecycleHook", "Custom::NodeDrainerChange"


def test_a_rolling_update_drains_every_node_before_it_goes(world, monkeypatch):
    old = [world.node() for _ in range(3)]
    world.workload("Deployment", "web", 4, start=0.1, stop=0.1)
    world.workload("DaemonSet", "agent")
    world.budget("web", maxUnavailable=1)
    world.ready(7)
    observer = Observer(world.box, {"web": 3}, drain_timeout=3600)
    world.box.bus.delivering = True

    monkeypatch.setattr(world.fleet.groups[world.group], "image", "v1")
    rolling_update(world.box, world.group, "v2")

    observer.close()
    assert observer.violations() == []
    assert [(each.state, each.killed) for each in old] == [("Terminated", [])] * 3
    assert world.box.gateway.denied == []
    function = world.deployed.function
    world.wait(lambda: not world.box.functions.busy)
    lines = world.box.functions.logs(function)
    assert {each["instance_id"] for each in lines if each.get("outcome") == "drained"} >= {each.id for each in old}
    assert any("_aws" in each and "DrainSeconds" in each for each in lines)


def test_hooks_come_last_and_go_first_an_update_takes_rights_away_and_destroy_leaves_nothing(box):
    before, roles = inventory(box), rbac_names(box)
    box.journal.clear()
    cdk(box, "deploy", stack_of(box, "lifecycle"))
    name = box.deployed("lifecycle").settings["name"]
    assert box.journal[-2:] == [("create", HOOK), ("create", WAIT)]
    assert rbac_names(box) - roles == {name, f"{name}-writes", f"{name}-nodes"}
    assert "delete" in str(box.kube.get("ClusterRole", None, name)["rules"])

    box.journal.clear()
    cdk(box, "deploy", stack := stack_of(box, "lifecycle", on_timeout="continue", keep_available=False))
    assert "delete" not in str(box.kube.get("ClusterRole", None, name)["rules"])
    assert rbac_names(box) - roles == {name}
    assert HOOK not in [kind for _, kind in box.journal]

    box.journal.clear()
    cdk(box, "destroy", stack)
    assert box.journal[:2] == [("delete", WAIT), ("delete", HOOK)]
    assert inventory(box) == before
    assert rbac_names(box) == roles


@pytest.mark.parametrize("change", ["disabling", "uninstalling"])
def test_a_change_of_the_stack_waits_for_the_drain_and_leaves_no_mark(box, install, world_of, change):
    world = world_of(install(change, alarm_email="on-call@example.com"))
    world.stuck(instance := world.node())
    other = world.node()
    world.kube.patch("Node", None, other.node, {"spec": {"taints": [STARTUP | {"effect": "PreferNoSchedule"}]}})
    assert "alarms" not in [each["name"] for each in world.deployed.invoke({"command": "check"})["warnings"]]
    box.bus.delivering = True
    world.terminate(instance)
    world.wait_blocked("stuck")

    def is_waiting():
        return sum("Waiter" in each.role for each in world.calls("autoscaling:DescribeLifecycleHooks")) >= 2

    def unstick():
        until(is_waiting, "the guard to wait", 120)
        assert instance.state == "Terminating:Wait"
        world.unstick()

    with ThreadPoolExecutor(1) as pool:
        helper = pool.submit(unstick)
        install(change, enabled=False) if change == "disabling" else destroy(box, change)
    helper.result()

    assert (world.action(instance).ended_by, instance.killed, box.fleet.groups[change].hooks) == ("call", [], {})
    assert world.taints(other) == set()


def test_destroy_succeeds_after_the_cluster_is_gone(box, install, monkeypatch):
    before = inventory(box)
    install("orphan")
    monkeypatch.setattr(box.eks, "exists", False)
    destroy(box, "orphan")
    assert inventory(box) == before


def test_a_missing_group_fails_the_deployment_and_leaves_no_hook_and_the_corrected_one_works(box):
    before = inventory(box)
    with pytest.raises(SandboxError, match="name not found - typo"):
        cdk(box, "deploy", stack_of(box, "misspelt", auto_scaling_groups=["misspelt", "typo"]))
    assert inventory(box) == before
    cdk(box, "deploy", stack_of(box, "misspelt"))
    name = box.deployed("misspelt").settings["name"]
    assert list(box.fleet.groups["misspelt"].hooks) == [name]


def test_manual_access_in_two_steps(box, install, world_of, monkeypatch):
    monkeypatch.setattr(box.eks, "authentication_mode", "CONFIG_MAP")
    deployed = install("manual", cluster_access="manual", enabled=False)
    installation = Installation.model_validate(deployed.settings)
    assert box.fleet.groups["manual"].hooks == {}
    assert "aws-auth" in json.dumps(deployed.invoke({"command": "check"}))

    box.eks.aws_auth[installation.role_arn] = [installation.name]
    for manifest in rbac.manifests(installation, installation.name, by_installer=False):
        box.kube.create(manifest)
    world = world_of(install("manual", cluster_access="manual"))
    world.pod("app", instance := world.node())

    assert world.deployed.invoke(world.terminate(instance))["outcome"] == "drained"
    assert instance.killed == []


def test_an_access_entry_alone_holds_instances_until_the_user_applies_the_rbac(box, install, world_of, cli):
    roles = rbac_names(box)
    world = world_of(install("entry", cluster_access="access-entry"))
    assert rbac_names(box) == roles
    assert "`node-drainer rbac --region us-east-1 --stack entry`" in cli("check", stack="entry")[1]
    world.pod("app", instance := world.node())
    drain = world.start(world.terminate(instance))
    world.wait(lambda: any("forbidden" in each.message for each in world.records()) or world.jump(1))

    for manifest in yaml.safe_load_all(cli("rbac", stack="entry")[1]):
        box.kube.create(manifest)
    world.clock.skips_waits = True

    assert (drain.result(60)["outcome"], instance.killed) == ("drained", [])


@pytest.mark.parametrize(("broken", "remedy"), [("route", "deploy with vpc_id"), ("entry", "Restore its access entry")])
def test_the_installer_fails_with_the_remedy_until_the_function_can_work(world, monkeypatch, broken, remedy):
    # The installer rewrites the role that later tests share, so it must run with the deployed settings.
    world.overrides.clear()
    rules = world.kube.get("ClusterRole", None, world.name)["rules"]
    box, ours = world.box, world.deployed.function
    if broken == "route":
        monkeypatch.setattr(box.eks, "public", False)
        world.cut_route(monkeypatch)
    else:
        monkeypatch.delitem(box.eks.entries, ours.role.arn)
        # A warm process holds a token that the API server still remembers as good.
        box.functions.cool(ours)
    monkeypatch.setattr(installer, "PATIENCE_SECONDS", 0)

    with pytest.raises(installer.NotReady, match=remedy):
        world.run_installer()
    assert world.kube.get("ClusterRole", None, world.name)["rules"] == rules


def test_the_installer_touches_only_what_has_its_label(world):
    class AsAdmin:
        request = staticmethod(world.kube.call)

        def each(self, url, **query):
            return world.kube.call("GET", url, **query)["items"]

        def get(self, url):
            return next(
                (each for each in self.each(url.rpartition("/")[0]) if url.endswith(each["metadata"]["name"])),
                None,
            )

    def role(name, labels):
        world.kube.create({"kind": "ClusterRole", "metadata": {"name": name, "labels": labels}, "rules": []})

    wanted = rbac.manifests(world.runtime.installation, "ours", by_installer=True, fenced=False)
    role("ours", {rbac.INSTALLATION_LABEL: "ours"})
    role("outdated", {rbac.INSTALLATION_LABEL: "ours"})
    role("theirs", {rbac.INSTALLATION_LABEL: "theirs"})
    theirs = world.kube.create(wanted[1] | {"metadata": {"name": "ours"}, "subjects": []})

    installer.reconcile(AsAdmin(), "ours", wanted)

    assert world.kube.get("ClusterRole", None, "ours")["rules"] == wanted[0]["rules"]
    assert world.kube.get("ClusterRole", None, "outdated") is None
    assert world.kube.get("ClusterRole", None, "theirs")
    assert world.kube.get("ClusterRoleBinding", None, "ours") == theirs
