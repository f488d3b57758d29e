"""Groups that are found by tag: the sweep notices them, and the hook keeper puts our hooks on and takes them off."""

import json
from unittest import mock

import pytest
from rolling import gone, line, play

from node_drainer.groups import keeper as keeping
from node_drainer.outside.clients import Clients
from node_drainer.settings import Installation
from node_drainer_sandbox.aws.groups import LifecycleHook
from stand_ins import Killed
from world import CLUSTER_TAG, sample

THEIRS = LifecycleHook("Terminate-LC-Hook", heartbeat=1800)


@pytest.fixture
def world(world_of, found, monkeypatch):
    made = world_of(found)
    monkeypatch.setattr(made.fleet, "groups", dict(made.fleet.groups))
    made.fleet.groups[made.group].hooks.clear()
    keeper(made).install()
    made.forget()
    return made


def keeper(world, **settings):
    """In this process, with the deployed keeper's role."""
    function = world.box.functions.get(world.deployed.settings["hook_keeper"])
    installation = Installation.model_validate(world.deployed.settings | settings)
    return keeping.Keeper(Clients(installation, world.aws(function), world.clock))


def sweep(world):
    """A sweep, and the deployed keeper if it was called."""
    answer, sent = world.sweep()
    for event in sent:
        if "suspects" in event:
            assert world.box.functions.invoke(world.deployed.settings["hook_keeper"], json.dumps(event).encode()) == (
                b"null",
                False,
            )
    return answer


def tagged(world, name, **options):
    return world.box.add_group(name, **{"tags": dict(CLUSTER_TAG)} | options)


def warnings(world):
    return {each["name"]: each["message"] for each in world.handle({"command": "check"})["warnings"]}


def test_a_new_group_is_hooked_by_the_next_sweep_and_its_nodes_are_drained(world):
    group = tagged(world, "eks-workers-20c5", hooks={THEIRS.name: THEIRS})
    assert sweep(world)["problems"] == []
    assert group.hooks.keys() == {THEIRS.name, world.runtime.installation.hook}
    world.pod("kafka-0", instance := world.fleet.add(group.name))

    assert (world.drain(instance)["outcome"], world.pods()) == ("drained", [])

    assert (group.hooks[THEIRS.name], sweep(world)["problems"]) == (THEIRS, [])


def test_check_warns_of_a_pattern_that_skips_no_group(world):
    assert "skip-* matches none" in warnings(world)["skip_groups"]
    tagged(world, "skip-me")
    assert "skip_groups" not in warnings(world)


def test_a_group_that_is_made_again_under_the_same_name_is_hooked_again(world):
    for name in "abcdefgh":  # More than a sweep samples.
        tagged(world, name)
    sweep(world)
    for name in "abcdefgh":
        world.fleet.delete_group(name, force=False)
    again = [tagged(world, name) for name in "abcdefgh"]
    sweep(world)
    assert all(group.hooks for group in again)


def test_a_group_that_loses_its_tag_loses_our_hook_and_no_other(world):
    group = tagged(world, "leaves", hooks={THEIRS.name: THEIRS})
    sweep(world)
    group.tags.clear()
    sweep(world)
    assert (group.hooks, sweep(world)["problems"]) == ({THEIRS.name: THEIRS}, [])


def test_a_deleted_group_is_forgotten(world):
    tagged(world, "brief")
    sweep(world)
    world.fleet.delete_group("brief", force=False)
    sweep(world)
    assert world.sweep() == ({"ok": True, "problems": [], "results": []}, [])


@pytest.mark.parametrize("tampered", [{}, {"heartbeat": 30}])
def test_a_hook_that_someone_deleted_or_changed_is_put_right(world, tampered):
    hooks = world.fleet.groups[world.group].hooks
    [ours] = hooks.values()
    hooks.clear()
    hooks |= {ours.name: LifecycleHook(ours.name, **tampered)} if tampered else {}
    sweep(world)
    assert hooks == {ours.name: ours}


