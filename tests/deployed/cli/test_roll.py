"""`node-drainer roll`, through the deployed bundle and the sandbox's instance refresh."""

import csv
import json
import time
from types import SimpleNamespace

import pytest

from node_drainer.launch.fitness import STARTUP
from node_drainer.rollouts.store import Store
from node_drainer_cli.tasks import roll
from node_drainer_dev.bench.watcher import Watcher
from node_drainer_sandbox.cluster import pod_status, workloads

OUTGOING = "node-drainer/outgoing"


@pytest.fixture
def world(full, monkeypatch):
    monkeypatch.setattr(roll, "POLL_SECONDS", 0.1)
    full.redeploy(
        monkeypatch, required_daemon_sets=[f"{full.namespace}/cni"], load_balancer_hold="1s", recovery_timeout="8s"
    )
    full.box.bus.delivering = True
    return full


def cluster(world, nodes=2):
    instances = [world.node() for _ in range(nodes)]
    world.workload("DaemonSet", "cni", tolerations=[{"operator": "Exists"}])
    world.ready(nodes)
    return instances


def tainted(world):
    return {each["metadata"]["name"] for each in world.kube.items("Node") if OUTGOING in str(each["spec"])}


def test_a_roll_kills_no_pod_leaves_no_deployment_without_one_and_moves_each_pod_once(world, cli, monkeypatch):
    group, old = world.fleet.groups[world.group], [world.node() for _ in range(3)]
    world.workload("DaemonSet", "cni", start=1, tolerations=[{"operator": "Exists"}])
    for kind, name, replicas in [("Deployment", "single", 1), ("Deployment", "web", 4), ("StatefulSet", "db", 3)]:
        world.workload(kind, name, replicas, start=1, stop=1)
    world.kube.create(workloads.service(world.namespace, "web", type="NodePort"))
    for name in ("web", "db"):
        world.kube.create(workloads.budget(world.namespace, name, maxUnavailable=1))
    world.ready(11)
    monkeypatch.setattr(group, "ready_after", 0.5)
    monkeypatch.setattr(group, "taints", (STARTUP,))
    watcher = Watcher(world.kube, world.namespace)

    code, out, _ = cli("roll", world.group, "-y", "-o", "json", stack="complete")

    report, measured = json.loads(out), watcher.close()
    assert (code, report["status"]) == (0, "Successful")
    assert sorted(each["outcome"] for each in report["results"]) == ["admitted"] * 3 + ["drained"] * 3
    assert ([each.killed for each in old], measured.moves, measured.outages) == ([[]] * 3, 1, {})


def test_all_leaves_managed_node_groups_out(world, cli, monkeypatch):
    monkeypatch.setitem(world.fleet.groups[world.group].tags, "eks:nodegroup-name", "general")
    code, out, _ = cli("roll", "--all", "--yes", stack="complete")
    assert (code, "Left out" in out, world.box.refreshes.all) == (1, True, [])


def test_it_does_not_warn_of_the_room_that_its_new_nodes_bring(world, cli):
    cluster(world, nodes=1)
    world.workload("Deployment", "web", 2)
    world.ready(3)
    assert ["no-room" in cli(command, world.group, stack="complete")[1] for command in ("plan", "roll")] == [
        True,
        False,
    ]


def test_a_blocker_or_no_confirmation_changes_nothing(world, cli):
    instance, _ = cluster(world)
    assert cli("roll", world.group, stack="complete")[0] == 2
    world.stuck(instance)
    code, out, _ = cli("roll", world.group, "--yes", stack="complete")
    assert (code, "blocker" in out) == (1, True)
    assert (world.box.refreshes.all, world.writes()) == ([], [])


def at_each_poll(monkeypatch, step):
    """Run `step` each time that the roll has looked and is about to wait."""
    give_up = time.monotonic() + 300

    def sleep(seconds):
        assert time.monotonic() < give_up, "the roll does not end"
        step()
        time.sleep(seconds)

    monkeypatch.setattr(roll, "time", SimpleNamespace(time=time.time, monotonic=time.monotonic, sleep=sleep))


def pass_the_deadline(world, cause):
    """The bundle runs on real time, so a sweep on the injected clock ends the action."""
    if not world.box.clock.offset and any(each.cause == cause and each.node for each in world.records()):
        world.box.bus.delivering = False
        world.jump(650)
        world.sweep()


