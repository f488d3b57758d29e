"""Whether one workload is back.

It is when it has as many ready pods as before the drain, or as many as it now wants if that is fewer. It is
judged by its pods, so any controller will do.
"""

from collections.abc import Sequence
from functools import partial

from ...drain.safeguard import Site
from ...kube import nodes
from ...kube.cluster import path
from ...model.pod import Pod
from ...model.wire import Json
from ...model.workload import (
    POD_NAME,
    READABLE,
    Followed,
    PodTrouble,
    Workload,
)

# A controller gets this long to make a replacement before we ask whether it still wants one.
CREATE_SECONDS = 1
LOOK_AGAIN_SECONDS = 5
EXAMPLES = 3
NO_REPLACEMENT = "Its controller has made no replacement."


def shortfall(site: Site, followed: Followed, pods: Sequence[Pod], now: float, over: bool) -> Workload | None:
    """With `over`, this is the last word on it."""
    live = [pod for pod in pods if pod.deleted_at is None and not pod.finished]
    wanted = followed["ready"]
    settled = now >= (site.record.emptied or now) + CREATE_SECONDS
    why_none = NO_REPLACEMENT
    if len(live) < wanted and settled and followed["kind"] in READABLE:
        controller = _controller(site, followed)
        wanted = min(wanted, _replicas(followed, controller))
        why_none = _failure(controller) or why_none
    troubles: list[PodTrouble] = [{"name": pod.name, "trouble": pod.trouble} for pod in live if not pod.ready]
    ready = [pod for pod in live if pod.ready]
    if over:
        looping = [pod for pod in ready if pod.is_between_crashes(now)]
        ready = [pod for pod in ready if pod not in looping]
        troubles += [{"name": pod.name, "trouble": f"It has restarted {pod.restarts} times."} for pod in looping]
    if len(ready) >= wanted or not troubles:
        leaving = [pod for pod in ready if _is_on_a_leaving_node(site, pod, followed)]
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


def _controller(site: Site, followed: Followed) -> Json | None:
    """None if it has been deleted."""
    url = path(READABLE[followed["kind"]], followed["namespace"], followed["name"])
    found = site.reader.once(url, partial(site.clients.cluster.get, url), LOOK_AGAIN_SECONDS)
    if found is None or found["metadata"]["uid"] != followed["uid"] or "deletionTimestamp" in found["metadata"]:
        return None
    return found


def _is_on_a_leaving_node(site: Site, pod: Pod, followed: Followed) -> bool:
    """Only a replacement counts against a recovery. An older pod is for its own node's drain to follow."""
    if pod.node == site.node.name:
        return True
    if pod.created <= followed["youngest"] and not pod.sticky:
        return False
    read = partial(nodes.get, site.clients.cluster, pod.node)
    node = site.reader.once(("node", pod.node), read, LOOK_AGAIN_SECONDS)
    return node is None or node.has_any_mark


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
