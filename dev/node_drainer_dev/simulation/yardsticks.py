"""What a rollout's time is held against: a careful person with kubectl, and the best that any order could do."""

from collections import Counter
from dataclasses import replace
from functools import partial
from math import ceil

from .cluster import STOP_SECONDS, SimCluster, SimNode, SimWorkload
from .fleet import SimFleet
from .scenario import NEW_IMAGE, Scenario
from .timeline import START, Timeline

# kubectl asks again this long after a budget has refused.
RETRY_SECONDS = 5


def _populated(scenario: Scenario, timeline: Timeline) -> SimCluster:
    cluster = SimCluster(scenario, timeline)
    SimFleet(scenario, timeline, cluster)
    cluster.populate()
    return cluster


class CarefulKubectl:
    """It launches every new node and cordons every old one. It then drains each until that node's pods are back."""

    def __init__(self, scenario: Scenario) -> None:
        self._time = Timeline()
        self._cluster = _populated(scenario, self._time)
        self._old = list(self._cluster.machines.values())
        for number, machine in enumerate(self._old, len(self._old) + 1):
            self._cluster.join(f"i-{number:017x}", NEW_IMAGE, machine.zone)
            self._cluster.set_node(machine, replace(machine.node, cordoned=True))
        self._begins = scenario.aws.join_seconds + scenario.agent_seconds

    def seconds(self, at_once: int) -> float:
        for _ in range(at_once):
            self._time.after(self._begins, self._next_node)
        self._time.run_until(float("inf"))
        return self._time.time - START

    def _next_node(self) -> None:
        if self._old:
            self._drain(self._old.pop(0), {})

    def _drain(self, machine: SimNode, replacements: dict[str, SimWorkload]) -> None:
        for replica in list(machine.pods.values()):
            if replica.pod.deleted_at is None and self._cluster.may_evict(replica):
                before = set(replica.workload.pods)
                self._cluster.evict(replica)
                replacements |= dict.fromkeys(replica.workload.pods.keys() - before, replica.workload)
        if machine.pods or not all(workload.pods[uid].pod.ready for uid, workload in replacements.items()):
            is_refused = any(each.pod.deleted_at is None for each in machine.pods.values())
            self._time.after(RETRY_SECONDS if is_refused else 1, partial(self._drain, machine, replacements))
        else:
            self._next_node()


def best_seconds(scenario: Scenario, at_once: int) -> float:
    """No order is quicker. A node takes its slowest pod's time, and a budget lets its pods go only in rounds."""
    cluster = _populated(scenario, Timeline())

    def rounds(workload: SimWorkload, pods: int) -> float:
        count = ceil(pods / workload.max_unavailable) if workload.app.has_budget else 1
        return count * max(workload.app.start_seconds, STOP_SECONDS)

    on_nodes = (Counter(each.workload for each in machine.pods.values()) for machine in cluster.machines.values())
    by_nodes = sum(max(rounds(*each) for each in pods.items()) for pods in on_nodes) / at_once
    by_budgets = max(rounds(each, each.wanted) for each in cluster.workloads.values())
    return scenario.aws.join_seconds + scenario.agent_seconds + max(by_nodes, by_budgets)
