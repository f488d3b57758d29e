"""No Deployment drops to zero ready replicas: its last pod here stays until another is ready elsewhere."""

from collections.abc import Mapping, Sequence
from functools import partial

from ..drain.decide import stays
from ..drain.safeguard import Safeguard, Site
from ..kube import nodes, pods
from ..kube.cluster import ClusterError, path
from ..model.deployment import Deployment, name_of
from ..model.pod import RESTARTED, Pod
from ..model.verdict import Confirm, Reason, Verdict, Why
from ..model.view import Advice, View
from ..settings import Settings
from ..telemetry import log

SINGLE_NODE_MODES = {"ReadWriteOnce", "ReadWriteOncePod"}


class KeepAvailable(Safeguard):
    name = "keep_available"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        # By pod UID: the Deployment of each last replica at the latest look, and why a restart was refused.
        self._deployments: dict[str, Deployment] = {}
        self._refused: dict[str, str] = {}

    @staticmethod
    def is_on(settings: Settings) -> bool:
        return settings.keep_available

    def advise(self, view: View) -> Mapping[str, Advice]:
        if self.site.record.place and self.site.record.place.get("nowhere"):
            return {}
        serving = (pod for pod in view.pods if pod.serving and name_of(pod) and not stays(pod, view))
        last = {(pod.namespace, name_of(pod)): pod for pod in sorted(serving, key=lambda pod: pod.uid)}
        catalog = self.site.reader.catalog("apps/deployments", Deployment.parse, {key[0] for key in last})
        advice = {}
        for key, pod in last.items():
            deployment = catalog.named(*key)
            if deployment and deployment.replicas:
                self._deployments[pod.uid] = deployment
                advice[pod.uid] = self._advice(pod, deployment)
        return advice

    def _advice(self, pod: Pod, deployment: Deployment) -> Advice:
        def unprotected(why: str) -> Why:
            return Why(Reason.NO_SPARE, f"keep_available cannot protect Deployment {deployment.name}: {why}.")

        too_late = unprotected("no other pod was seen ready in time")
        if deployment.replicas > 1:
            message = f"It stays until Deployment {deployment.name} has a ready replica on a node that is not draining."
            ask = partial(self._is_ready_elsewhere, deployment)
            return Advice(confirm=Confirm(ask, Why(Reason.LAST_REPLICA, message), deployment.version), note=too_late)
        obstacle = self._why_no_restart(pod, deployment)
        if obstacle:
            return Advice(note=unprotected(obstacle))
        message = f"Deployment {deployment.name} is restarted, and removes it once the new pod is ready elsewhere."
        return Advice(wait=Why(Reason.RESTARTING, message), note=too_late)

    def _why_no_restart(self, pod: Pod, deployment: Deployment) -> str:
        """Why a restart cannot stand in for the eviction of a single replica."""
        mark = self.site.node.mark
        restarted_at = mark.get("restarts", {}).get(pod.short_uid) if mark else None
        # An older version means only that the watch is behind our own write.
        if restarted_at and int(deployment.version) > restarted_at and pod.restarted == deployment.restarted:
            return "its restart was undone, perhaps by a GitOps tool"
        for name in pod.claims:
            claim = self.site.reader.get(path("persistentvolumeclaims", pod.namespace, name))
            if claim and SINGLE_NODE_MODES & set(claim["spec"].get("accessModes", ())):
                return "it has a ReadWriteOnce volume"
        if pod.sticky:
            return "its replacement could land on this node"
        return self._refused.get(pod.uid, deployment.obstacle)

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        if view.rushed:
            return  # A node with no turn counts as ahead of all, so that no other drain relies on it.
        self.site.node = nodes.take_turn(self.site.clients.cluster, self.site.node)
        for verdict in verdicts:
            if verdict.reason is Reason.RESTARTING:
                self._restart(verdict.pod, self._deployments[verdict.pod.uid])

    def _is_ready_elsewhere(self, deployment: Deployment) -> bool:
        """Asked just before the eviction, and of the API server itself: a watch may be behind."""
        cluster, node = self.site.clients.cluster, self.site.node
        ahead = {node.name}
        for pod in pods.scan(cluster, deployment.namespace, labelSelector=deployment.selector.to_text(), limit=20):
            if pod.serving and name_of(pod) == deployment.name and pod.node not in ahead:
                # The node is read after the pod. If it is not ahead of us now, its drain has not taken that pod.
                home = nodes.get(cluster, pod.node)
                if home and not home.is_ahead_of(node):
                    return True
                ahead.add(pod.node)
        return False

    def _restart(self, pod: Pod, deployment: Deployment) -> None:
        site, mark = self.site, nodes.mark_of(self.site.node)
        # If the template differs from the pod, a restart is under way: this drain's, or another node's.
        if pod.restarted != deployment.restarted or pod.short_uid in mark.get("restarts", {}):
            return
        # The value is the same for the whole drain, so a repeat changes nothing.
        annotations = {RESTARTED: f"{site.record.instance_id} at {mark['time']}"}
        patch = {"spec": {"template": {"metadata": {"annotations": annotations}}}}
        url = path("apps/deployments", deployment.namespace, deployment.name)
        try:
            patched = site.clients.cluster.request("PATCH", url, patch)
        except ClusterError as error:
            # That is about this Deployment alone. The others keep their protection.
            if not error.is_refusal and error.status != 404:
                raise
            self._refused[pod.uid] = f"the restart was refused: {error}"
            return
        log.info("Restarted", deployment=f"{deployment.namespace}/{deployment.name}")
        made = {pod.short_uid: int(patched["metadata"]["resourceVersion"])}
        site.node = nodes.amend(
            site.clients.cluster, site.node, lambda mark: {**mark, "restarts": mark.get("restarts", {}) | made}
        )
