"""Kubernetes Events on the node and on blocked pods, for `kubectl describe`."""

import hashlib
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ..aws.telemetry import log
from ..model.clock import to_text
from ..model.node import Node
from ..model.pod import Pod
from .cluster import Cluster, ClusterError, ClusterGone, path

# Lambda freezes the process on return, so unsent events get this long.
FLUSH_SECONDS = 2


class Notices:
    """Events are sent in the background, and a failure to send one never fails a drain."""

    def __init__(self, cluster: Cluster, started: float) -> None:
        self._cluster, self._started = cluster, int(started)
        self._pool = ThreadPoolExecutor(1)
        self._sent: dict[str, Future[None]] = {}

    def post(self, about: Node | Pod, reason: str, message: str, now: float, warning: bool = False) -> None:
        # The name follows from the content, so the cluster refuses what an earlier invocation has said.
        digest = hashlib.sha256(f"{self._started} {about.uid} {reason} {message}".encode()).hexdigest()[:16]
        if digest in self._sent:
            return
        subject = {"apiVersion": "v1", "kind": type(about).__name__, "name": about.name, "uid": about.uid}
        if isinstance(about, Pod):
            subject["namespace"] = about.namespace
        event = {
            "metadata": {"name": f"node-drainer.{digest}"},
            "involvedObject": subject,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1000],
            "source": {"component": "node-drainer"},
            "firstTimestamp": to_text(now),
            "lastTimestamp": to_text(now),
            "count": 1,
        }

        def send() -> None:
            try:
                self._cluster.request("POST", path("events", subject.get("namespace", "default")), event)
            except (ClusterError, ClusterGone) as error:
                if getattr(error, "status", 0) != 409:
                    log.warning("Could not write a Kubernetes Event", error=str(error))

        self._sent[digest] = self._pool.submit(send)

    def close(self) -> None:
        wait(self._sent.values(), FLUSH_SECONDS)
        self._pool.shutdown(wait=False, cancel_futures=True)