def test_a_rejected_node_cancels_the_refresh_and_the_taints_go(world, cli, monkeypatch):
    old, seen = cluster(world), set()
    monkeypatch.setattr(world.fleet.groups[world.group], "image", "bad")
    monkeypatch.setattr(world.fleet.groups[world.group], "ready_after", None)
    at_each_poll(monkeypatch, lambda: (seen.update(tainted(world)), pass_the_deadline(world, "launch")))

    code, out, _ = cli("roll", world.group, "--yes", stack="complete")

    assert (code, world.box.refreshes.all[0].status) == (1, "Cancelled")
    assert "not Ready" in out
    assert (seen, tainted(world)) == ({each.node for each in old}, set())
    assert {each.state for each in old} == {"InService"}


def test_run_again_it_attaches_and_exits_when_trouble_pauses_the_group(world, cli, monkeypatch):
    first, second = cluster(world)
    group = world.fleet.groups[world.group]
    monkeypatch.setattr(group, "image", "bad")
    monkeypatch.setattr(group, "ready_after", None)
    monkeypatch.setattr(pod_status, "back_off", lambda restarts: 0.3 if restarts < 3 else 300)

    def interrupt():
        raise KeyboardInterrupt

    at_each_poll(monkeypatch, interrupt)
    code, _, error = cli("roll", world.group, "--yes", "--region", "us-east-1", stack="complete")
    assert (code, tainted(world)) == (130, {first.node, second.node})
    assert "`node-drainer roll complete --cancel --region us-east-1 --stack complete`" in error
    assert "options cannot change it" in cli("roll", world.group, "--soak", "1h", stack="complete")[2]
    assert "The instance refresh of complete is" in cli("status", stack="complete")[1]
    world.workload("Deployment", "web", 4, annotations={"sandbox/crashes-on-image": "bad"})
    world.ready(6)
    [new] = world.wait(lambda: world.fleet.members(world.group, "Pending:Wait"))
    group.ready_after = 0
    world.box.kubelets.become_ready(new.node)
    at_each_poll(monkeypatch, lambda: None)

    code, out, _ = cli("roll", world.group, stack="complete")

    assert (code, out.startswith("Attached"), "Group complete is paused" in out) == (1, True, True)
    assert "unschedulable" not in world.node_of(second)["spec"]


def test_a_roll_in_which_a_node_was_not_drained_is_no_success(world, cli, monkeypatch):
    [instance] = cluster(world, nodes=1)
    world.pod("job", instance, annotations={"karpenter.sh/do-not-disrupt": "true"}, restartPolicy="Never")

    def release():
        if any(each.instance_id == instance.id and each.node for each in world.records()):
            world.handle({"command": "complete", "instance_id": instance.id})

    at_each_poll(monkeypatch, release)

    code, out, _ = cli("roll", world.group, "--yes", stack="complete")

    assert (code, world.box.refreshes.all[0].status) == (1, "Successful")
    assert f"{instance.node} ended as released" in out


@pytest.fixture
def two_groups(world_of, plain, monkeypatch):
    """The default installation, with both of its groups due for a new image."""
    made = world_of(plain)
    monkeypatch.setattr(roll, "POLL_SECONDS", 0.1)
    made.old = {name: [made.fleet.add(name), made.fleet.add(name)] for name in ("workers", "batch")}
    for name in made.old:
        monkeypatch.setattr(made.fleet.groups[name], "image", "v2")
    made.redeploy(monkeypatch, recovery_timeout="8s")
    made.box.bus.delivering = True
    return made


def test_all_groups_roll_in_turn_and_their_report_outlives_the_terminal(two_groups, cli, monkeypatch):
    world, seen = two_groups, []
    monkeypatch.setattr(world.box.refreshes, "waits_for_hooks", True)
    kept = world.fleet.add("workers")
    world.kube.patch("Node", None, kept.node, {"spec": {"unschedulable": True}})
    world.workload("Deployment", "web", 1)
    world.ready(1)
    at_each_poll(monkeypatch, lambda: seen.append(tainted(world)))

    code, out, _ = cli("roll", "--all", "--skip-matching", "--batch", "2", "--yes")

    assert (code, kept.state, tainted(world)) == (0, "InService", set())
    assert seen[0] >= {each.node for each in world.old["workers"]}
    for fact in (
        "cluster sandbox (account 123456789012",
        "with image v2",
        "1 of its 3 nodes",
    ):
        assert fact in out
    changes = [each for each in out.partition("Rollout of")[0].splitlines() if each.startswith("ip-") and ": " in each]
    assert (len(changes) == len(set(changes)) >= 4, "DEADLINE IN" in out) == (True, False)
    first, second = world.box.refreshes.all
    assert (first.group.name, first.batch, second.group.name, second.batch) == ("batch", 2, "workers", 2)

    code, out, _ = cli("roll", "workers", "--attach", "-o", "json")
    assert (code, len(world.box.refreshes.all), json.loads(out)["refresh_id"]) == (0, 2, second.id)
    reports = json.loads(cli("history", "--since", "1h", "-o", "json")[1])["rollouts"]
    assert [(each["old_images"], each["new_images"], len(each["results"])) for each in reports] == [
        (["v1"], ["v2"], 2)
    ] * 2
    assert [name for each in reports for name in each["moved"]] == [f"Deployment {world.namespace}/web"]
    rows = list(csv.DictReader(cli("history", "--group", "batch", "-o", "csv")[1].splitlines()))
    assert sorted(each["outcome"] for each in rows) == ["drained", "drained", "successful"]
    assert {(each["refresh_id"], each["asked_by"][:8]) for each in rows} == {(first.id, "arn:aws:")}
    assert json.loads(cli("history", "--since", "2999-01-01", "-o", "json")[1]) == {"results": [], "rollouts": []}


