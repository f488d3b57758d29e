"""evict_last and let_finish."""

import pytest

from world import metrics, states

EVERY_TAINT = [{"operator": "Exists"}]


@pytest.mark.parametrize("cause", ["termination", "spot"])
def test_a_log_agent_gets_its_signal_after_the_last_pod_and_only_once(world, cause):
    world.configure(evict_last="app=agent")
    instance = world.node()
    world.workload("DaemonSet", "agent", tolerations=EVERY_TAINT)
    world.ready(1)
    [agent] = [each["metadata"]["name"] for each in world.pods()]
    world.pod("dns", instance, priorityClassName="system-cluster-critical", stop=30)
    drain = world.start(world.notice(instance) if cause == "spot" else world.terminate(instance))
    world.wait(lambda: world.terminating("dns"))
    world.passes()
    assert not world.terminating(agent)

    world.finish_stopping("dns")

    result = drain.result(60)
    assert (result["outcome"], states(result)[agent]) == ("drained", ("evicted", "evictable"))
    assert world.evictions() == [("dns", 201), (agent, 201)]


def test_behind_a_blocked_pod_the_last_one_goes_at_its_last_call(world):
    world.configure(evict_last="app=agent", drain_timeout="2m")
    world.stuck(instance := world.node())
    world.pod("agent", instance)
    world.start(world.terminate(instance))
    world.wait_blocked("stuck")
    world.jump(75)
    world.passes()
    assert not world.terminating("agent")
    world.jump(10)
    world.wait(lambda: world.get("agent") is None)


@pytest.mark.parametrize("finishes", [True, False])
def test_a_runner_is_left_to_finish_until_its_last_call(world, capsys, finishes):
    world.configure(let_finish="app=runner", drain_timeout="2m")
    world.pod("runner", instance := world.node())
    world.pod("other", instance, priorityClassName="system-cluster-critical")
    assert states(world.handle({"command": "plan", "node": instance.node}))["runner"] == ("waiting", "let-finish")
    drain = world.start(world.terminate(instance))
    world.wait(lambda: world.get("other") is None)
    world.passes()
    assert not world.terminating("runner")

    world.set_status("runner", phase="Succeeded") if finishes else world.jump(85)

    assert states(drain.result(60))["runner"] == (("left", "finished") if finishes else ("evicted", "no-owner"))
    assert "BlockedAtHalfTime" not in dict(metrics(capsys))