def test_other_groups_get_no_hook_and_check_says_why(world):
    others = {
        "untagged": ({}, {}, "lacks the tag kubernetes.io/cluster/sandbox"),
        "staging": (CLUSTER_TAG | {"eks:cluster-name": "staging"}, {}, "belongs to cluster staging"),
        "skip-gpu": (CLUSTER_TAG, {}, "skip_groups"),
        "operated": (CLUSTER_TAG, {"Operator": {"Principal": "eks.amazonaws.com"}}, "Another AWS service"),
    }
    groups = [world.box.add_group(name, 1, tags=tags, inert=inert) for name, (tags, inert, _) in others.items()]

    sweep(world)

    assert [group.hooks for group in groups] == [{}] * 4
    said = warnings(world)
    assert [name for name, (*_, why) in others.items() if why not in said[f"uncovered {name}"]] == []


def test_events_and_commands_for_a_group_that_is_not_ours_touch_nothing(world):
    hook = LifecycleHook(world.runtime.installation.hook)
    instance = world.fleet.add(world.box.add_group("untagged", hooks={hook.name: hook}).name)
    events = [world.notice(instance), {"command": "drain", "node": instance.node}, world.terminate(instance)]
    events.append(sample("plan") | {"group": "untagged"})
    assert ({world.handle(each)["outcome"] for each in events}, world.writes()) == ({"ignored"}, [])


def test_iam_keeps_both_functions_off_a_group_without_the_tag(world):
    world.box.add_group("untagged")
    named = {"AutoScalingGroupName": "untagged", "LifecycleHookName": "any"}
    its = world.aws(world.box.functions.get(world.deployed.settings["hook_keeper"]))
    with pytest.raises(Exception, match="AccessDenied"):
        its["autoscaling"].put_lifecycle_hook(**named, LifecycleTransition=THEIRS.transition)
    with pytest.raises(Exception, match="AccessDenied"):
        world.aws()["autoscaling"].complete_lifecycle_action(**named, LifecycleActionResult="CONTINUE")


def test_an_idle_sweep_of_200_groups_makes_a_handful_of_calls(world):
    groups = [tagged(world, f"pool-{number}") for number in range(199)]
    keeper(world).install()
    assert all(group.hooks for group in groups)
    world.sweep()
    world.forget()

    assert world.sweep() == ({"ok": True, "problems": [], "results": []}, [])

    assert len(world.calls()) == 9


def test_a_group_that_cannot_be_hooked_is_reported_and_holds_up_no_other(world):
    tagged(world, "crowded", hooks={f"theirs-{n}": LifecycleHook(f"theirs-{n}") for n in range(50)})
    fine = tagged(world, "fine")
    sweep(world)
    [problem] = sweep(world)["problems"]
    assert (len(fine.hooks), "crowded" in problem, "add it to skip_groups" in problem) == (1, True, True)
    with pytest.raises(keeping.Unhooked, match="crowded"):
        keeper(world, on_timeout="abandon").install()

    keeper(world).install()  # CloudFormation's rollback. If that failed too, the stack would take no other update.

    assert [hook.default for hook in fine.hooks.values()] == ["CONTINUE"]
    assert sweep(world)["problems"] == [problem]


def test_a_deployment_that_is_denied_for_many_groups_says_so_before_its_time_is_up(world):
    for number in range(40):
        tagged(world, f"pool-{number}")
    world.fail("autoscaling:PutLifecycleHook", code="AccessDenied", status=403)
    world.clock.skips_waits, began = True, world.clock.now()
    with pytest.raises(keeping.Unhooked, match="AccessDenied"):
        keeper(world, on_timeout="abandon").install()
    assert world.clock.now() - began < 900


@pytest.mark.parametrize("was", ["found", "named"])
def test_settings_that_find_no_group_are_refused_while_a_group_has_our_hook(world, was):
    group = world.fleet.groups[world.group]
    if was == "named":
        keeper(world).uninstall()
        group.hooks[world.name] = LifecycleHook(world.name)
    before = dict(group.hooks)
    with pytest.raises(keeping.Unhooked, match=r"No group .* tagged team:web.* found would lose"):
        keeper(world, group_tags="team:web").install()
    assert group.hooks == before