def test_a_soak_pauses_after_the_first_batch_and_cancel_ends_it_with_the_groups_to_come(two_groups, cli, monkeypatch):
    world, polls_in_the_pause = two_groups, []

    def cancel_in_the_pause():
        [refresh] = world.box.refreshes.all
        if polls_in_the_pause:  # The terminal has had a poll to show it.
            world.handle({"command": "roll", "step": "cancel", "group": "workers", "by": "ann"})
        elif refresh.paused_until:
            stored = Store(world.runtime.table).reports.all(print)
            polls_in_the_pause.extend(each for each in stored if each.status_reason == refresh.reason)

    at_each_poll(monkeypatch, cancel_in_the_pause)

    code, out, _ = cli("roll", "workers", "batch", "--soak", "1h", "--yes")

    [refresh] = world.box.refreshes.all
    assert (code, refresh.preferences["InstanceWarmup"], len(refresh.old)) == (1, 0, 1)
    # The command does not wait for a pass that another invocation is making.
    world.wait(lambda: world.deployed.invoke({"command": "sweep"}) and not tainted(world), "the taints to come off")
    for fact in ("checkpoint delay", "cancelled by ann", "Not started: batch"):
        assert fact in out
    assert cli("roll", "workers", "--cancel")[0] == 1
    assert "Not rolled along with workers: batch" in cli("roll", "--all", "--attach")[1]


def test_refreshes_that_run_side_by_side_are_all_guarded_at_once_and_reported_in_any_order(
    two_groups, cli, monkeypatch
):
    world, seen = two_groups, []
    for name in ("workers", "batch"):
        world.box.refreshes.start(name, {"MinHealthyPercentage": 100, "InstanceWarmup": 600}).started -= len(name)
    first, second = world.box.refreshes.all

    def end_the_warm_up():
        seen.append(tainted(world))
        first.preferences["InstanceWarmup"] = second.preferences["InstanceWarmup"] = 0

    at_each_poll(monkeypatch, end_the_warm_up)

    code, out, _ = cli("roll", "--all", "--attach", "-o", "json")

    assert seen[0] == {each.node for group in world.old.values() for each in group}
    assert (code, [each["refresh_id"] for each in json.loads(out)["rollouts"]]) == (0, [second.id, first.id])


def test_attach_tells_of_a_group_that_was_to_follow_a_refresh_under_way(two_groups, cli, monkeypatch):
    refresh = two_groups.box.refreshes.start("batch", {"MinHealthyPercentage": 100, "InstanceWarmup": 600})

    def interrupt():
        raise KeyboardInterrupt

    at_each_poll(monkeypatch, interrupt)
    assert cli("roll", "--all", "--yes")[0] == 130
    at_each_poll(monkeypatch, lambda: refresh.preferences.update(InstanceWarmup=0))
    code, out, _ = cli("roll", "--all", "--attach")
    assert (code, "Not rolled along with batch: workers" in out) == (1, True)


def test_attach_follows_another_terminal_from_group_to_group(two_groups, cli, monkeypatch):
    world, preferences = two_groups, {"MinHealthyPercentage": 100, "InstanceWarmup": 0}
    world.handle({"command": "roll", "step": "queue", "group": "batch", "next_groups": ["workers"]})
    world.handle({"command": "roll", "step": "queue", "group": "workers"})
    world.box.refreshes.start("batch", preferences)

    def start_the_next():
        if len(world.box.refreshes.all) == 1 and not Store(world.runtime.table).reports.get("batch"):
            world.box.refreshes.start("workers", preferences)

    at_each_poll(monkeypatch, start_the_next)
    code, out, _ = cli("roll", "batch", "workers", "--attach", "-o", "json")
    assert (code, [each["group"] for each in json.loads(out)["rollouts"]]) == (0, ["batch", "workers"])


