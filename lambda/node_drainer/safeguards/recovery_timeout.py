"""Holding the empty node until the workloads that it ran are ready elsewhere, and saying which are not.

A workload is back when it has as many ready pods as before the drain, or as many as it now wants if that is
fewer. It is judged by its pods, so any controller will do.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from ..clock import from_text, to_text
from ..drain.safeguard import Safeguard
from ..kube import nodes
from ..kube.cluster import ClusterError, path
from ..model.pod import Pod
from ..model.verdict import Reason, Verdict
from ..model.view import View, Wait
from ..model.wire import Json, fitting
from ..model.workload import (
    POD_NAME,
    READABLE,
    Followed,
    PodTrouble,
    Workload,
    expected_of,
    followed_title,
    known_as,
    title,
)
from ..settings import Settings
from ..telemetry import log

TEMPLATE_HASH = "pod-template-hash"
# A controller gets this long to make a replacement before we ask whether it still wants one.
CREATE_SECONDS = 1
LOOK_AGAIN_SECONDS = 5
# Where being ready proves little, a workload must stay back for this long. Most crashes at start-up come sooner.
STEADY_SECONDS = 15
# A record may be 400 KB in all.
FOLLOWED_BYTES = 120_000
WORKLOAD_BYTES = 40_000
MOVED_BYTES = 30_000
EXAMPLES = 3
NO_REPLACEMENT = "Its controller has made no replacement."

# Pods, by the UID of their controller.
ByController = dict[str, list[Pod]]


class Recovery(Safeguard):
    name = "the wait for recovery"

    @staticmethod
    def is_on(settings: Settings) -> bool:
        return settings.recovery_timeout > 0

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        """Write down how each workload is, before its first pod here goes."""
        record = self.site.record
        if view.rushed or not record.empty:
            record.recovered = None
            record.workloads = []
        if record.followed is None:
            record.followed = []
            # An earlier invocation that had no table, or was of an earlier release, has left no such notes.
            marked_at = from_text(view.node.mark["time"]) if view.node.mark else view.now
            record.partly_followed = record.evicted > 0 or marked_at < int(record.opened)
        moving = [each.pod for each in verdicts if each.request or each.reason is Reason.RESTARTING]
        known = {each["uid"]: each for each in record.followed}
        followed = _following(known, filter(_should_come_back, moving))
        if followed == known or view.rushed:
            return
        try:
            self._count([each for uid, each in followed.items() if uid not in known and each["label"] != POD_NAME])
        except ClusterError as error:
            # The pods on this node are the least that must come back. That is no proof of a recovery.
            log.warning("Could not count a workload's pods", error=str(error))
            record.partly_followed = True
        record.followed = fitting(list(followed.values()), FOLLOWED_BYTES)
        moved = record.workloads_moved | expected_of(record.followed)
        record.workloads_moved = dict(fitting(list(moved.items()), MOVED_BYTES))
        record.partly_followed |= len(record.followed) < len(followed)
        self.site.save()

    def _count(self, new: Sequence[Followed]) -> None:
        pods = self._pods_of(new, watch=False)
        for followed in new:
            theirs = pods[followed["uid"]]
            followed["ready"] = max(followed["ready"], sum(pod.serving for pod in theirs))
            followed["youngest"] = max([followed["youngest"], *(pod.created for pod in theirs)])

    def wait(self, view: View) -> Wait | None:
        record = self.site.record
        if record.emptied is None or record.followed is None:
            return None
        pods = self._pods_of(record.followed, watch=True)
        ends = record.emptied + self.site.clients.installation.recovery_timeout
        settled, over = view.now >= record.emptied + CREATE_SECONDS, view.now >= ends
        judged = [(each, self._shortfall(each, pods[each["uid"]], settled, over)) for each in record.followed]
        down = [workload for _, workload in judged if workload]
        record.followed = list(_not_back_for_good(judged, pods, view.now))
        record.workloads = fitting(down, WORKLOAD_BYTES)
        if not down:
            unsure = record.partly_followed or (record.followed and not over)
            record.recovered = None if unsure else True
        else:  # Something may cut the wait short. A pod that is only starting then is no cause for alarm.
            stuck = any(pod.failing or pod.unschedulable for each in record.followed for pod in pods[each["uid"]])
            refused = any(not each["pods"] and each["message"] != NO_REPLACEMENT for each in down)
            record.recovered = False if stuck or refused or over else None
        if not record.followed or over:
            return None
        if not down:
            return Wait(f"{_some([followed_title(each) for each in record.followed])} to stay ready", ends)
        names, until = _some([title(each) for each in down]), to_text(min(ends, view.terms.deadline))
        return Wait(f"{names} to come back, until {until}. {down[0]['message'].rstrip('.')}", ends)

    def _pods_of(self, followed: Sequence[Followed], watch: bool) -> ByController:
        """Workloads of one namespace that have the same label share a list."""
        wanted = {(each["namespace"], each["label"]) for each in followed}
        found: dict[str, dict[str, Pod]] = defaultdict(dict)
        for namespace, label in sorted(wanted):
            alike = [each for each in followed if (each["namespace"], each["label"]) == (namespace, label)]
            values = sorted({value for each in alike for value in each["values"]})
            if watch:  # The first selector serves to the end, so that no watch is opened twice.
                values = self.site.reader.once(("values", namespace, label, self.site.record.emptied), values.copy)
            query = {"labelSelector": f"{label} in ({','.join(values)})"} if label else {}
            mirror = self.site.reader.mirror(path("pods", namespace), Pod.parse, watch, **query)
            for pod in mirror.read(consistent=not watch):
                if pod.owner:
                    found[pod.owner.uid][pod.uid] = pod
        return {each["uid"]: list(found[each["uid"]].values()) for each in followed}

    def _shortfall(self, followed: Followed, pods: Sequence[Pod], settled: bool, over: bool) -> Workload | None:
        """With `over`, this is the last word on it."""
        live = [pod for pod in pods if pod.deleted_at is None and not pod.finished]
        wanted = followed["ready"]
        why_none = NO_REPLACEMENT
        if len(live) < wanted and settled and followed["kind"] in READABLE:
            controller = self._controller(followed)
            wanted = min(wanted, _replicas(followed, controller))
            why_none = _failure(controller) or why_none
        troubles: list[PodTrouble] = [{"name": pod.name, "trouble": pod.trouble} for pod in live if not pod.ready]
        ready = [pod for pod in live if pod.ready]
        if over:
            looping = [pod for pod in ready if pod.crashed_often and pod.created >= followed["youngest"]]
            ready = [pod for pod in ready if pod not in looping]
            troubles += [{"name": pod.name, "trouble": f"It has restarted {pod.restarts} times."} for pod in looping]
        if len(ready) >= wanted or not troubles:
            leaving = [pod for pod in ready if self._is_on_a_leaving_node(pod, followed)]
            ready = [pod for pod in ready if pod not in leaving]
            troubles += [
                {"name": pod.name, "trouble": f"It is on {pod.node}, which is leaving.", "leaving_node": pod.node}
                for pod in leaving
            ]
        if len(ready) >= wanted:
            return None
        kind, _, name = followed["known_as"].partition("/")
        return {
            "namespace": followed["namespace"],
            "kind": kind,
            "name": name,
            "ready": len(ready),
            "wanted": wanted,
            "message": f"Pod {troubles[0]['name']}: {troubles[0]['trouble']}" if troubles else why_none,
            "pods": troubles[:EXAMPLES],
        }

    def _controller(self, followed: Followed) -> Json | None:
        """None if it has been deleted."""
        url = path(READABLE[followed["kind"]], followed["namespace"], followed["name"])
        found = self.site.reader.once(url, partial(self.site.clients.cluster.get, url), LOOK_AGAIN_SECONDS)
        if found is None or found["metadata"]["uid"] != followed["uid"] or "deletionTimestamp" in found["metadata"]:
            return None
        return found

    def _is_on_a_leaving_node(self, pod: Pod, followed: Followed) -> bool:
        """Only a replacement counts against a recovery. An older pod is for its own node's drain to follow."""
        if pod.node == self.site.node.name:
            return True
        if pod.created <= followed["youngest"] and not pod.sticky:
            return False
        read = partial(nodes.get, self.site.clients.cluster, pod.node)
        node = self.site.reader.once(("node", pod.node), read, LOOK_AGAIN_SECONDS)
        return node is None or node.has_any_mark


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:EXAMPLES]) + (" and more" if len(names) > EXAMPLES else "")