def test_a_rollback_to_settings_that_find_no_group_goes_through(world):
    keeper(world).uninstall()
    keeper(world, group_tags="mistyped").install()
    tagged(world, "crowded", hooks={f"theirs-{n}": LifecycleHook(f"theirs-{n}") for n in range(50)})
    with pytest.raises(keeping.Unhooked, match="crowded"):
        keeper(world).install()
    keeper(world, group_tags="mistyped").install()
    assert world.fleet.groups[world.group].hooks == {}


def test_a_first_deployment_may_come_before_its_groups(world):
    keeper(world).uninstall()
    keeper(world, group_tags="team=ml").install()
    group = tagged(world, "ml", tags=CLUSTER_TAG | {"team": "ml"})
    keeper(world, group_tags="team=ml").catch_up([])
    assert len(group.hooks) == 1


def test_a_list_that_misses_a_group_once_does_not_cost_it_its_hook(world):
    with mock.patch("node_drainer.aws.groups.tagged", return_value=[]):
        keeper(world).catch_up([])
    assert world.fleet.groups[world.group].hooks


def test_a_keeper_that_comes_late_or_has_old_settings_changes_nothing(world):
    group = world.fleet.groups[world.group]
    keeper(world, on_timeout="abandon").install()
    keeper(world).catch_up([group.name])
    assert [hook.default for hook in group.hooks.values()] == ["ABANDON"]
    keeper(world, on_timeout="abandon").uninstall()
    keeper(world, on_timeout="abandon").catch_up([group.name])
    assert group.hooks == {}


def test_uninstalling_waits_for_a_keeper_at_work_and_removes_what_that_one_put(world):
    group, removing = tagged(world, "late"), []

    def uninstall_meanwhile(call):
        if call.action == "autoscaling:PutLifecycleHook" and not removing:
            world.forget()
            removing.append(world._pool.submit(keeper(world).uninstall))
            # It has found the ledger locked, and is trying again.
            world.wait(lambda: len(world.calls("dynamodb:GetItem")) >= 2 or removing[0].done())

    world.box.gateway.fault = uninstall_meanwhile
    keeper(world).catch_up([])
    removing[0].result(60)
    assert group.hooks == {}


def test_a_hook_put_by_a_keeper_that_was_then_killed_is_still_removed(world):
    group, dying = tagged(world, "late"), keeper(world)
    put = dying._set_hooks

    def put_and_die(*arguments):
        put(*arguments)
        raise Killed

    with mock.patch.object(dying, "_set_hooks", put_and_die), pytest.raises(Killed):
        dying.catch_up([])
    group.tags.clear()
    assert group.hooks
    world.clock.skips_waits = True
    keeper(world).uninstall()
    assert group.hooks == {}


def test_hooks_go_even_if_the_table_is_lost(world):
    world.fail("dynamodb", code="ResourceNotFoundException")
    world.clock.skips_waits = True
    keeper(world).uninstall()
    assert world.fleet.groups[world.group].hooks == {}


def test_finding_no_group_is_a_problem(world, monkeypatch):
    monkeypatch.setattr(world.fleet.groups[world.group], "tags", {})
    failed = [each["message"] for each in world.handle({"command": "check"})["checks"] if not each["ok"]]
    assert failed == sweep(world)["problems"]
    assert "No group was found among those tagged kubernetes.io/cluster/sandbox" in failed[0]


def test_a_freeze_covers_a_group_that_is_found_later(world):
    assert world.handle({"command": "pause", "all": True, "caller": "ann"})["outcome"] == "stopped"
    world.group = world.box.add_group("later", tags=dict(CLUSTER_TAG)).name
    sweep(world)
    world.pod("app", instance := world.node())
    world.node()
    world.fleet.terminate(instance)
    play(world, lambda: "by ann, as every group is" in line(world).paused)
    assert world.evictions() == []
    assert world.handle({"command": "unpause", "all": True})["outcome"] == "resumed"
    play(world, lambda: gone([instance]))
