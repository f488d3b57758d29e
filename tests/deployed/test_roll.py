"""`node-drainer roll`, through the deployed bundle and the sandbox's instance refresh."""

import json
import time
from types import SimpleNamespace

import pytest

from node_drainer.launch.fitness import STARTUP
from node_drainer_cli import roll
from node_drainer_sandbox.scenarios.bench import rollout

OUTGOING = "node-drainer/outgoing"


@pytest.fixture
def world(full, monkeypatch):
    monkeypatch.setattr(roll, "POLL_SECONDS", 0.1)
    full.redeploy(monkeypatch, required_daemon_sets=[f"{full.namespace}/cni"], load_balancer_hold="1s")
    full.box.bus.delivering = True
    return full


def cluster(world, nodes=2):
    instances = [world.node() for _ in range(nodes)]
    for instance in instances:  # EC2 gives launch times in whole seconds, so old nodes must be older than that.
        instance.launched -= 60
    world.workload("DaemonSet", "cni", tolerations=[{"operator": "Exists"}])
    world.ready(nodes)
    return instances


def tainted(world):
    return {each["metadata"]["name"] for each in world.kube.items("Node") if OUTGOING in str(each["spec"])}


def test_a_roll_kills_no_pod_darkens_no_deployment_and_moves_each_pod_once(world, cli, monkeypatch):
    group = world.fleet.groups[world.group]
    for name, value in {"GROUP": world.group, "NODES": 3, "READY_SECONDS": 0.5}.items():
        monkeypatch.setattr(rollout, name, value)
    monkeypatch.setattr(group, "ready_after", 0)
    rollout.populate(world.box, world.namespace)
    monkeypatch.setattr(group, "taints", (STARTUP,))
    ran = []

    measured = rollout.measure(
        world.box, world.namespace, lambda _: ran.extend(cli("roll", world.group, "-y", "-o", "json", stack="complete"))
    )

    code, report = ran[0], json.loads(ran[1])
    assert (code, report["status"]) == (0, "Successful")
    assert sorted(each["outcome"] for each in report["results"]) == ["admitted"] * 3 + ["drained"] * 3
    assert (measured.killed, set(measured.moves.values())) == (0, {1})
    assert not any(seconds for name, seconds in measured.dark.items() if name != "db")


def test_a_blocker_or_no_confirmation_changes_nothing(world, cli):
    instance, _ = cluster(world)
    assert cli("roll", world.group, stack="complete")[0] == 2
    world.stuck(instance)
    code, out, _ = cli("roll", world.group, "--yes", stack="complete")
    assert (code, "blocker" in out) == (1, True)
    assert (world.box.refreshes.all, world.writes()) == ([], [])


def at_each_poll(monkeypatch, step):
    """Run `step` each time that the roll has looked and is about to wait."""
    clock = SimpleNamespace(time=time.time, sleep=lambda seconds: (step(), time.sleep(seconds)))
    monkeypatch.setattr(roll, "time", clock)


def pass_the_deadline(world, cause):
    """The bundle runs on real time, so a sweep on the injected clock ends the action."""
    if not world.box.clock.offset and any(each.cause == cause and each.node for each in world.records()):
        world.box.bus.delivering = False
        world.jump(650)
        world.sweep()


def test_a_rejected_node_cancels_the_refresh_and_the_taints_go(world, cli, monkeypatch):
    old, seen = cluster(world), set()
    monkeypatch.setattr(world.fleet.groups[world.group], "ready_after", None)
    at_each_poll(monkeypatch, lambda: (seen.update(tainted(world)), pass_the_deadline(world, "launch")))

    code, out, _ = cli("roll", world.group, "--yes", stack="complete")

    assert (code, world.box.refreshes.all[0].status) == (1, "Cancelled")
    assert "ended as rejected" in out
    assert (seen, tainted(world)) == ({each.node for each in old}, set())
    assert {each.state for each in old} == {"InService"}


def test_run_again_it_attaches_and_cancels_at_a_timed_out_drain(world, cli, monkeypatch):
    first, second = cluster(world)
    world.redeploy(monkeypatch, drain_timeout="10m", launch_timeout="1h", on_timeout="continue")
    group = world.fleet.groups[world.group]
    monkeypatch.setattr(group, "ready_after", None)

    def interrupt():
        raise KeyboardInterrupt

    at_each_poll(monkeypatch, interrupt)
    assert (cli("roll", world.group, "--yes", stack="complete")[0], tainted(world)) == (130, set())
    world.stuck(first)
    [new] = world.wait(lambda: world.fleet.members(world.group, "Pending:Wait"))
    world.box.kubelets.become_ready(new.node)
    world.wait(lambda: first.state == "Terminating:Wait")
    seen = set()
    at_each_poll(monkeypatch, lambda: (seen.update(tainted(world)), pass_the_deadline(world, "termination")))

    code, out, _ = cli("roll", world.group, stack="complete")

    assert (code, [each.status for each in world.box.refreshes.all]) == (1, ["Cancelled"])
    assert out.startswith("Attached")
    assert f"{first.node} ended as timed-out" in out
    assert (second.state, second.node in seen, new.node in seen) == ("InService", True, False)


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
