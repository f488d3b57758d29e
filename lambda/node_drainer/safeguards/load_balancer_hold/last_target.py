"""Whether a load balancer could do without a target here. A ready pod or node takes minutes to become a healthy one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from ...aws.balancers import Health
from ...aws.clients import AWS_ERRORS, error_code, is_denial
from ...drain.safeguard import DrainContext
from ...kube import nodes
from ...model.node import Node
from ...model.notes import Notes
from ...model.pod import Pod
from . import services
from .bindings import Binding
from .elb import Elb

WITHOUT = "asking whether other targets are healthy"
# A drain stands still for this long while ELB fails. Then we go by what the cluster calls ready.
PATIENCE_SECONDS = 60
NODES_SECONDS = 5


@dataclass(frozen=True)
class WasLast(Notes):
    key = "last_target"
    # ELB has said that a target here is the last healthy one. From then on, the drain waits out any failure of ELB.
    confirmed: bool = False


class LastTarget:
    def __init__(self, context: DrainContext) -> None:
        self._context = context

    def _where_ours_is_healthy(self, binding: Binding, ours: Sequence[str]) -> list[Mapping[str, object]] | None:
        """The health of each target group that sends to one of our targets. None while that is not known."""
        context, now = self._context, self._context.clients.clock.now()
        # A plan only shows the first pass, and would ask ELB for each of its nodes.
        if WITHOUT in context.record.without or not context.reader.watches:
            return []
        try:
            groups = Elb.of(context).health(binding)
        except AWS_ERRORS as error:
            if error_code(error) == "ValidationError":  # It may be another account's.
                return []
            has_waited = context.record.still_for(now) >= PATIENCE_SECONDS
            if is_denial(error) or (has_waited and not context.record.notes(WasLast).confirmed):
                context.record.go_without(WITHOUT, error)
            return [] if WITHOUT in context.record.without else None
        return groups and [each for each in groups if any(each.get(key) == Health.HEALTHY for key in ours)]

    def stands_in(self, its_bindings: Sequence[Binding], pods: Sequence[Pod]) -> Callable[[Pod, Node], bool] | None:
        """A test of whether another pod, on its node, gets traffic wherever these pods of the same Service do.

        None while ELB has not said.
        """
        groups = []
        for binding in its_bindings:
            ours = [pod.address for pod in pods] if binding.to_pods else [self._context.record.instance_id]
            found = self._where_ours_is_healthy(binding, ours)
            if found is None:
                return None
            groups += found
        return lambda pod, node: all(
            Health.HEALTHY in (each.get(pod.address), each.get(node.instance_id)) for each in groups
        )

    def awaited_by(self, its_bindings: Sequence[Binding], now: float) -> Binding | None:
        """A binding that needs the node itself, until another node that stays is a healthy target of it."""
        context = self._context
        for binding in its_bindings:
            groups = self._where_ours_is_healthy(binding, [context.record.instance_id])
            if groups is None:
                return binding
            ask = partial(self._awaits_a_node, binding, groups, now)
            is_awaited: bool = context.reader.once(("awaits a node", binding), ask, NODES_SECONDS) if groups else False
            if is_awaited:
                context.record.note(WasLast(True))
                return binding
        return None

    def _awaits_a_node(self, binding: Binding, groups: Sequence[Mapping[str, object]], now: float) -> bool:
        """If no other node is even on its way into the group, waiting would not help."""
        is_coming = False
        for node in nodes.scan(self._context.clients.cluster, labelSelector=services.OTHER_NODES, limit=20):
            states = [each.get(node.instance_id) for each in groups]
            if node.ready == "True" and all(each == Health.HEALTHY for each in states):
                return False
            is_young = now < node.created + services.STARTING_SECONDS and binding.nodes.matches(node.labels)
            is_coming |= is_young or any(each in (Health.INITIAL, Health.UNHEALTHY) for each in states)
        return is_coming
