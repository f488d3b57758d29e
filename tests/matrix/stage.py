"""Plays Lambda, the schedule and time itself for one run.

The clock stands still while the function or Kubernetes has anything to do, and then jumps to the next thing that is
due. So a slow machine changes how long a run takes, and not what happens in it.
"""

import json
import time
import traceback
from collections import Counter

from node_drainer.action import lease
from node_drainer.aws.telemetry import log
from node_drainer.kube import cluster
from node_drainer.model import pod
from node_drainer.model.clock import from_text
from node_drainer_sandbox.cluster.kube import is_ready
from node_drainer_sandbox.processes import until

from .faults import Fault
from .process import SWEEP, Process

# Timeouts are whole minutes, so a sweep just misses each deadline, which is the worst case.
FIRST_SWEEP = 55


class Player:
    def __init__(self, world, monkeypatch):
        self.world = world
        self.fault = Fault()
        self.crashes = []
        self.processes = []
        # What the rest of the world does, each time before the clock moves.
        self.meanwhile = lambda: None
        self._queue = []
        box = world.box
        monkeypatch.setattr(box.clock, "epoch", float(int(time.time())))
        monkeypatch.setattr(box.clock, "speed", 0)
        monkeypatch.setattr(box.functions, "invoke_later", lambda _, payload: self._queue.append(json.loads(payload)))
        # These two go by real time: the thread that renews a lease, and Kubernetes' timestamps.
        monkeypatch.setattr(lease, "TICK_SECONDS", 0.01)
        monkeypatch.setattr(pod, "from_text", lambda text: from_text(text) - time.time() + self.now())
        # The time limit runs a request in a thread of its own, which would hide where it comes from.
        monkeypatch.setattr(cluster, "within", lambda _, call: call())
        # The sweep survives a crash of one of its steps, and only logs it.
        monkeypatch.setattr(log, "exception", lambda *_, **__: self.crashes.append(traceback.format_exc(limit=-3)))
        self.next_sweep = self.now() + FIRST_SWEEP

    def now(self):
        return self.world.box.clock.now()

    def invoke(self, event, seconds=900):
        """In a warm process if one is free, as Lambda does."""
        process = next((each for each in self.processes if not each.dead and not each.running), None)
        if process is None:
            process = Process(self)
            self.processes.append(process)
        process.invoke(event, seconds)

    def play(self, is_over, end):
        """Until `is_over()` with no invocation running, or until the clock says `end`."""
        while True:
            until(self._is_quiet, "the function and the cluster to come to rest", every=0.01)
            alarms = [each.alarm() for each in self.processes if each.running]
            if None in alarms or self._queue:
                continue
            if self.now() >= end or (not alarms and is_over()):
                return
            self.meanwhile()
            # A little more, so that rounding cannot leave the clock short of an alarm.
            self.world.jump(max(min([self.next_sweep, *alarms]) - self.now(), 0) + 0.001)
            if self.now() >= self.next_sweep:
                self.next_sweep += 60
                self.invoke(SWEEP)

    def _is_quiet(self):
        while self._queue:
            self.invoke(self._queue.pop(0))
        waiting = all(each.alarm() for each in self.processes if each.running)
        return waiting and self.is_settled()

    def is_settled(self):
        """Whether Kubernetes' controllers and the kubelets have done all that they are going to."""
        kube = self.world.kube
        namespace = self.world.namespace
        pods = kube.items("Pod", namespace)
        if not all(map(is_ready, pods)):
            return False
        ready = Counter(each["metadata"]["labels"]["app"] for each in pods)
        if not all(_is_rolled_out(each, ready) for each in kube.items("Deployment", namespace)):
            return False
        return all(_has_counted(each, ready) for each in kube.items("PodDisruptionBudget", namespace))

    def close(self):
        for process in self.processes:
            process.dead = True
        until(lambda: not any(each.running for each in self.processes), "the invocations to end", every=0.01)


def _is_rolled_out(deployment, ready):
    metadata = deployment["metadata"]
    status = deployment["status"]
    counts = {ready[metadata["name"]], *(status.get(key) for key in ("replicas", "updatedReplicas", "readyReplicas"))}
    return status.get("observedGeneration") == metadata["generation"] and counts == {deployment["spec"]["replicas"]}


def _has_counted(budget, ready):
    return budget["status"]["currentHealthy"] == ready[budget["metadata"]["name"]]
