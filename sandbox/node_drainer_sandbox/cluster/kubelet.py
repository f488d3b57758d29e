"""Simulated kubelets. They register nodes, and start and stop pods after the delays that the pods ask for."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from threading import Lock
from typing import Any

from ..processes import Timers
from . import pod_status
from .kube import Follower, Json, Kube, KubeError
from .machine import NodeSpec

START_SECONDS = "sandbox/start-seconds"
STOP_SECONDS = "sandbox/stop-seconds"
# With "false" the pod runs but never becomes ready, as when its probe fails.
READY = "sandbox/ready"
# The pod crash-loops on machines with this image.
CRASHES_ON_IMAGE = "sandbox/crashes-on-image"
# There it is ready for this long after each start. A real pod with no readiness probe is, however soon it crashes.
CRASHES_AFTER = "sandbox/crashes-after-seconds"
# Nobody would see ContainerCreating on a pod that starts sooner, and the write would slow large drains.
VISIBLE_START_SECONDS = 1
NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def ready_condition(status: str, since: float | None = None) -> Json:
    return {"type": "Ready", "status": status, "lastTransitionTime": timestamp(since or time.time())}


def node_manifest(
    name: str, instance_id: str, ready: bool = True, taints: tuple[Json, ...] = (), machine: NodeSpec | None = None
) -> Json:
    machine = machine or NodeSpec()
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": machine.node_labels(name)},
        "spec": {
            "providerID": f"aws:///{machine.zone}/{instance_id}",
            "taints": [*taints, *([] if ready else [NOT_READY])],
        },
        "status": machine.node_status() | {"conditions": [ready_condition(str(ready))]},
    }


@dataclass
class _Host:
    machine: NodeSpec
    # Pods whose containers exist, by UID.
    running: dict[str, Json] = field(default_factory=dict)
    stopping: set[str] = field(default_factory=set)
    responsive: bool = True

    def runs(self, pod: Json) -> bool:
        uid = pod["metadata"]["uid"]
        return uid in self.running and uid not in self.stopping


class Kubelets:
    def __init__(self, kube: Kube, timers: Timers, speed: Callable[[], float]) -> None:
        """`speed` is that of the function's clock, by which it judges a crash loop."""
        self._kube, self._timers, self._speed = kube, timers, speed
        self._hosts: dict[str, _Host] = {}
        self._lock = Lock()
        self._addresses = itertools.count(1)

    def follow_pods(self) -> Follower:
        """Start to run pods. The API server must be up, and the caller closes the follower."""
        return Follower(self._kube, "Pod", self._changed)

    def _persist(self, seconds: float, call: Callable[[], Any]) -> None:
        """Like a real kubelet, keep trying while the API server is away."""

        def attempt() -> None:
            try:
                call()
            except KubeError as error:
                if error.status not in (404, 409, 422):
                    self._timers.after(0.2, attempt)

        self._timers.after(seconds, attempt) if seconds else attempt()

    def power_on(
        self,
        name: str,
        instance_id: str,
        ready_after: float | None,
        taints: tuple[Json, ...],
        machine: NodeSpec,
        joins_after: float = 0,
    ) -> None:
        """The node registers after `joins_after`, and is Ready `ready_after` later. With None, it never is."""
        self._hosts[name] = _Host(machine)

        def register() -> None:
            if name not in self._hosts:
                return
            # The node may exist from a try whose answer was lost in a restart of the API server.
            if not self._kube.get("Node", None, name):
                self._kube.create(node_manifest(name, instance_id, ready_after == 0, taints, machine))
            if ready_after:
                self._persist(ready_after, lambda: self.become_ready(name))

        self._persist(joins_after, register)

    def become_ready(self, name: str) -> None:
        node = self._kube.patch("Node", None, f"{name}/status", {"status": {"conditions": [ready_condition("True")]}})
        taints = [each for each in node["spec"].get("taints", ()) if each["key"] != NOT_READY["key"]]
        version = {"resourceVersion": node["metadata"]["resourceVersion"]}
        try:
            self._kube.patch("Node", None, name, {"metadata": version, "spec": {"taints": taints}})
        except KubeError as error:
            if error.status != 409:
                raise
            self.become_ready(name)

    def is_up(self, node: str, pod_uid: str = "") -> bool:
        """Whether the machine has power and, if one is named, that pod's containers have yet to stop."""
        host = self._hosts.get(node)
        return host is not None and pod_uid in ("", *list(host.running))

    def go_silent(self, name: str, since: float) -> None:
        """The kubelet dies, and the node controller notices."""
        self._hosts[name].responsive = False
        self._kube.patch(
            "Node", None, f"{name}/status", {"status": {"conditions": [ready_condition("Unknown", since)]}}
        )

    def power_off(self, name: str, keep_node: bool = False) -> list[Json]:
        """Return the pods that were still running. Kubernetes then clears the node and its pods away."""
        with self._lock:
            host = self._hosts.pop(name, None)

        def clear() -> None:
            if not keep_node:
                self._kube.delete("Node", None, name)
            for pod in self._kube.items("Pod", fieldSelector=f"spec.nodeName={name}"):
                self._remove(pod)

        if host is None:
            return []
        host.responsive = False
        self._persist(0.001, clear)
        return list(host.running.values())

    def _remove(self, pod: Json) -> None:
        metadata = pod["metadata"]
        conditions = {"uid": metadata["uid"]}
        self._kube.delete(
            "Pod", metadata["namespace"], metadata["name"], gracePeriodSeconds=0, preconditions=conditions
        )

    def _remove_if_orphaned(self, pod: Json) -> None:
        if not self._kube.get("Node", None, pod["spec"]["nodeName"]):
            self._remove(pod)

    def _changed(self, pod: Json, deleted: bool) -> None:
        metadata, node = pod["metadata"], pod["spec"].get("nodeName")
        uid, annotations = metadata["uid"], metadata.get("annotations", {})
        with self._lock:
            host = self._hosts.get(node)
            if host is None:
                if node and not deleted:
                    self._persist(1, lambda: self._remove_if_orphaned(pod))
            elif deleted or pod["status"].get("phase") in ("Succeeded", "Failed"):
                host.running.pop(uid, None)
            elif not host.responsive or uid in host.stopping:
                pass
            elif "deletionTimestamp" in metadata:
                host.stopping.add(uid)
                seconds = min(float(annotations.get(STOP_SECONDS, 0)), metadata["deletionGracePeriodSeconds"])
                self._persist(seconds or 0.001, lambda: self._stop(host, pod))
            elif uid not in host.running:
                host.running[uid] = pod
                self._admit(host, pod)

    def _stop(self, host: _Host, pod: Json) -> None:
        with self._lock:
            host.running.pop(pod["metadata"]["uid"], None)
        self._remove(pod)

    def _admit(self, host: _Host, pod: Json) -> None:
        seconds = float(pod["metadata"].get("annotations", {}).get(START_SECONDS, 0))
        admitted = time.time()

        def create() -> None:
            self._report(host, pod, pod_status.creating(pod, timestamp(admitted)))
            # Only now, so that a slow write cannot land on top of the next one.
            self._persist(max(admitted + seconds - time.time(), 0.001), start)

        def start() -> None:
            self._start(host, pod, admitted)

        if seconds >= VISIBLE_START_SECONDS:
            self._persist(0.001, create)
        else:
            self._persist(seconds or 0.001, start)

    def _start(self, host: _Host, pod: Json, admitted: float) -> None:
        annotations = pod["metadata"].get("annotations", {})
        number = next(self._addresses)
        placed = {"podIP": f"10.200.{number // 250 % 250}.{number % 250 + 1}", "startTime": timestamp(admitted)}
        if annotations.get(CRASHES_ON_IMAGE) != host.machine.image:
            ready = annotations.get(READY) != "false"
            self._report(host, pod, placed | pod_status.running(pod, timestamp(time.time()), ready))
        elif CRASHES_AFTER in annotations:
            self._run_briefly(host, pod, placed, restarts=0)
        else:
            self._crash(host, pod, placed, time.time(), restarts=1)

    def _run_briefly(self, host: _Host, pod: Json, placed: Json, restarts: int) -> None:
        if host.runs(pod) and host.responsive:
            self._report(host, pod, placed | pod_status.running(pod, timestamp(time.time()), True, restarts))
            seconds = float(pod["metadata"]["annotations"][CRASHES_AFTER])
            self._persist(seconds, lambda: self._crash(host, pod, placed, time.time(), restarts + 1))

    def _crash(self, host: _Host, pod: Json, placed: Json, unready_since: float, restarts: int) -> None:
        def restart() -> None:
            if CRASHES_AFTER in pod["metadata"]["annotations"]:
                self._run_briefly(host, pod, placed, restarts)
            else:
                self._crash(host, pod, placed, unready_since, restarts + 1)

        if host.runs(pod) and host.responsive:
            status = pod_status.crashed(pod, timestamp(unready_since), restarts, ended=timestamp(time.time()))
            self._report(host, pod, placed | status)
            self._persist(pod_status.back_off(restarts) / max(self._speed(), 1), restart)

    def _report(self, host: _Host, pod: Json, status: Json) -> None:
        metadata = pod["metadata"]
        if host.runs(pod):
            patch = {"metadata": {"uid": metadata["uid"]}, "status": status}
            self._kube.patch("Pod", metadata["namespace"], f"{metadata['name']}/status", patch)
