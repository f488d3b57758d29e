"""The load balancer hold never leaves a Local Service without a target for longer than no hold does."""

import random
from dataclasses import dataclass

import pytest

from node_drainer_sandbox.cluster import workloads
from node_drainer_sandbox.cluster.kube import is_ready
from node_drainer_sandbox.cluster.kubelet import READY, ready_condition

EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"
TICK_SECONDS = 10


@dataclass(frozen=True)
class Mix:
    # The node of each replica, and the tick at which each node is terminated.
    nodes_of_pods: tuple[int, ...]
    terminations: tuple[int, ...]
    budget: bool
    start_ticks: int = 2


def seeded(seed):
    chance = random.Random(seed)
    nodes = chance.randint(2, 3)
    nodes_of_pods = tuple(chance.randrange(nodes) for _ in range(chance.randint(2, 3)))
    return Mix(
        nodes_of_pods, tuple(chance.randrange(4) for _ in range(nodes)), chance.random() < 0.5, chance.randint(1, 3)
    )


class TickedRollout:
    """Time moves in ticks, and the test makes pods ready. So the result does not depend on the machine's speed."""

    def __init__(self, world, mix):
        self.world, self.mix, self.ages = world, mix, {}
        self.old = [world.node() for _ in mix.terminations]
        world.kube.create(workloads.service(world.namespace, "web", type="NodePort", externalTrafficPolicy="Local"))
        world.workload("Deployment", "web", 0, annotations={READY: "false"})
        for count, home in enumerate(mix.nodes_of_pods, 1):
            self.cordon([each for each in self.old if each is not self.old[home]])
            world.kube.patch("Deployment", world.namespace, "web", {"spec": {"replicas": count}})
            self.start_pods(count, ticks=0)
        if mix.budget:
            world.budget("web", maxUnavailable=1)
        self.cordon(self.old)  # Replacements go to the new node, in both runs.
        world.node()

    def cordon(self, instances):
        for each in self.old:
            self.world.kube.patch("Node", None, each.node, {"spec": {"unschedulable": each in instances}})

    def start_pods(self, count, ticks):
        def running():
            pods = [each for each in self.world.pods() if "deletionTimestamp" not in each["metadata"]]
            return len(pods) == count and all(each["status"]["phase"] == "Running" for each in pods) and pods

        for pod in self.world.wait(running, "the pods to run"):
            name = pod["metadata"]["name"]
            self.ages[name] = self.ages.get(name, -1) + 1
            if self.ages[name] >= ticks and not is_ready(pod):
                self.world.set_status(name, conditions=[ready_condition("True")])
        self.world.ready(0)

    def has_target(self):
        nodes = {each["metadata"]["name"]: each["metadata"]["labels"] for each in self.world.kube.items("Node")}
        return any(is_ready(pod) and EXCLUDE not in nodes[pod["spec"]["nodeName"]] for pod in self.world.pods())

    def run(self):
        """Returns the ticks without a target, and whether any node was ever held with a pod on it."""
        world, without_target, held = self.world, 0, False
        for tick in range(40):
            for instance, at in zip(self.old, self.mix.terminations, strict=True):
                if at == tick:
                    world.start(world.terminate(instance))
            self.start_pods(len(self.mix.nodes_of_pods), self.mix.start_ticks)
            for _ in range(2):  # What a drain knows of other nodes may be two seconds old.
                world.jump(TICK_SECONDS / 2)
                if tick >= min(self.mix.terminations):
                    world.passes()
            without_target += not self.has_target()
            held |= any(world.pods(each) and EXCLUDE in str(world.node_of(each)) for each in self.old)
            if all(each.state == "Terminated" for each in self.old) and self.has_target():
                assert [each.killed for each in self.old] == [[]] * len(self.old)
                return without_target, held
        raise AssertionError("the rollout did not end")


CASES = {
    "two replicas and a budget, both nodes at once": Mix((0, 1), (0, 0), budget=True),
    "one replica": Mix((0,), (0,), budget=False),
    "the second node leaves during the first one's hold": Mix((0, 1), (0, 2), budget=False),
} | {f"seed {seed}": seeded(seed) for seed in range(4)}


@pytest.mark.parametrize("name", CASES)
def test_a_service_is_never_without_a_target_for_longer_than_with_no_hold(world_of, plain, name):
    def run(hold):
        world = world_of(plain)
        # Drains overlap as those of different groups do, and none waits for a pod that only a tick makes ready.
        world.configure(load_balancer_hold=hold, guard_rollouts=False, recovery_timeout="0s")
        measured = TickedRollout(world, CASES[name]).run()
        world.close()
        return measured

    (without, _), (without_target, held) = run("0s"), run("30s")

    assert without_target <= without
    assert held or len(set(CASES[name].nodes_of_pods)) == 1
