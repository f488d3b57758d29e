"""Waiting for volumes to detach.

If the instance goes first, Kubernetes takes six minutes to give a volume up, and the replacement pod stalls.
"""

from collections.abc import Sequence

from ..drain.safeguard import Safeguard
from ..kube.cluster import path
from ..model.verdict import PENDING, Verdict
from ..model.view import View, Wait
from ..model.wire import Json

DETACH_SECONDS = 120


class Volumes(Safeguard):
    name = "the wait for volumes"

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        """Once a pod has gone, nothing says which volumes it had."""
        record = self.site.record
        leaving = [verdict.pod for verdict in verdicts if verdict.state in PENDING]
        claims = {f"{pod.namespace}/{name}" for pod in leaving for name in pod.claims}
        if not claims <= set(record.claims):
            record.claims = sorted(claims.union(record.claims))
            self.site.save()

    def wait(self, view: View) -> Wait | None:
        record = self.site.record
        if record.emptied is None or view.now >= record.emptied + DETACH_SECONDS:
            return None
        if not record.claims and not view.node.volumes:
            return None
        attached = self.site.reader.mirror(path("storage.k8s.io/volumeattachments"), self._volume_here).read()
        staying = [pod for pod in view.pods if not pod.finished and pod.deleted_at is None]
        kept = {self._volume_of(pod.namespace, name) for pod in staying for name in pod.claims} if attached else set()
        detaching = sorted(set(attached) - kept)
        if not detaching:
            return None
        return Wait(f"volume {', '.join(detaching[:5])} to detach", record.emptied + DETACH_SECONDS)

    def _volume_here(self, attachment: Json) -> str | None:
        spec = attachment["spec"]
        return spec["source"].get("persistentVolumeName") if spec["nodeName"] == self.site.node.name else None

    def _volume_of(self, namespace: str, claim_name: str) -> str:
        claim = self.site.reader.get(path("persistentvolumeclaims", namespace, claim_name))
        return str(claim["spec"].get("volumeName", "")) if claim else ""
