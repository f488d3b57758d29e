"""Another drainer, as aws-node-termination-handler works in queue mode. It knows nothing of turns or pauses."""

from contextlib import suppress

from ..cluster.kube import Kube, KubeError, url
from ..processes import Timers
from .fleet import Fleet
from .groups import TERMINATING, Action

TAG = "aws-node-termination-handler/managed"


class SecondDrainer:
    """While it `is_installed`, it empties each held node of a group with its tag, and completes the event's hook."""

    def __init__(self, fleet: Fleet, kube: Kube, timers: Timers) -> None:
        self._fleet = fleet
        self._kube = kube
        self.is_installed = False
        timers.every(0.2, self._tick)

    def _tick(self) -> None:
        for action in self._fleet.open_actions() if self.is_installed else ():
            if action.hook.transition == TERMINATING and TAG in action.instance.group.tags:
                self._drain(action)

    def _drain(self, action: Action) -> None:
        node, has_pods = action.instance.node, False
        with suppress(KubeError):
            self._kube.patch("Node", None, node, {"spec": {"unschedulable": True}})
        for pod in self._kube.items("Pod", fieldSelector=f"spec.nodeName={node}"):
            metadata = pod["metadata"]
            if not any(each["kind"] == "DaemonSet" for each in metadata.get("ownerReferences", ())):
                has_pods = True
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": metadata["name"]}}
                with suppress(KubeError):
                    self._kube.call("POST", url("Pod", metadata["namespace"], metadata["name"]) + "/eviction", eviction)
        if not has_pods and action.ended is None:
            self._fleet.end(action, "CONTINUE", "call")
