"""The plan and the drain say the same of each pod."""

import pytest
from steps import EXCLUDE, LOCAL, command, serve

from world import states


def reasons(result):
    return {pod["name"]: pod["reason"] for pod in result["pods"]}


@pytest.mark.parametrize("other_node", ["none", "not ready", "excluded"])
def test_the_plan_foresees_that_the_last_eligible_node_evicts_a_local_pod_at_once(world, other_node):
    instance = world.node()
    if other_node == "not ready":
        world.node(ready_after=None)
    if other_node == "excluded":
        world.kube.patch("Node", None, world.node().node, {"metadata": {"labels": {EXCLUDE: "true"}}})
    serve(world, "web", **LOCAL)
    world.pod("web", instance)

    of_the_node = world.handle(command("plan", instance))
    [of_all] = [each for each in world.handle({"command": "plan"})["results"] if each["node"] == instance.node]
    drained = world.start(world.terminate(instance)).result(60)

    assert states(drained) == {"web": ("evicted", "no-owner")}
    assert states(of_the_node) == states(of_all) == {"web": ("evict", "no-owner")}


def test_the_plan_and_the_drain_agree_with_every_feature_on(full):
    full.configure(keep_available=True, skip_pods="app=skipped", required_daemon_sets=[f"{full.namespace}/cni"])
    instance = full.node()
    full.workload("DaemonSet", "cni", tolerations=[{"operator": "Exists"}])
    full.workload("Deployment", "solo", 1)
    full.ready(2)
    for name in ("web", "solo", "stuck"):
        serve(full, name, **LOCAL)
    full.pod("web", instance)
    full.pod("skipped", instance)
    full.pod_with_volume("db", instance)
    full.stuck(instance)
    full.node(ready_after=None)

    planned = full.handle(command("plan", instance))
    drain = full.start(full.terminate(instance), seconds=260)
    full.wait(lambda: full.get("web") is None and full.get("db") is None, "the evictions")
    full.jump(200)  # To the end of the invocation, which is too soon for the restart to be taken back.
    seen = reasons(drain.result(60))

    assert set(seen.values()) == {"daemon-set", "restarting", "no-owner", "skipped", "budget-never-allows"}
    assert reasons(planned) == seen
