"""Holding the empty node until the workloads that it ran are back, and saying which are not."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..aws.telemetry import log
from ..drain.safeguard import Safeguard
from ..health.back import EXAMPLES, Judged, WorkloadStatus, describe, judge
from ..health.own_timeout import own_timeout
from ..kube import nodes, workloads
from ..kube.cluster import ClusterError
from ..kube.reader import Reader
from ..model.clock import from_text
from ..model.explain import put_back
from ..model.node import Node
from ..model.pod import RECOVERY_TIMEOUT, Pod
from ..model.verdict import Reason, Verdict
from ..model.view import View, Wait
from ..model.wire import fitting, some_of
from ..model.workload import (
    POD_NAME,
    REVISION,
    TEMPLATE_HASH,
    Expected,
    Followed,
    Moved,
    Workload,
    followed_title,
    known_as,
    should_serve,
    subject,
)

# A record may be 400 KB in all.
FOLLOWED_BYTES = 100_000
WORKLOAD_BYTES = 25_000
MOVED_BYTES = 15_000
MOST_NAMED = 10


class Recovery(Safeguard):
    name = "the wait for recovery"

    def act(self, view: View, verdicts: Sequence[Verdict]) -> None:
        """Write down how each workload is, before its first pod here goes."""
        record = self.context.record
        if view.skips_waits or not record.empty:
            record.recovered = None
            record.workloads = []
        moving = [each for each in verdicts if each.request or each.reason is Reason.RESTARTING]
        moving = [each for each in moving if self._timeout_of(each.pod)]
        moved = record.notes(Moved)
        if moved.followed is None and not (moving or self.context.settings.recovery_timeout):
            return
        if moved.followed is None:
            # An earlier invocation that had no table, or was of an earlier release, has left no such notes.
            marked_at = from_text(view.node.mark["time"]) if view.node.mark else view.now
            moved = replace(moved, followed=[], partly=record.evicted > 0 or marked_at < int(record.opened))
            record.note(moved)
        known = {each["uid"]: each for each in moved.followed or ()}
        followed = _following(known, (each for each in moving if _should_come_back(each.pod, view.now)), view.node)
        for owner in (each.pod.owner for each in moving if each.removes):
            if owner and owner.uid in followed:
                followed[owner.uid] = followed[owner.uid] | {"left_at": int(view.now)}
        if followed == known or view.unreachable:
            return
        partly = moved.partly
        try:
            self._count([each for uid, each in followed.items() if uid not in known], view.now)
        except ClusterError as error:
            # The pods on this node are the least that must come back. That is no proof of a recovery.
            log.warning("Could not count a workload's pods", error=str(error))
            partly = True
        kept = fitting(list(followed.values()), FOLLOWED_BYTES)
        expected: dict[str, Expected] = moved.expected | {followed_title(each): each["ready"] for each in kept}
        partly |= len(kept) < len(followed)
        record.note(Moved(kept, partly, dict(fitting(list(expected.items()), MOVED_BYTES))))
        if _timeless(followed) != _timeless(known):
            self.context.save()

    def _timeout_of(self, pod: Pod) -> int:
        own, record = own_timeout(pod), self.context.record
        if own.problem and len(record.without) < MOST_NAMED:
            record.go_without(f"the annotation {RECOVERY_TIMEOUT} of {subject(pod)}", own.problem)
        return self.context.settings.recovery_timeout if own.seconds is None else own.seconds

    def _count(self, new: Sequence[Followed], now: float) -> None:
        """Add the pods on other nodes to what must come back. A restart may have made its second pod already."""
        shared = [each for each in new if each["label"] != POD_NAME and not each.get("restarted")]
        # A StatefulSet that has other members has one of its first two among them.
        members = [
            each | {"values": [f"{each['name']}-0", f"{each['name']}-1"]} for each in new if each["label"] == POD_NAME
        ]
        pods = workloads.pods_of(Reader(self.context.clients.cluster, self.context.clients.clock), [*shared, *members])
        for followed in new:
            theirs = pods.get(followed["uid"], [])
            has_members = followed["label"] == POD_NAME and len(theirs) != 1
            serves_elsewhere = any(pod.serving and pod.node != self.context.node.name for pod in theirs)
            followed["alone"] = not (has_members or serves_elsewhere)
        for followed in shared:
            theirs = pods[followed["uid"]]
            followed["ready"] = max(followed["ready"], sum(_should_come_back(pod, now) for pod in theirs))
            followed["youngest"] = max([followed["youngest"], *(pod.created for pod in theirs)])
            # An operator that has pods on several nodes may name another, unless it labels each pod with its node.
            names_its_node = any(pod.node in pod.labels.values() for pod in theirs)
            if followed.get("pinned") and followed["ready"] > 1 and not names_its_node:
                del followed["pinned"]

    def wait(self, view: View) -> Wait | None:
        context, record, timeout = self.context, self.context.record, self.context.settings.recovery_timeout
        moved = record.notes(Moved)
        if record.emptied is None or moved.followed is None:
            return None
        read = workloads.evidence(context.clients.cluster, context.reader, moved.followed)
        judged = [judge(*each, view.now, timeout) for each in read]
        for each in judged:
            if each.is_replaced:
                each.followed["back"] = True
        # Such a pod may have gone again by the next pass, so what it leaves in doubt must be remembered.
        partly = moved.partly or any(map(self._is_on_a_leaving_node, judged))
        record.note(replace(moved, followed=[each.followed for each in judged], partly=partly))
        if record.last_round and (lost := list(filter(None, map(self._lost_with_the_node, judged)))):
            record.workloads, record.recovered = fitting(lost, WORKLOAD_BYTES), False
            return None  # No wait would give those pods another node.
        # Once it was back, a pod that is starting is another drain's.
        missing = [each for each in judged if each.status is WorkloadStatus.DOWN or not each.followed.get("back")]
        missing.sort(key=lambda each: each.status is not WorkloadStatus.DOWN)
        awaited = [each for each in missing if each.status is not WorkloadStatus.UNKNOWN and not _waits_for_us(each)]
        record.workloads = fitting([each.workload for each in awaited if each.workload], WORKLOAD_BYTES)
        unsure = missing or partly
        # Something may cut the wait short. A pod that is only starting then is no cause for alarm.
        failed = any(each.status is WorkloadStatus.DOWN or each.stuck for each in awaited)
        record.recovered = False if failed else None if unsure else True
        if record.hasty:
            awaited = [each for each in awaited if not (each.lacks_room or (record.nowhere and each.stuck))]
        ends = record.emptied + min([timeout, *(each.followed.get("timeout", timeout) for each in awaited)])
        if not any(each.status is WorkloadStatus.STARTING or view.now < ends for each in awaited):
            return None
        names = some_of([followed_title(each.followed) for each in awaited], EXAMPLES)
        why = awaited[0].workload["message"].rstrip(".") if awaited[0].workload else ""
        settling = (pod.steady_at for each in awaited for pod in each.unsteady if pod.ready)
        return Wait(
            f"{names} to come back. {why}", min((each for each in (*settling, ends) if each > view.now), default=None)
        )

    def _lost_with_the_node(self, judged: Judged) -> Workload | None:
        here = [pod for pod in (*judged.steady, *judged.unsteady) if pod.node == self.context.node.name]
        elsewhere = sum(pod not in here for pod in judged.steady)
        returned = [replace(pod, trouble=put_back(pod)) for pod in here]
        return describe(judged.followed, elsewhere, elsewhere + len(here), returned, "") if here else None

    def _is_on_a_leaving_node(self, judged: Judged) -> bool:
        """A pod that tolerates our taints may have landed on a node that is about to go, and so proves nothing."""

        def is_leaving(name: str) -> bool:
            node = self.context.reader.once(("node", name), lambda: nodes.get(self.context.clients.cluster, name), 5)
            return node is None or node.has_any_mark

        moved = (pod for pod in judged.steady if pod.sticky and pod.created >= judged.followed["youngest"])
        return any(is_leaving(pod.node) for pod in moved)


def _timeless(followed: dict[str, Followed]) -> dict[str, Followed]:
    """The time of an eviction is not worth a write before it."""
    return {uid: each | {"left_at": 0} for uid, each in followed.items()}


def _waits_for_us(judged: Judged) -> bool:
    """A required spread counts the empty node as a place, so it must go first. The line judges the workload then."""
    return bool(judged.unsteady) and all("topology spread" in pod.trouble for pod in judged.unsteady)


def _should_come_back(pod: Pod, now: float) -> bool:
    between_crashes = pod.crashed_often and not pod.is_steady(now)
    return should_serve(pod) and pod.ready and not (pod.dispensable or between_crashes)


def _following(known: dict[str, Followed], verdicts: Iterable[Verdict], node: Node) -> dict[str, Followed]:
    """What is followed once these pods are too."""
    followed = dict(known)
    for verdict in verdicts:
        pod, owner = verdict.pod, verdict.pod.owner
        assert owner
        # A StatefulSet's pod comes back under its own name, whatever the others do meanwhile.
        label = next(filter(pod.labels.get, (POD_NAME, TEMPLATE_HASH)), "")
        entry = followed.get(owner.uid)
        restarted = verdict.reason is Reason.RESTARTING
        if entry and entry.get("restarted", False) != restarted:  # A restart has begun, or has been taken back.
            followed[owner.uid] = entry | {"restarted": restarted}
        if owner.uid in known and (label != POD_NAME or pod.labels[label] in followed[owner.uid]["values"]):
            continue
        followed[owner.uid] = {
            "namespace": pod.namespace,
            "kind": owner.kind,
            "name": owner.name,
            "uid": owner.uid,
            "known_as": "/".join(known_as(pod)),
            "label": label,
            "values": sorted({*(entry["values"] if entry else ()), *([pod.labels[label]] if label else ())}),
            "ready": entry["ready"] + 1 if entry else 1,
            "youngest": pod.created,
            "restarted": restarted,
            "foreign": not owner.built_in,
            "revision": pod.labels.get(REVISION, ""),
            "took": pod.seconds_to_start,
        }
        if seconds := own_timeout(pod).seconds:
            followed[owner.uid]["timeout"] = seconds
        if pod.pinned and not label:
            followed[owner.uid]["pinned"] = True
        if pod.claims and (zone := node.labels.get("topology.kubernetes.io/zone")):
            followed[owner.uid]["zone"] = zone
    return followed
