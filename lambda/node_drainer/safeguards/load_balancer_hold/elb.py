"""What ELB says of the target groups that concern one node. The hold and the wait for targets share these reads."""

from collections.abc import Mapping, Sequence
from functools import partial

from ...aws import balancers
from ...aws.clients import AWS_ERRORS
from ...drain.safeguard import DrainContext
from ...model.pod import Pod
from . import bindings, services
from .bindings import Binding
from .readings import Readings

# With many groups each is asked less often, so that all drains together make two calls a second.
POLL_SECONDS = 10
SECONDS_PER_GROUP = 0.5
SETTINGS_SECONDS = 600
USUAL_DELAY_SECONDS = 300


class Elb:
    """An answer is None while another drain is getting the first one. Each call may raise one of AWS_ERRORS."""

    def __init__(self, context: DrainContext) -> None:
        self._context = context
        self._readings = Readings(context.clients)
        self._asked_about: set[str] = set()

    @staticmethod
    def of(context: DrainContext) -> "Elb":
        return context.reader.once(("elb", context.node.name), partial(Elb, context))

    def node_bindings(self, pods: Sequence[Pod]) -> list[Binding]:
        """Those that can have requests on the node. A Local Service has none on a node without its pods."""
        context = self._context
        read = partial(bindings.of_node, context.clients.cluster, context.reader, context.node)
        found = context.reader.once(("balancers", context.node.name), read)
        local = services.local_services(context, {each.namespace for each in found})
        here = {each for pod in pods if not pod.finished for each in local.selecting(pod)}
        return [each for each in found if local.named(each.namespace, each.service) in (None, *here)]

    def health(self, binding: Binding) -> list[Mapping[str, object]] | None:
        """For each of the binding's target groups, the health of its targets."""
        groups = self._groups(binding)
        if groups is None:
            return None
        self._asked_about.update(groups)
        seconds, aws = max(POLL_SECONDS, SECONDS_PER_GROUP * len(self._asked_about)), self._context.clients.aws
        read = [
            self._readings.get(f"health of {each}", partial(balancers.targets, aws, each), seconds) for each in groups
        ]
        return None if None in read else [each for each in read if each is not None]

    def _groups(self, binding: Binding) -> list[str] | None:
        def ask() -> dict[str, str]:
            return dict.fromkeys(balancers.groups_of(self._context.clients.aws, binding.group), "")

        if not binding.is_network:
            return [binding.group]
        found = self._readings.get(f"groups of {binding.group}", ask, SETTINGS_SECONDS)
        return None if found is None else list(found)

    def delay(self, binding: Binding) -> int:
        """How long a target drains. It only says when to ask again, so a guess will do."""

        def ask() -> dict[str, str]:
            return {"seconds": str(balancers.delay_of(self._context.clients.aws, group))}

        try:
            group = next((each for each in self._groups(binding) or () if each.startswith("arn:")), "")
            found = self._readings.get(f"delay of {group}", ask, SETTINGS_SECONDS) if group else None
        except AWS_ERRORS:
            found = None
        return int(found["seconds"]) if found else USUAL_DELAY_SECONDS
