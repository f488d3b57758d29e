"""`plan` says what becomes of the workloads: where their pods can go, and what will not come back."""

import pytest

from node_drainer.kube.cluster import ClusterError
from node_drainer_dev.placement import HOSTNAME, REQUIRED, ZONE, RandomCluster, Tally
from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.machine import NodeSpec


def node(world, cpu="4", zone="us-east-1a"):
    instance = world.node()
    world.kube.patch("Node", None, instance.node, {"metadata": {"labels": {ZONE: zone}}})
    size = {"cpu": cpu}
    world.kube.patch("Node", None, f"{instance.node}/status", {"status": {"capacity": size, "allocatable": size}})
    return instance


def asking(cpu):
    return [{"name": "main", "image": "example", "resources": {"requests": {"cpu": cpu}}}]


def database(world, label, value):
    for manifest in workloads.bound_claim(world.namespace, "data", label, value):
        world.kube.create(manifest)
    world.workload("StatefulSet", "db", 1, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    world.ready(1)


def plan(world, instance, **fields):
    return world.handle({"command": "plan", "node": instance.node, **fields})


def found(answer, reason):
    return [each for each in answer["problems"] if each["reason"] == reason]


@pytest.fixture
def job(world):
    def make(**spec):
        template = workloads.template("migration", restartPolicy="Never")
        metadata = {"namespace": world.namespace, "name": "migration"}
        world.kube.create({"kind": "Job", "metadata": metadata, "spec": {"template": template, **spec}})
        world.ready(1)

    yield make
    world.kube.delete("Job", world.namespace, "migration", propagationPolicy="Background")


def test_full_nodes_are_a_warning_that_names_what_is_short_and_block_a_scale_in(world):
    instance = node(world)
    world.workload("Deployment", "big", 1, containers=asking("1500m"))
    world.workload("Deployment", "small", 1, containers=asking("100m"))
    world.ready(2)
    world.pod("filler", node(world), containers=asking("3600m"))

    replaced = plan(world, instance)
    removed = plan(world, instance, scale_in=True)

    [warning] = found(replaced, "no-room")
    assert (replaced["ok"], warning["severity"]) == (True, "warning")
    assert warning["subject"] == f"Deployment {world.namespace}/big"
    assert "cpu (it needs 1.5)" in warning["message"]
    assert replaced["room"] == {"after-replacement": 1, "elsewhere": 1}
    assert replaced["pods"][0]["message"] == "Deployment big replaces it."
    assert (removed["ok"], found(removed, "no-room")[0]["severity"]) == (False, "blocker")
    assert removed["room"] == {"none": 1, "elsewhere": 1}


def test_pods_that_each_fit_but_not_together_are_a_problem_of_the_node(world):
    instance = node(world)
    world.workload("Deployment", "web", 3, containers=asking("1"))
    world.ready(3)
    node(world, cpu="2500m")

    [problem] = found(plan(world, instance), "no-room")

    assert problem["subject"] == f"Node {instance.node}"
    assert "3 pods need 3 cpu, with 2.5 free" in problem["message"]


def test_a_small_plan_reads_all_nodes_before_it_says_that_there_is_no_room(world):
    instance = node(world)
    world.kube.patch("Node", None, instance.node, {"metadata": {"labels": {"disk": "ssd"}}})
    world.workload("Deployment", "web", 1, nodeSelector={"disk": "ssd"})
    world.ready(1)
    for number in range(50):
        world.box.kubelets.power_on(f"other-{number:02}", f"i-{number:017x}", 0, (), NodeSpec())
    assert plan(world, instance)["room"] == {"after-replacement": 1}

    # The sample of nodes does not reach the last one.
    world.kube.patch("Node", None, "other-49", {"metadata": {"labels": {"disk": "ssd"}}})
    assert plan(world, instance)["room"] == {"elsewhere": 1}


def test_a_volume_in_a_zone_with_no_other_node_leaves_no_room(world):
    instance = node(world, zone="us-east-1c")
    node(world)
    database(world, ZONE, "us-east-1c")

    [problem] = found(plan(world, instance), "no-room")
    assert "its volume is in us-east-1c, which has no other node" in problem["message"]

    node(world, zone="us-east-1c")
    assert plan(world, instance)["room"] == {"elsewhere": 1}


def test_a_claim_on_the_nodes_own_disk_must_be_deleted(world):
    instance = node(world)
    database(world, HOSTNAME, instance.node)

    answer = plan(world, instance)

    [problem] = found(answer, "local-data")
    [pod] = answer["pods"]
    assert "delete the claim" in problem["message"]
    assert not problem["routine"]
    assert (pod["reason"], pod["message"]) == ("local-data", problem["message"])


def test_a_workload_that_is_short_of_ready_pods_is_named_with_the_reason(world):
    instance = node(world)
    world.workload("Deployment", "web", 2, containers=asking("3"))
    world.ready(1)
    world.wait(lambda: sum(bool(pod["status"].get("conditions")) for pod in world.pods()) == 2, "the refusal")

    [problem] = found(plan(world, instance), "not-ready")

    assert problem["subject"] == f"Deployment {world.namespace}/web"
    assert "1 of its 2" in problem["message"]
    assert "Insufficient cpu" in problem["message"]


IGNORE_EVICTIONS = {
    "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]
}


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"backoffLimit": 0}, "job-fails"),
        ({"backoffLimit": 1}, "job-interrupted"),
        ({"backoffLimit": 0, "podFailurePolicy": IGNORE_EVICTIONS}, "job-interrupted"),
    ],
)
def test_a_running_job_loses_its_work_or_fails(world, job, spec, reason):
    instance = node(world)
    job(**spec)

    answer = plan(world, instance)

    [problem] = found(answer, reason)
    assert not problem["routine"]
    assert "replaces it" not in answer["pods"][0]["message"]


