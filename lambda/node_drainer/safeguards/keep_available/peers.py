"""How a pod's fellow replicas stand. They are read from the API server itself, since a watch may be behind."""

from dataclasses import dataclass, field

from ...drain.safeguard import DrainContext
from ...health.own_timeout import own_timeout
from ...kube import nodes, pods
from ...model.deployment import Replicated
from ...model.pod import Pod
from ...model.workload import Moved, subject

# A pod that runs and has not turned ready in this time is not about to, unless its probes allow more.
STARTING_SECONDS = 600


@dataclass
class Peers:
    # One is ready, on a node whose drain will not count on ours.
    ready_elsewhere: bool = False
    # One is missing, stopping, starting or failing, or an earlier drain is about to move it.
    unsettled: bool = False
    # The pods that stand for one which we moved and are not ready.
    replacements: list[Pod] = field(default_factory=list)
    # One of those fails on its node, so ours is worth keeping the instance for.
    keeps: bool = False
    # When the next pod that is ready counts as steady.
    settles_at: float = float("inf")


def peers_of(context: DrainContext, workload: Replicated, pod: Pod, one_is_enough: bool = True) -> Peers:
    cluster, now, peers, count = context.clients.cluster, context.clients.clock.now(), Peers(), 1
    ahead = {context.node.name: True}
    # A standby is never ready while its leader lives. So if only one pod was ready before, no other need be.
    had_more = workload.replicas == 1 or context.record.notes(Moved).expected.get(subject(pod)) != 1
    for peer in pods.scan(cluster, pod.namespace, labelSelector=workload.selector.to_text(), limit=20):
        if peer.uid == pod.uid or peer.finished or subject(peer) != subject(pod):
            continue
        count += 1
        steady = peer.is_steady(now)
        if steady and peer.node not in ahead:
            # The node is read after the pod. If it is not ahead of us now, its drain has not taken that pod.
            its_node = nodes.get(cluster, peer.node)
            ahead[peer.node] = its_node is None or its_node.is_ahead_of(context.node)
        if steady and not ahead[peer.node]:
            peers.ready_elsewhere = True
            if one_is_enough:
                break
        elif peer.serving or peer.deleted_at is not None:
            peers.unsettled |= one_is_enough or not (peer.serving and peer.node == context.node.name)
            if peer.serving and not steady:
                peers.settles_at = min(peers.settles_at, peer.steady_at)
        else:
            late = peer.main_runs and now >= peer.since + max(
                STARTING_SECONDS, peer.start_allowance, own_timeout(peer).seconds or 0
            )
            is_replacement = had_more and peer.created >= int(context.record.started)
            peers.unsettled |= is_replacement or peer.failing or not late
            peers.replacements += [peer] if is_replacement else []
            peers.keeps |= is_replacement and (peer.failing or peer.has_just_crashed or late)
    peers.unsettled |= count < workload.replicas
    # A failing pod also turns ready between crashes, and is deleted and made again. None of that is a cure.
    peers.keeps |= (
        context.record.is_kept and peers.unsettled and not any(each.unschedulable for each in peers.replacements)
    )
    return peers
