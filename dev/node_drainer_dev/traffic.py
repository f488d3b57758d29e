"""A client that sends steady requests through a modelled load balancer, and says what became of each."""

import random
from collections import Counter
from dataclasses import dataclass
from threading import Event, Thread

from node_drainer_sandbox.aws.balancers import TargetGroup
from node_drainer_sandbox.cluster.kube import Json, is_ready
from node_drainer_sandbox.sandbox import Sandbox

# In real seconds.
EVERY = 0.02
SERVED, NODE_GONE, NO_POD, POD_STOPPED = "served", "its node went", "no pod took it", "its pod stopped by itself"


@dataclass(frozen=True)
class ClientRequest:
    ends: float
    # The node that it came in by, and the node and UID of the pod that serves it.
    entry: str
    node: str
    pod: str


class Client:
    def __init__(self, box: Sandbox, group: TargetGroup, seconds: float) -> None:
        self._box, self._group, self._seconds = box, group, seconds
        self._random, self._stop = random.Random(0), Event()
        self.outcomes: Counter[str] = Counter()
        # How many requests were sent while no registered target was healthy.
        self.without_target = 0
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        under_way: list[ClientRequest] = []
        while not self._stop.wait(EVERY):
            now = self._box.clock.now()
            under_way += filter(None, [self._send(now)])
            judged = [(each, self._failure(each) or (SERVED if now + EVERY >= each.ends else "")) for each in under_way]
            self.outcomes.update(outcome for _, outcome in judged if outcome)
            under_way = [each for each, outcome in judged if not outcome]

    def _send(self, now: float) -> ClientRequest | None:
        group, targets = self._group, self._group.receiving(now)
        self.without_target += not any(each.left is None for each in targets)
        place = self._random.choice(targets).place if targets else ""
        pods = [each for each in self._box.balancers.pods(group) if each["status"].get("podIP")]
        if group.kind == "ip":
            pods = [each for each in pods if each["metadata"]["uid"] == place]
        elif group.is_local:
            pods = [each for each in pods if each["spec"]["nodeName"] == place]
        # kube-proxy falls back to pods that are stopping.
        chosen: list[Json] = list(filter(is_ready, pods)) or pods
        if not (chosen and place):
            gone = group.kind != "ip" and place and not self._box.kubelets.is_up(place)
            self.outcomes[NODE_GONE if gone else NO_POD] += 1
            return None
        pod = self._random.choice(chosen)
        node = pod["spec"]["nodeName"]
        return ClientRequest(now + self._seconds, node if group.kind == "ip" else place, node, pod["metadata"]["uid"])

    def _failure(self, request: ClientRequest) -> str:
        kubelets = self._box.kubelets
        if not (kubelets.is_up(request.entry) and kubelets.is_up(request.node)):
            return NODE_GONE
        return "" if kubelets.is_up(request.node, request.pod) else POD_STOPPED

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
