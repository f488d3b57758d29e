"""`plan`: problems first, each once, and nothing changed."""

import json
from concurrent.futures import ThreadPoolExecutor

from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kubelet import node_manifest
from node_drainer_sandbox.cluster.machine import NodeSpec
from world import states


def problems(answer):
    return [(each["severity"], each["reason"], each["subject"].rpartition("/")[2]) for each in answer["problems"]]


def test_each_kind_of_problem_is_found_once_and_blockers_come_first(world):
    world.configure(on_timeout="force")
    first = world.node()
    world.workload("StatefulSet", "together", 2, terminationGracePeriodSeconds=7200)
    world.ready(2)
    second = world.node()
    for number, instance in enumerate((first, second)):
        world.pod(f"frozen-{number}", instance, app="frozen", priorityClassName="system-cluster-critical")
    world.budget("frozen", minAvailable=2)
    world.pod("double", first)
    world.budget("one", app="double", minAvailable=0)
    world.budget("two", app="double", minAvailable=0)

    answer = world.handle({"command": "plan"})

    assert problems(answer) == [
        ("blocker", "budget-never-allows", "frozen"),
        ("blocker", "budget-overlap", "two"),
        ("warning", "long-grace", "together"),
        *(("warning", "no-owner", name) for name in ("double", "frozen-0", "frozen-1")),
        ("warning", "single-node", "together"),
    ]
    assert answer["problems"][0]["pod_count"] == 2
    assert not answer["ok"]
    assert [each["node"] for each in answer["results"]] == [first.node, second.node]
    assert world.writes() == []


def test_a_budget_that_takes_turns_and_replicas_elsewhere_are_no_problem(world):
    instance, _ = world.node(), world.node()
    even = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
    even["labelSelector"] = {"matchLabels": {"app": "web"}}
    world.workload("Deployment", "web", 6, topologySpreadConstraints=[even])
    world.budget("web", maxUnavailable=1)
    world.ready(6)

    answer = world.handle({"command": "plan", "node": instance.node})

    assert (answer["ok"], answer["counts"]["evict"]) == (True, 1)
    assert problems(answer) == [("warning", "not-judged", "web")]
    assert "topology spread" in answer["problems"][0]["message"]


def test_the_plan_is_what_the_drain_then_does(world):
    world.stuck(instance := world.node())
    world.pod("app", instance)
    planned = states(world.handle({"command": "plan", "instance_id": instance.id}))
    drained = states(world.handle(world.terminate(instance), seconds=64))
    assert planned == {"app": ("evict", "no-owner"), "stuck": ("blocked", "budget-never-allows")}
    assert drained == planned | {"app": ("evicted", "no-owner")}


def test_a_plan_of_500_nodes_lists_pods_once_and_keeps_to_its_size(world, monkeypatch):
    instances = [world.node(joins=False) for _ in range(500)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(world.kube.create, (node_manifest(each.node, each.id) for each in instances)))
        list(
            pool.map(
                world.kube.create, (workloads.pod(world.namespace, each.id, each.node) for each in instances[:200])
            )
        )
    # The same cut as at 6 MB, with fewer pods.
    monkeypatch.setattr("node_drainer.commands.plan.answer.POD_BYTES", 10_000)
    monkeypatch.setattr("node_drainer.commands.plan.answer.PROBLEM_BYTES", 10_000)

    answer = world.handle({"command": "plan", "group": world.group})

    results = answer["results"]
    assert (len(results), len(world.requests("list", "pods"))) == (500, 1)
    assert sum(len(each["pods"]) + each.get("pods_omitted", 0) for each in results) == 200
    assert len(answer["problems"]) + answer["problems_omitted"] == 200
    assert len(json.dumps(answer)) < 2 * 10_000 + 500 * 400


def test_a_plan_does_not_list_the_pods_of_each_healthy_workload_again(world):
    world.node()
    for kind in ("Deployment", "StatefulSet"):
        world.workload(kind, kind.lower(), 2)
    world.ready(4)
    world.wait(
        lambda: all(
            world.kube.items(kind, world.namespace)[0]["status"].get("readyReplicas") == 2
            for kind in ("Deployment", "StatefulSet")
        )
    )
    world.handle({"command": "plan"})
    assert len(world.requests("list", "pods")) == 1


def test_a_plan_of_a_small_group_finds_replicas_elsewhere_without_a_list_of_all_pods(world):
    ours = world.node()
    world.workload("StatefulSet", "together", 2)
    world.workload("Deployment", "apart", 1)
    world.workload("ReplicaSet", "bare", 1)
    world.ready(4)
    world.kube.patch("Node", None, ours.node, {"spec": {"unschedulable": True}})
    for number in range(50):
        world.box.kubelets.power_on(f"other-{number}", f"i-{number:017x}", 0, (), NodeSpec())
    world.kube.patch("Deployment", world.namespace, "apart", {"spec": {"replicas": 2}})
    world.kube.patch("ReplicaSet", world.namespace, "bare", {"spec": {"replicas": 2}})
    world.ready(6)

    answer = world.handle({"command": "plan", "group": world.group})

    assert problems(answer) == [("warning", "single-node", "together")]
    lists = [each["requestURI"] for each in world.requests("list", "pods")]
    assert all("Selector=" in each or "/namespaces/" in each for each in lists)
