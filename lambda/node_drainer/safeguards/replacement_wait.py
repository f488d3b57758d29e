"""Waiting for the node that replaces this one, so that evicted pods have somewhere to go.

Only capacity that the group has yet to deliver counts. In a scale-in there is none, and an autoscaler adds
nodes only once pods are Pending, so waiting for anything else would be in vain.
"""

from collections.abc import Mapping
from functools import partial

from ..aws import groups
from ..clock import to_text
from ..drain.decide import stays
from ..drain.safeguard import Safeguard, Site
from ..kube import nodes
from ..model.node import Machine, Node, is_passing
from ..model.verdict import Reason, Why
from ..model.view import Advice, View
from ..settings import Settings

# Auto Scaling's quota is shared by every drain, so the longer the wait, the less often we ask.
MAX_POLL_SECONDS = 15
SCAN_SECONDS = 30


class ReplacementWait(Safeguard):
    name = "the wait for a replacement"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._ready: set[str] = set()

    @staticmethod
    def is_on(settings: Settings) -> bool:
        return settings.replacement_wait > 0

    def advise(self, view: View) -> Mapping[str, Advice]:
        record, longest = self.site.record, self.site.clients.installation.replacement_wait
        ends = min(record.started + longest, view.terms.half_time)
        # The pods of a node that is not Ready get no traffic, so nothing is gained by keeping them.
        if not record.hooked or record.replaced or view.node.ready != "True" or view.now >= ends:
            return {}
        leaving = [pod for pod in view.pods if pod.deleted_at is None and not stays(pod, view)]
        if not leaving:
            return {}
        poll = min(max((view.now - record.started) / 5, 1), MAX_POLL_SECONDS)
        awaited = self.site.reader.once("awaited", self._awaited, poll)
        if not awaited:
            record.replaced = True  # Later shortfalls are other nodes' to wait for.
            return {}
        message = f"It stays until {awaited}, or until {to_text(ends)}."
        return {pod.uid: Advice(wait=Why(Reason.REPLACEMENT, message)) for pod in leaving}

    def _awaited(self) -> str:
        """What has to happen for the group to have the Ready nodes that it wants. Empty if it has them."""
        clients, record = self.site.clients, self.site.record
        capacity = groups.capacity(clients.aws, record.group)
        spare = sum(capacity.in_service.values()) - capacity.coming
        if spare < 0:
            return f"group {record.group} has a replacement in service"
        # An older instance with no Ready node is broken, and not on its way.
        since = record.started - clients.installation.replacement_wait
        for instance_id in groups.launched_since(clients.aws, record.group, since):
            if instance_id in capacity.in_service and not self._takes_pods(instance_id):
                spare -= capacity.in_service[instance_id]
                if spare < 0:
                    return f"the node of new instance {instance_id} is Ready, and takes pods"
        return ""

    def _takes_pods(self, instance_id: str) -> bool:
        if instance_id not in self._ready:
            node = self._node_of(instance_id)
            # A taint that the leaving node has too is not about to go. Neither is a cordon.
            others = [each for each in node.taints if not self.site.node.has_taint(each["key"])] if node else []
            if node and node.ready == "True" and (node.cordoned or not any(map(is_passing, others))):
                self._ready.add(instance_id)
        return instance_id in self._ready

    def _node_of(self, instance_id: str) -> Node | None:
        """A group names its nodes alike. So only if ours has an unusual name is a scan of all nodes needed."""
        ours = self._machine(self.site.record.instance_id)
        cluster, machine = self.site.clients.cluster, self._machine(instance_id)
        named = nodes.by_name(cluster, machine)
        if named or self.site.node.name in (ours.dns_name, ours.instance_id):
            return named
        return next(
            filter(machine.runs, self.site.reader.once("all nodes", lambda: list(nodes.scan(cluster)), SCAN_SECONDS)),
            None,
        )

    def _machine(self, instance_id: str) -> Machine:
        describe = partial(groups.machine, self.site.clients.aws, instance_id)
        return self.site.reader.once(("machine", instance_id), describe, seconds=60)
