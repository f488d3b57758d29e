"""What happens when time runs out, and under a Spot notice."""

import pytest

from node_drainer.model.clock import from_text
from node_drainer_sandbox.cluster import workloads
from own_namespace import TAINT
from world import by_name, sample, states


@pytest.mark.parametrize(("retains", "state"), [(True, "Terminating:Retained"), (False, "Terminated")])
def test_abandon_keeps_the_instance_if_the_group_retains(world, monkeypatch, retains, state):
    monkeypatch.setattr(world.fleet.groups[world.group], "retain_on_abandon", retains)
    world.configure(on_timeout="abandon", drain_timeout="30s")
    assert world.drain(world.node())["lifecycle_result"] == "CONTINUE"
    world.stuck(instance := world.node())
    drain = world.start(world.terminate(instance))
    world.wait_blocked("stuck")
    world.jump(30)

    result = drain.result(60)

    assert (result["outcome"], result["lifecycle_result"], instance.state) == ("timed-out", "ABANDON", state)
    assert bool(instance.killed) is not retains
    assert world.requests("delete") == []


@pytest.mark.parametrize(("grace", "deleted_at", "given"), [(60, 175, (60, 60)), (600, 120, (110, 120))])
def test_force_deletes_in_time_for_the_grace_period_but_not_in_the_first_half(full, grace, deleted_at, given):
    full.configure(drain_timeout="4m")
    full.stuck(instance := full.node(), stop=600, terminationGracePeriodSeconds=grace)
    drain = full.start(full.terminate(instance))
    full.wait_blocked("stuck")
    full.jump(deleted_at - 20)
    full.passes()
    assert not full.terminating("stuck")
    full.jump(full.action(instance).started + deleted_at - full.clock.now())
    full.wait(lambda: full.terminating("stuck"))
    assert given[0] <= full.get("stuck")["metadata"]["deletionGracePeriodSeconds"] <= given[1]

    full.finish_stopping("stuck")
    result = drain.result(60)

    assert (result["outcome"], result["lifecycle_result"]) == ("timed-out", "CONTINUE")
    assert (states(result), instance.killed) == ({"stuck": ("deleted", "forced")}, [])
    assert "Budget" in by_name(result)["stuck"]["message"]


def test_a_stalled_drain_stays_for_a_deletion_that_falls_due_before_the_next_sweep(full):
    full.stuck(instance := full.node())
    full.handle(full.terminate(instance), seconds=61)
    full.jump(3520)
    drain = full.resume()
    full.passes()
    assert not drain.done()
    full.jump(45)
    assert states(drain.result(60)) == {"stuck": ("deleted", "forced")}


def test_a_later_invocation_remembers_that_a_pod_was_forced(full):
    full.configure(drain_timeout="4m")
    full.stuck(instance := full.node(), stop=600, terminationGracePeriodSeconds=600)
    event = full.terminate(instance)
    assert full.handle(event, seconds=60)["outcome"] == "in-progress"
    full.jump(130)
    assert full.resume(seconds=60.5).result(60)["outcome"] == "in-progress"
    assert full.terminating("stuck")
    full.finish_stopping("stuck")
    result = full.resume().result(60)
    assert (result["outcome"], states(result)) == ("timed-out", {"stuck": ("deleted", "forced")})


def test_a_spot_notice_drains_at_once_with_no_optional_waits(world):
    instance = world.node()
    world.pod("job", instance, annotations={"karpenter.sh/do-not-disrupt": "true"}, restartPolicy="Never")
    world.pod("dns", instance, priorityClassName="system-cluster-critical")
    event = world.notice(instance)

    result = world.handle(event)

    assert (result["outcome"], result["lifecycle_result"]) == ("drained", None)
    assert from_text(result["deadline"]) == from_text(event["time"]) + 120
    assert world.pods(instance) == []
    world.sweep()
    assert TAINT in world.taints(instance)
    world.jump(600)  # The instance was not taken after all.
    world.sweep()
    assert world.taints(instance) == set()


def test_a_spot_notice_waits_for_no_load_balancer_volume_or_spare_replica(full):
    full.configure(keep_available=True)
    instance = full.node()
    full.workload("Deployment", "solo", 1)
    full.ready(1)
    full.pod_with_volume("db", instance)
    full.kube.create(workloads.service(full.namespace, "db", type="NodePort", externalTrafficPolicy="Local"))
    full.node()

    result = full.start(full.notice(instance)).result(60)

    assert (result["outcome"], len(full.evictions()), full.requests("patch", "deployments")) == ("drained", 2, [])


def test_a_spot_notice_hurries_a_drain_that_is_running(world):
    instance = world.node()
    world.pod("job", instance, annotations={"karpenter.sh/do-not-disrupt": "true"}, restartPolicy="Never")
    first = world.start(world.terminate(instance))
    world.wait_marked(instance)

    result = world.handle(world.notice(instance))

    # Both invocations see the node empty, so either may be the one that lets it go.
    assert [each["lifecycle_result"] for each in (result, first.result(60))].count("CONTINUE") == 1
    assert from_text(result["deadline"]) <= world.clock.now() + 120
    assert (instance.killed, len(world.history())) == ([], 1)


def test_a_hook_that_opens_during_a_spot_drain_keeps_the_two_minutes(world):
    world.stuck(instance := world.node())
    spot = world.handle(world.notice(instance), seconds=61)
    world.terminate(instance)
    assert world.resume(seconds=61).result(60)["deadline"] == spot["deadline"]
    world.jump(120)
    assert world.sweep()[0]["results"][0]["lifecycle_result"] == "CONTINUE"


def test_force_under_spot_deletes_within_the_two_minutes(full):
    full.stuck(instance := full.node())
    drain = full.start(full.notice(instance))
    full.wait_blocked("stuck")
    full.jump(85)
    assert states(drain.result(60)) == {"stuck": ("deleted", "forced")}


def test_a_notice_for_another_instance_or_from_yesterday_touches_nothing(world):
    world.box.add_group("unrelated")
    assert world.handle(world.notice(world.fleet.add("unrelated")))["outcome"] == "ignored"
    assert world.handle(sample("spot"))["outcome"] == "ignored"
    event = world.notice(world.node())
    world.jump(86400)
    assert world.handle(event)["outcome"] == "no-action"
    assert world.writes() == []


def test_the_deployed_rule_delivers_spot_notices(world):
    world.pod("app", instance := world.node())
    world.box.bus.delivering = True
    world.box.bus.publish(world.notice(instance))
    world.wait(lambda: world.history())
    assert (world.history()[0].outcome, world.pods()) == ("drained", [])