def _not_back_for_good(
    judged: Sequence[tuple[Followed, Workload | None]], pods: ByController, now: float
) -> Iterator[Followed]:
    """What befalls the others from now on is not this drain's doing."""
    for followed, shortfall in judged:
        since = followed.get("back_since") or now
        if shortfall:
            yield {**followed, "back_since": None}
        elif now < since + STEADY_SECONDS and any(map(_may_only_seem_ready, pods[followed["uid"]])):
            yield {**followed, "back_since": since}


def _may_only_seem_ready(pod: Pod) -> bool:
    """One with no probe may be about to crash, and one that has restarted may be between two crashes."""
    return pod.serving and (not pod.probed or pod.restarts > 0)


def _should_come_back(pod: Pod) -> bool:
    return pod.serving and pod.runs_forever and pod.owner is not None and pod.owner.kind != "DaemonSet"


def _following(known: dict[str, Followed], pods: Iterable[Pod]) -> dict[str, Followed]:
    """What is followed once these pods are too."""
    followed = dict(known)
    for pod in pods:
        assert pod.owner
        # A StatefulSet's pod comes back under its own name, whatever the others do meanwhile.
        label = next((each for each in (POD_NAME, TEMPLATE_HASH) if each in pod.labels), "")
        entry = followed.get(pod.owner.uid)
        if pod.owner.uid in known and (label != POD_NAME or pod.labels[label] in followed[pod.owner.uid]["values"]):
            continue
        values = {*(entry["values"] if entry else ()), *([pod.labels[label]] if label else ())}
        followed[pod.owner.uid] = {
            "namespace": pod.namespace,
            "kind": pod.owner.kind,
            "name": pod.owner.name,
            "uid": pod.owner.uid,
            "known_as": "/".join(known_as(pod)),
            "label": label,
            "values": sorted(values),
            "ready": entry["ready"] + 1 if entry else 1,
            "youngest": pod.created,
        }
    return followed


def _replicas(followed: Followed, controller: Json | None) -> int:
    """How many of the followed pods it wants now."""
    if controller is None:
        return 0
    replicas = int(controller["spec"].get("replicas", 1))
    if followed["label"] != POD_NAME:
        return replicas
    first = controller["spec"].get("ordinals", {}).get("start", 0)
    return sum(first <= int(name.rpartition("-")[2]) < first + replicas for name in followed["values"])


def _failure(controller: Json | None) -> str:
    """Such as a quota that refuses new pods."""
    conditions = controller.get("status", {}).get("conditions", ()) if controller else ()
    return next((str(each.get("message", ""))[:300] for each in conditions if each["type"] == "ReplicaFailure"), "")
