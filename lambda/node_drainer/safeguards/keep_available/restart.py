"""Moving a single replica by a rolling restart, and taking back a restart that cannot succeed."""

from functools import partial

from ...aws.telemetry import log
from ...drain.safeguard import DrainContext
from ...kube import nodes, scheduling
from ...kube.cluster import ClusterError, path, tolerating
from ...model.deployment import EXEMPT_IT, Replicated
from ...model.mark import Mark
from ...model.pod import RESTARTED, ROOM_SECONDS, Pod
from ...model.verdict import Reason, Why
from ...model.view import Advice, View
from .peers import peers_of

SINGLE_NODE_MODES = {"ReadWriteOnce", "ReadWriteOncePod"}
READ_SECONDS = 5


def unprotected(workload: str, why: str) -> Why:
    return Why(Reason.NO_SPARE, f"keep_available cannot protect {workload}: {why.rstrip('.')}.")


class Restarts:
    def __init__(self, context: DrainContext) -> None:
        self._context = context
        # By short UID, why a pod's restart was refused or is to be taken back.
        self._given_up: dict[str, str] = {}

    def is_under_way(self, pod: Pod, deployment: Replicated) -> bool:
        """This drain's, or another node's."""
        return pod.restarted != deployment.restarted or self._restarted_at(pod) is not None

    def _restarted_at(self, pod: Pod) -> int | None:
        """The Deployment's version after our restart."""
        mark = self._context.node.mark
        return mark.get("restarts", {}).get(pod.short_uid) if mark else None

    def _why_given_up(self, pod: Pod) -> str:
        mark = self._context.node.mark
        return self._given_up.get(pod.short_uid) or (mark.get("taken_back", {}).get(pod.short_uid, "") if mark else "")

    def advice(self, view: View, pod: Pod, deployment: Replicated) -> Advice:
        context, name = self._context, f"Deployment {deployment.name}"
        if obstacle := self._why_given_up(pod) or self._obstacle(pod, deployment):
            return Advice(note=unprotected(name, obstacle))
        message, keeps = f"{name} is restarted, and removes it once the new pod is ready elsewhere.", False
        if pod.restarted != deployment.restarted:
            peers = context.reader.once(("peers", pod.uid), partial(peers_of, context, deployment, pod), READ_SECONDS)
            for new in peers.replacements:
                out_of_time = view.now >= min(new.created + ROOM_SECONDS, view.terms.last_call(pod))
                if new.unschedulable and out_of_time:
                    self._given_up[pod.short_uid] = f"no node takes a second pod: {new.trouble}"
                message = f"{name} is restarted, and its new pod is not ready: {new.trouble.rstrip('.')}."
            if deployment.failure:
                self._given_up[pod.short_uid] = f"no second pod can be made: {deployment.failure}"
            keeps = peers.keeps or (context.record.is_kept and peers.ready_elsewhere)
            if peers.keeps and peers.replacements:
                message += f" This one still serves. {EXEMPT_IT}"
        if pod.short_uid in self._given_up:
            return Advice(note=unprotected(name, self._given_up[pod.short_uid]))
        return Advice(
            wait=Why(Reason.RESTARTING, message),
            note=unprotected(name, "no other pod was seen ready in time"),
            keeps=keeps,
        )

    def _obstacle(self, pod: Pod, deployment: Replicated) -> str:
        """Why a restart cannot stand in for the eviction."""
        context, restarted_at = self._context, self._restarted_at(pod)
        if pod.restarted != deployment.restarted:
            return ""
        # An older version means only that the watch is behind our own write.
        if restarted_at is not None:
            return "its restart was undone, perhaps by a GitOps tool" if int(deployment.version) > restarted_at else ""
        for name in deployment.claims:
            claim = context.reader.get(path("persistentvolumeclaims", pod.namespace, name))
            if claim and SINGLE_NODE_MODES & set(claim["spec"].get("accessModes", ())):
                return "it has a ReadWriteOnce volume"
        if pod.sticky:
            return "its replacement could land on this node"
        if deployment.obstacle or not context.has_another_node():
            return deployment.obstacle or "there is no other node"
        return context.reader.once(("quota", pod.uid), partial(self._full_quota, deployment), 60)

    def _full_quota(self, deployment: Replicated) -> str:
        cluster, namespace = self._context.clients.cluster, deployment.namespace
        with tolerating(refusals=True):  # Then the restart shows it, and is taken back.
            listed = cluster.each(path("resourcequotas", namespace))
            quotas = [each for each in listed if not {"scopes", "scopeSelector"} & each["spec"].keys()]
            found = cluster.get(path("apps/deployments", namespace, deployment.name)) if quotas else None
            for quota in quotas:
                if found and (resource := scheduling.lacking_in_quota(quota, found["spec"]["template"]["spec"])):
                    return f"quota {quota['metadata']['name']} has no {resource} left for a second pod"
        return ""

    def make(self, pod: Pod, deployment: Replicated) -> None:
        context = self._context
        if self.is_under_way(pod, deployment):
            return
        # The patch must not land on a release that began after we read the Deployment.
        version = self._annotate(pod, deployment, self._value(), {"resourceVersion": deployment.version})
        if version:
            log.info("Restarted", deployment=f"{deployment.namespace}/{deployment.name}")
            made = {pod.short_uid: int(version)}
            context.node = nodes.amend(
                context.clients.cluster,
                context.node,
                lambda mark: {**mark, "restarts": mark.get("restarts", {}) | made},
            )

    def take_back(self, pod: Pod, deployment: Replicated) -> None:
        """If ours is under way, and is hopeless or no longer wanted. The template is then the old pod's again."""
        context = self._context
        why = "it is annotated so" if deployment.wish is False else self._why_given_up(pod)
        if not why or deployment.restarted != self._value() or pod.restarted == deployment.restarted:
            return

        def noted(mark: Mark) -> Mark:
            return {**mark, "taken_back": {pod.short_uid: why[:300]} | mark.get("taken_back", {})}

        context.node = nodes.amend(context.clients.cluster, context.node, noted)
        if self._annotate(pod, deployment, pod.restarted or None, {}):
            log.info("Took a restart back", deployment=f"{deployment.namespace}/{deployment.name}", why=why)

    def _value(self) -> str:
        """It is the same for the whole drain, so a repeat changes nothing."""
        return f"{self._context.record.instance_id} at {nodes.mark_of(self._context.node)['time']}"

    def _annotate(self, pod: Pod, deployment: Replicated, value: str | None, metadata: dict[str, str]) -> str:
        """The Deployment's new version, if that worked."""
        patch = {"metadata": metadata, "spec": {"template": {"metadata": {"annotations": {RESTARTED: value}}}}}
        url = path("apps/deployments", deployment.namespace, deployment.name)
        try:
            patched = self._context.clients.cluster.request("PATCH", url, patch)
        except ClusterError as error:
            # That is about this Deployment alone. The others keep their protection.
            if not error.is_refusal and error.status not in (404, 409):
                raise
            if error.status != 409:
                self._given_up.setdefault(pod.short_uid, f"the restart was refused: {error}")
            return ""
        return str(patched["metadata"]["resourceVersion"])
