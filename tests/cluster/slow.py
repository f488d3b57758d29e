"""Kubelets as slow as real ones. Their delays run on the test's clock, so that an hour takes a minute."""

from collections import Counter
from dataclasses import dataclass, field

from rolling import later

from node_drainer_sandbox.cluster import pod_status
from node_drainer_sandbox.cluster.kube import is_ready
from node_drainer_sandbox.cluster.kubelet import Kubelets, timestamp

STEP = 45


@dataclass
class Slowness:
    """By application: seconds to pull its image, seconds to recover once it runs, and the DaemonSet that it needs."""

    pull: dict = field(default_factory=dict)
    recovery: dict = field(default_factory=dict)
    agent: dict = field(default_factory=dict)


def app_of(pod):
    return pod["metadata"].get("labels", {}).get("app", "")


class SlowKubelets:
    """It applies to the pods that are admitted from now on."""

    def __init__(self, world, monkeypatch, slowness):
        self._world, self._slowness, self._due = world, slowness, []
        self.started, self.crashed = Counter(), Counter()
        monkeypatch.setattr(Kubelets, "_admit", lambda *arguments: self._admit(*arguments))

    def _admit(self, kubelets, host, pod):
        app, now = app_of(pod), self._world.clock.now()
        runs_at = now + self._slowness.pull.get(app, 0)
        ready_at = runs_at + self._slowness.recovery.get(app, 0)
        running = pod_status.running(pod, timestamp(runs_at), ready=False)
        ready = running | pod_status.running(pod, timestamp(ready_at), ready=True)
        self.started[app] += 1

        def report(status):
            kubelets._persist(0, lambda: kubelets._report(host, pod, status))

        def begin():
            if app in self._slowness.agent and not self._is_up(self._slowness.agent[app], pod["spec"]["nodeName"]):
                self.crashed[app] += 1
                report(pod_status.crashed(pod, timestamp(now), 3))
            elif ready_at == now:
                report(ready)
            else:
                report(pod_status.creating(pod, timestamp(now)))
                self._due.extend([(runs_at, lambda: report(running)), (ready_at, lambda: report(ready))])

        self._world.box.timers.after(0.001, begin)

    def _is_up(self, agent, node):
        pods = self._world.kube.items("Pod", fieldSelector=f"spec.nodeName={node}")
        return any(app_of(each) == agent and is_ready(each) for each in pods)

    def step(self):
        """Let a little time pass, with a sweep."""
        for each in [each for each in self._due if each[0] <= self._world.clock.now()]:
            self._due.remove(each)
            each[1]()
        later(self._world, STEP)
