"""What `roll` is told before it starts a refresh."""


def test_the_preflight_refuses_while_a_workload_that_was_left_down_gets_no_pod(world):
    world.configure(recovery_timeout="1m", guard_rollouts=False)
    instance = world.node()
    world.workload("Deployment", "web", 1)
    world.ready(1)
    world.node()
    quota = {"metadata": {"namespace": world.namespace, "name": "none"}, "spec": {"hard": {"pods": "0"}}}
    world.kube.call("POST", f"/api/v1/namespaces/{world.namespace}/resourcequotas", quota)
    world.wait(lambda: world.kube.get("ResourceQuota", world.namespace, "none").get("status"))
    drain = world.start(world.terminate(instance))
    world.wait(lambda: drain.done() or world.jump(5))
    assert drain.result()["recovered"] is False

    [blocker] = world.handle({"command": "roll", "step": "preflight", "group": world.group})["blockers"]

    assert f"{world.namespace}/web down" in blocker
