"""The root of a wait for other replicas: the one that is not ready, and why."""

from ..kube import pods
from ..kube.cluster import ClusterError
from ..model.pod import Pod
from ..model.selector import Selector
from .safeguard import DrainContext

# Most such waits are over sooner than anyone would read of them.
AFTER_SECONDS = 10
READ_SECONDS = 30


def culprit(context: DrainContext, namespace: str, selector: Selector, now: float) -> Pod | None:
    """One that will not clear by itself comes first. It only explains, so a failure is no loss."""

    def find() -> Pod | None:
        try:
            selected = pods.scan(context.clients.cluster, namespace, labelSelector=selector.to_text())
            unready = (pod for pod in selected if not (pod.ready or pod.finished or pod.deleted_at))
            return max(unready, key=lambda pod: (pod.is_stuck(now), pod.name), default=None)
        except ClusterError:
            return None

    if context.reader.watches and context.record.still_for(now) < AFTER_SECONDS:
        return None
    return context.reader.once(("culprit", namespace, selector), find, READ_SECONDS)
