"""What the gate asks of a node: that it is fit, and has a ready pod of each required DaemonSet that belongs on it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..health.fit import why_unfit
from ..kube import scheduling
from ..kube.cluster import Cluster, path
from ..model.host import Host
from ..model.node import Node, Taint, is_passing, tolerates
from ..model.pod import Pod
from ..model.selector import Selector
from ..model.wire import Json

STARTUP = {"key": "startup-taint.cluster-autoscaler.kubernetes.io/node-drainer", "effect": "NoSchedule"}
UNHEALTHY = {"key": "node-drainer/unhealthy", "effect": "NoSchedule"}


def _lasts(taint: Taint) -> bool:
    """A taint that passes only delays a DaemonSet's pod. Our startup taint goes only after that pod has started."""
    passes = is_passing(taint) and taint["key"] != STARTUP["key"]
    return taint["effect"] != "PreferNoSchedule" and not passes


@dataclass(frozen=True)
class DaemonSet:
    # As namespace/name.
    name: str
    # The rest is empty for one that does not exist.
    uid: str = ""
    selector: Selector = Selector(())  # noqa: RUF009
    template: Mapping[str, Json] | None = None
    all_ready: bool = False

    def belongs_on(self, node: Node) -> bool:
        """By its node selector, required affinity and tolerations."""
        if self.template is None:
            return True
        spec = self.template["spec"]
        tolerated = all(tolerates(spec.get("tolerations", ()), taint) for taint in filter(_lasts, node.taints))
        return tolerated and Host.of(node, {}).matches(scheduling.node_selectors(spec))


def required(cluster: Cluster, names: Iterable[str]) -> list[DaemonSet]:
    def read(name: str) -> DaemonSet:
        raw = cluster.get(path("apps/daemonsets", *name.split("/")))
        if raw is None:
            return DaemonSet(name)
        status, spec = raw.get("status", {}), raw["spec"]
        all_ready = status.get("numberReady", 0) >= status.get("desiredNumberScheduled", 0)
        return DaemonSet(name, raw["metadata"]["uid"], Selector.from_api(spec["selector"]), spec["template"], all_ready)

    return [read(name) for name in names]


def is_serving(pod: Pod, daemon_set: DaemonSet) -> bool:
    return pod.serving and pod.owner is not None and pod.owner.uid == daemon_set.uid


def lacking(node: Node, daemon_sets: Iterable[DaemonSet], pods: Sequence[Pod], now: float) -> list[str]:
    """What keeps the node from being fit, in words."""
    missing = [why] if (why := why_unfit(node)) else []
    for each in daemon_sets:
        serving = [pod for pod in pods if is_serving(pod, each)]
        if each.belongs_on(node) and not any(pod.is_steady(now) for pod in serving):
            lack = "has a pod on it that has yet to stay ready" if serving else "has no ready pod on it"
            missing.append(f"DaemonSet {each.name} {lack if each.uid else 'does not exist'}")
    return missing