def test_a_failed_check_stops_it_with_1_even_if_the_cluster_cannot_be_reached(two_groups, cli, monkeypatch):
    monkeypatch.setattr(two_groups.box.eks, "exists", False)
    two_groups.box.functions.cool(two_groups.deployed.function)
    code, out, _ = cli("roll", "workers", "--yes")
    assert (code, "blocker" in out, two_groups.box.refreshes.all) == (1, True, [])


def test_successful_is_never_shown_above_a_drain_that_still_waits(two_groups, cli, monkeypatch):
    world = two_groups
    monkeypatch.setattr(world.box.refreshes, "ends_early", True)
    world.pod(
        "job", last := world.old["batch"][1], annotations={"karpenter.sh/do-not-disrupt": "true"}, restartPolicy="Never"
    )
    polls = []

    def finish_after_two_more_polls():
        if world.box.refreshes.all[0].status == "Successful" and last.state == "Terminating:Wait":
            polls.append(1)
            if len(polls) == 3:
                world.set_status("job", phase="Succeeded")

    at_each_poll(monkeypatch, finish_after_two_more_polls)

    code, out, _ = cli("roll", "batch", "--yes")

    assert (code, "have yet to drain" in out) == (0, True), out
    assert "Successful" not in "".join(out.splitlines()[:-1])


def test_the_preflight_names_what_would_stall_a_refresh_and_goes_on_without_a_missing_group(
    two_groups, cli, monkeypatch
):
    world, scaling = two_groups, two_groups.box.client("autoscaling")
    protected, standby = world.old["workers"]
    named = {"AutoScalingGroupName": "workers"}
    monkeypatch.delitem(world.fleet.groups, "batch")
    world.fleet.instances = {each.id: each for each in (protected, standby)}
    monkeypatch.setattr(protected.group, "suspended", {"Launch"})
    scaling.set_instance_protection(**named, InstanceIds=[protected.id], ProtectedFromScaleIn=True)
    scaling.enter_standby(**named, InstanceIds=[standby.id], ShouldDecrementDesiredCapacity=True)

    code, out, error = cli("roll", "workers", "--yes")

    assert (code, world.box.refreshes.all, "--ignore-blockers" in error) == (1, [], True)
    for fact in (f"scale-in: {protected.id}", f"standby: {standby.id}", "suspended Launch"):
        assert fact in out
    assert "warning There is no group batch" in out

    protected.group.suspended.clear()
    at_each_poll(monkeypatch, lambda: world.box.refreshes.all[0].stuck_since and world.jump(3600))
    code, out, _ = cli("roll", "workers", "--yes", "--ignore-blockers")
    assert (code, "is Failed. Waiting for" in out) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("roll", 2, "or else give --all"),
        ("roll workers --batch 0", 2, "like 2 or 25%"),
        ("roll workers --soak 5", 2, "give it a unit"),
        ("roll workers --attach --soak 5m", 2, "start no refresh"),
        ("roll workers --attach", 1, "none is on record"),
        ("history --since yesterday", 2, "Write 2026-03-31"),
        ("history --group wrokers", 2, "none of our groups"),
        ("status -o csv", 2, "Only history"),
    ],
)
def test_a_mistake_starts_nothing(two_groups, cli, arguments, code, message):
    answer = cli(*arguments.split())
    assert (answer[0], message in answer[2], two_groups.box.refreshes.all) == (code, True, [])


def test_the_sandbox_refuses_a_preference_that_it_does_not_model(two_groups):
    with pytest.raises(Exception, match="does not model the preference BakeTime"):
        two_groups.box.client("autoscaling").start_instance_refresh(
            AutoScalingGroupName="batch", Preferences={"BakeTime": 1}
        )


def test_attach_follows_a_rolling_update_that_has_returned_and_says_how_far_it_is(two_groups, cli, monkeypatch):
    world = two_groups
    for number, instance in enumerate(world.old["workers"]):
        world.pod(f"slow-{number}", instance, stop=4)
    update = world.box.updates.start("workers", "v3")
    world.wait(lambda: update.done and world.evictions())
    at_each_poll(monkeypatch, lambda: None)

    code, out, errors = cli("roll", "workers", "--attach")

    assert (code, world.fleet.open_actions()) == (0, []), errors
    assert "1 of 2 replaced, about 1 min left" in " ".join(out.split())


def test_status_shows_who_paused_every_group_and_until_when(two_groups, cli):
    assert [cli("pause", *more)[0] for more in ([], ["workers", "--all"], ["--all", "--until", "3d"])] == [2, 2, 0]
    freeze = json.loads(cli("status", "-o", "json")[1])["freeze"]
    assert f"paused by {freeze['by']}, until {freeze['until']}" in " ".join(cli("status")[1].split())
    assert [cli("unpause", "--all")[0] for _ in range(2)] == [0, 1]
    assert json.loads(cli("status", "-o", "json")[1])["freeze"] is None
