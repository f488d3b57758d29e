"""What a rollout does to its workloads, from the pods' own changes. It shares no code with the function."""

import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from node_drainer_sandbox.cluster.kube import Follower, Json, Kube, is_ready

# From a pod's first crash to its third restart, which is when its workload counts as down.
DOWN_SECONDS = 30


@dataclass
class Measured:
    # The nodes that evicted one of the pods that were there before, and those that began once an app was down.
    nodes: int
    nodes_after_outage: int
    # New pods for each replica.
    moves: float
    pending_seconds: float
    # The longest time between two nodes' evictions in which every pod was ready.
    longest_idle: float
    # By app, its seconds with no ready pod.
    outages: dict[str, float]
    protected_outages: int
    down: int
    seconds: float = 0
    killed: int = 0
    requests: int = 0
    failed_requests: int = 0
    requests_without_target: int = 0


class Watcher:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self._originals = {each["metadata"]["uid"] for each in kube.items("Pod", namespace)}
        self._scheduled: set[str] = set()
        # By UID, the app of each ready pod.
        self._ready: dict[str, str] = {}
        self._first_eviction: dict[str, float] = {}
        self._first_crash = float("inf")
        self._whole_since = self._longest_idle = 0.0
        self._down_since: dict[str, float] = {}
        self._outages: dict[str, float] = defaultdict(float)
        self._pending_since: dict[str, float] = {}
        self._pending_seconds = 0.0
        self._follower = Follower(kube, "Pod", self._pod_changed, fieldSelector=f"metadata.namespace={namespace}")

    def _pod_changed(self, pod: Json, deleted: bool) -> None:
        metadata, now = pod["metadata"], time.time()
        uid, app = metadata["uid"], metadata["labels"]["app"]
        if pod["spec"].get("nodeName"):
            self._scheduled.add(uid)
        if "deletionTimestamp" in metadata and uid in self._originals:
            self._first_eviction.setdefault(pod["spec"]["nodeName"], now)
        if "CrashLoopBackOff" in str(pod["status"]):
            self._first_crash = min(self._first_crash, now)
        if not deleted and any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ())):
            self._pending_since.setdefault(uid, now)
        else:
            self._pending_seconds += now - self._pending_since.pop(uid, now)
        if is_ready(pod) and not deleted:
            self._ready[uid] = app
            if app in self._down_since:
                self._outages[app] += now - self._down_since.pop(app)
        elif self._ready.pop(uid, None) and app not in self._ready.values():
            self._down_since[app] = now
        if len(self._ready) >= len(self._originals) and self._first_eviction:
            self._whole_since = self._whole_since or now
        elif self._whole_since:
            self._longest_idle = max(self._longest_idle, now - self._whole_since)
            self._whole_since = 0

    def close(self, protected: Collection[str] = ()) -> Measured:
        self._follower.close()
        now, outages = time.time(), dict(self._outages)
        for app, since in self._down_since.items():
            outages[app] = outages.get(app, 0) + now - since
        return Measured(
            nodes=len(self._first_eviction),
            nodes_after_outage=sum(at > self._first_crash + DOWN_SECONDS for at in self._first_eviction.values()),
            moves=len(self._scheduled) / len(self._originals) - 1,
            pending_seconds=self._pending_seconds + sum(now - since for since in self._pending_since.values()),
            longest_idle=self._longest_idle,
            outages=outages,
            protected_outages=len(outages.keys() & protected),
            down=len(self._down_since),
        )
