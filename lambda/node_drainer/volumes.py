"""Waiting for volumes to detach.

If the instance goes first, Kubernetes takes six minutes to give a volume up, and the replacement pod stalls.
"""

from collections.abc import Iterable
from threading import Event

from .cluster import Cluster, Json, path
from .pods import Pod
from .watch import Mirror

DETACH_SECONDS = 120


class Claims:
    """The specs of a pod's claims, each read once."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._specs: dict[tuple[str, str], Json] = {}

    def __call__(self, pod: Pod) -> list[Json]:
        for name in pod.claims:
            if (pod.namespace, name) not in self._specs:
                claim = self._cluster.get(path("persistentvolumeclaims", pod.namespace, name))
                self._specs[pod.namespace, name] = claim["spec"] if claim else {}
        return [self._specs[pod.namespace, name] for name in pod.claims]


class Volumes:
    def __init__(self, cluster: Cluster, node_name: str, wake: Event) -> None:
        def volume_here(raw: Json) -> str | None:
            spec = raw["spec"]
            return spec["source"].get("persistentVolumeName") if spec["nodeName"] == node_name else None

        self.claims = Claims(cluster)
        # Attachments cannot be selected by node, so they are only listed for a node that has volumes.
        self.attachments = Mirror(cluster, path("storage.k8s.io/volumeattachments"), volume_here, wake)

    def detaching(self, staying: Iterable[Pod]) -> list[str]:
        """Volumes still attached, but for those that a pod which stays will never let go."""
        if not (attached := set(self.attachments.read())):
            return []
        return sorted(attached - {claim.get("volumeName") for pod in staying for claim in self.claims(pod)})