def test_max_unavailable_over_pods_with_no_controller_never_allows(world):
    world.pod("bare", instance := node(world))
    world.kube.create(workloads.budget(world.namespace, "bare", maxUnavailable=1))
    world.wait(lambda: world.kube.get("PodDisruptionBudget", world.namespace, "bare")["status"].get("conditions"))

    answer = plan(world, instance)

    assert not answer["ok"]
    assert "no controller" in found(answer, "budget-never-allows")[0]["message"]


def test_a_closed_budget_that_an_operator_owns_is_a_warning_that_names_the_owner(world):
    world.stuck(instance := node(world))
    owner = {"apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster", "name": "orders", "uid": "1", "controller": True}
    world.kube.patch("PodDisruptionBudget", world.namespace, "stuck", {"metadata": {"ownerReferences": [owner]}})

    answer = plan(world, instance)

    assert answer["ok"]
    assert "Cluster orders owns it" in found(answer, "budget-never-allows")[0]["message"]


def test_keep_available_has_no_spare_where_anti_affinity_leaves_no_place_for_a_second_copy(full):
    full.configure(keep_available=True)
    instance = node(full)
    term = {"labelSelector": {"matchLabels": {"app": "solo"}}, "topologyKey": ZONE}
    full.workload("Deployment", "solo", 1, affinity={"podAntiAffinity": {REQUIRED: [term]}})
    full.ready(1)
    node(full)

    answer = plan(full, instance)
    assert "anti-affinity" in found(answer, "no-spare")[0]["message"]
    assert answer["room"] == {"elsewhere": 1}

    node(full, zone="us-east-1b")
    assert plan(full, instance)["problems"] == []


def test_under_the_rules_of_an_earlier_release_a_plan_says_what_it_did_not_judge(world, job):
    instance = node(world)
    job(backoffLimit=0)
    database(world, ZONE, "us-east-1a")
    world.ready(2)
    node(world, zone="us-east-1b")

    def forbid(method, target):
        if target.endswith(("/persistentvolumes", "/jobs")):
            raise ClusterError("forbidden", 403)

    world.before_request(forbid)
    answer = plan(world, instance)

    shown = [each["subject"] for each in found(answer, "not-judged") if not each["routine"]]
    assert (answer["ok"], shown) == (True, ["Resource jobs", "Resource persistentvolumes"])
    assert answer["room"] == {"not-judged": 1}
    assert found(answer, "job-interrupted")


def test_no_room_is_never_wrong_by_the_real_scheduler(world):
    tally = Tally()
    for seed in range(6):
        RandomCluster(world.box, world.group, world.namespace, seed).run(world.handle, tally)
    print(tally)
    assert tally.wrong == []
    assert tally.moved["after-replacement"]
    assert tally.moved["elsewhere"]
