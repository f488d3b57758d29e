"""No wait protects nothing, and no workload loses more than its share. All on default settings."""

from rolling import facts, gone, later, line, play, told

from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kube import Follower, is_ready

NO_PROBE = [{"name": "main", "image": "example"}]


def fewest_ready(world):
    ready, fewest = {}, []

    def changed(pod, deleted):
        ready[pod["metadata"]["uid"]] = is_ready(pod) and not deleted
        fewest.append(sum(ready.values()))

    follower = Follower(world.kube, "Pod", changed, fieldSelector=f"metadata.namespace={world.namespace}")
    fewest.clear()
    return follower, fewest


def test_a_service_with_no_budget_keeps_two_thirds_while_two_groups_roll_together(world):
    old = [world.fleet.add(name) for name in (world.group, "batch", "batch")]
    one_a_node = [workloads.SERVER | {"ports": [{"containerPort": 80, "hostPort": 80}]}]
    world.workload("Deployment", "web", 3, start=2, containers=one_a_node)
    world.ready(3)
    assert [len(world.pods(each)) for each in old] == [1, 1, 1]
    follower, fewest = fewest_ready(world)

    for instance in old:
        world.fleet.terminate(instance, replace=True)
        world.fleet.launch(instance.group.name)
    play(world, lambda: gone(old))

    follower.close()
    assert min(fewest) == 2


def test_a_node_with_nothing_wrong_moves_while_a_budget_and_a_job_block_two_others(world):
    old = [world.node() for _ in range(3)]
    world.stuck(old[0])
    world.pod("job", old[1], annotations={"karpenter.sh/do-not-disrupt": "true"}, restartPolicy="Never")
    world.pod("fine", old[2])
    for instance in old[:2]:
        world.fleet.terminate(instance, replace=True)
        world.fleet.launch(world.group)
        play(world, lambda: facts(world).turns.get(instance.id, [""])[0] == "evicting" or later(world, 1))  # noqa: B023
        later(world, 31)
        play(world, lambda: not line(world).unsettled)

    world.fleet.terminate(old[2], replace=True)
    world.fleet.launch(world.group)

    play(world, lambda: gone(old[2:]))
    assert [each.state for each in old[:2]] == ["Terminating:Wait"] * 2


def test_a_node_that_the_limit_holds_is_told_which_nodes_fill_it(world):
    first, second = world.node(), world.node()
    world.pod("slow", first, stop=20)
    world.pod("other", second)
    for instance in (first, second):
        world.fleet.terminate(instance, replace=True)
        world.fleet.launch(world.group)
        play(world, world.evictions)
    expected = f"max_draining allows 1 at a time, and pods are moving from {first.node}."
    play(world, lambda: any(expected in each.message for each in world.records()))


def test_nothing_waits_for_a_pod_that_an_operator_has_pinned_to_the_node(world):
    instance = world.node()
    owner = {"apiVersion": "storage.example.com/v1", "kind": "Manager", "name": "a", "uid": "1234", "controller": True}
    world.pod("manager", instance, {"ownerReferences": [owner]})
    world.fleet.terminate(instance, replace=True)
    world.fleet.launch(world.group)
    play(world, lambda: gone([instance]) and not line(world).unsettled)
    assert (world.evictions(), told(world)) == ([("manager", 201)], [])


def test_the_last_replica_with_no_probe_waits_15_seconds_and_its_replacement_no_longer(world):
    instance = world.node()
    world.workload("Deployment", "web", 3, containers=NO_PROBE)
    world.ready(3)
    world.node()
    drain = world.start(world.terminate(instance))
    world.wait(lambda: len(world.evictions()) == 2)
    workloads.wait_until_ready(world.kube, world.namespace, 3)
    for _ in range(3):
        world.jump(4)
        world.passes()
    world.jump(4)
    assert (drain.result(60)["recovered"], len(world.evictions())) == (True, 3)
