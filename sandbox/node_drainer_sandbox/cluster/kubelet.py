"""Simulated kubelets. They register nodes, and start and stop pods after the delays that the pods ask for."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from threading import Lock
from typing import Any

from ..processes import Timers
from .kube import Follower, Json, Kube, KubeError

START_SECONDS = "sandbox/start-seconds"
STOP_SECONDS = "sandbox/stop-seconds"
# With "false" the pod runs but never becomes ready, as in a crash loop.
READY = "sandbox/ready"
NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def ready_condition(status: str, since: float | None = None) -> Json:
    return {"type": "Ready", "status": status, "lastTransitionTime": timestamp(since or time.time())}


def node_manifest(name: str, instance_id: str, ready: bool = True, taints: tuple[Json, ...] = ()) -> Json:
    room = {"cpu": "96", "memory": "384Gi", "pods": "1000"}
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
        "spec": {
            "providerID": f"aws:///us-east-1a/{instance_id}",
            "taints": [*taints, *([] if ready else [NOT_READY])],
        },
        "status": {"capacity": room, "allocatable": room, "conditions": [ready_condition(str(ready))]},
    }


@dataclass
class _Host:
    # Pods whose containers exist, by UID.
    running: dict[str, Json] = field(default_factory=dict)
    stopping: set[str] = field(default_factory=set)
    responsive: bool = True


class Kubelets:
    def __init__(self, kube: Kube, timers: Timers) -> None:
        self._kube, self._timers = kube, timers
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

    def power_on(self, name: str, instance_id: str, ready_after: float | None, taints: tuple[Json, ...]) -> None:
        """With `ready_after` None, the node registers and never becomes Ready."""
        self._hosts[name] = _Host()

        def register() -> None:
            if name in self._hosts and not self._kube.get("Node", None, name):
                self._kube.create(node_manifest(name, instance_id, ready_after == 0, taints))
                if ready_after:
                    self._persist(ready_after, lambda: self.become_ready(name))

        self._persist(0, register)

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
                self._persist(float(annotations.get(START_SECONDS, 0)) or 0.001, lambda: self._start(host, pod))

    def _stop(self, host: _Host, pod: Json) -> None:
        with self._lock:
            host.running.pop(pod["metadata"]["uid"], None)
        self._remove(pod)

    def _start(self, host: _Host, pod: Json) -> None:
        metadata, number = pod["metadata"], next(self._addresses)
        if metadata["uid"] not in host.running or metadata["uid"] in host.stopping:
            return
        ready = metadata.get("annotations", {}).get(READY) != "false"
        address = f"10.200.{number // 250 % 250}.{number % 250 + 1}"
        status = {"phase": "Running", "conditions": [ready_condition(str(ready))], "podIP": address}
        patch = {"metadata": {"uid": metadata["uid"]}, "status": status}
        self._kube.patch("Pod", metadata["namespace"], f"{metadata['name']}/status", patch)
