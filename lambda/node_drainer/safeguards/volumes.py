"""Waiting for volumes to detach.

If the instance goes first, Kubernetes takes six minutes to give a volume up, and the replacement pod stalls.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..drain.safeguard import Safeguard
from ..kube.cluster import path
from ..model.node import Node
from ..model.notes import Notes
from ..model.verdict import PENDING, Verdict
from ..model.view import View, Wait
from ..model.wire import Json, fitting

DETACH_SECONDS = 120
# A record may be 400 KB in all. No instance can attach more volumes than fit into this.
NAME_BYTES = 10_000
_ATTACHMENTS = path("storage.k8s.io/volumeattachments")
_CSI = "kubernetes.io/csi/"


class Attachment(NamedTuple):
    node: str
    volume: str
    detaching: bool

    @classmethod
    def parse(cls, raw: Json) -> "Attachment":
        spec, metadata = raw["spec"], raw["metadata"]
        volume = spec["source"].get("persistentVolumeName", metadata["name"])
        return cls(spec["nodeName"], volume, "deletionTimestamp" in metadata)


@dataclass(frozen=True)
class Attached(Notes):
    key = "volumes"
    # The claims of the pods that leave, as namespace/name, and the names of the node's attachments.
    claims: list[str] = field(default_factory=list)
    attachments: list[str] = field(default_factory=list)


class Volumes(Safeguard):
    name = "the wait for volumes"

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        """Once a pod has gone nothing says which claims it had, and a node drops a volume before it has detached."""
        known = self.context.record.notes(Attached)
        leaving = [verdict.pod for verdict in verdicts if verdict.state in PENDING]
        claims = sorted({f"{pod.namespace}/{name}" for pod in leaving for name in pod.claims}.union(known.claims))
        attachments = sorted(_attachment_names(view.node).union(known.attachments))
        found = Attached(fitting(claims, NAME_BYTES), fitting(attachments, NAME_BYTES))
        if found != known:
            self.context.record.note(found)
            self.context.save()

    def wait(self, view: View) -> Wait | None:
        record = self.context.record
        if record.emptied is None or view.now >= record.emptied + DETACH_SECONDS:
            return None
        attached = [each for each in self._attachments() if each.node == view.node.name]
        if not attached:
            return None
        # A volume that a pod which stays has too is not going to detach.
        staying = [pod for pod in view.pods if not pod.finished and pod.deleted_at is None]
        kept = {f"{pod.namespace}/{name}" for pod in staying for name in pod.claims}
        freed = {self._claim(name).get("volumeName") for name in record.notes(Attached).claims if name not in kept}
        volumes = sorted(each.volume for each in attached if each.detaching or each.volume in freed)
        return Wait(f"volume {', '.join(volumes[:5])} to detach", record.emptied + DETACH_SECONDS) if volumes else None

    def _attachments(self) -> list[Attachment]:
        """They can be selected only by name. Only if the node named none is there a reason to list them all."""
        known, reader = self.context.record.notes(Attached), self.context.reader
        mirrors = [
            reader.mirror(_ATTACHMENTS, Attachment.parse, fieldSelector=f"metadata.name={name}")
            for name in known.attachments
        ]
        if not mirrors and any(self._is_a_disk(name) for name in known.claims):
            mirrors = [reader.mirror(_ATTACHMENTS, Attachment.parse)]
        return [attachment for mirror in mirrors for attachment in mirror.read()]

    def _is_a_disk(self, claim: str) -> bool:
        return any(mode.startswith("ReadWriteOnce") for mode in self._claim(claim).get("accessModes", ()))

    def _claim(self, name: str) -> Json:
        claim = self.context.reader.get(path("persistentvolumeclaims", *name.split("/")))
        return dict(claim["spec"]) if claim else {}


def _attachment_names(node: Node) -> set[str]:
    """Kubernetes names an attachment after the volume's handle, its driver and the node."""
    volumes = (volume.removeprefix(_CSI).partition("^") for volume in node.volumes if volume.startswith(_CSI))
    return {
        "csi-" + hashlib.sha256(f"{handle}{driver}{node.name}".encode()).hexdigest() for driver, _, handle in volumes
    }
