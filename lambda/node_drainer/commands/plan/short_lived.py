"""The plan's warning about pods that stop while their target group may still have requests on them."""

from collections.abc import Iterator, Sequence
from functools import partial

from ...aws import balancers
from ...aws.clients import AWS_ERRORS
from ...kube.cluster import tolerating
from ...kube.reader import Reader
from ...model.clock import span
from ...model.pod import Pod
from ...model.workload import subject
from ...outside.clients import Clients
from ...safeguards.load_balancer_hold import bindings
from .problems import Problem


def short_lived(clients: Clients, reader: Reader, pods: Sequence[Pod]) -> Iterator[tuple[Problem, Pod]]:
    def delay(group: str) -> int | str:
        try:
            return balancers.delay_of(clients.aws, group)
        except AWS_ERRORS as error:
            return str(error)

    def is_allowed() -> bool:
        with tolerating(refusals=True):
            list(bindings.of_pods(clients.cluster, reader, pods[:1]))
            return True
        return False

    if not (clients.installation.load_balancer_hold and pods and reader.once("may list bindings", is_allowed)):
        return
    for (group, *_), pod in bindings.of_pods(clients.cluster, reader, pods):
        name, seconds = balancers.short_name(group), reader.once(("delay", group), partial(delay, group))
        if isinstance(seconds, str):
            yield Problem("not-judged", name.capitalize(), f"Its deregistration delay cannot be read: {seconds}"), pod
        elif pod.grace < seconds:
            message = (
                f"It stops within {span(pod.grace)}, and {name} lets requests run for {span(seconds)}. "
                "Longer ones are cut off. Raise terminationGracePeriodSeconds, or lower the deregistration delay."
            )
            yield Problem("short-grace", subject(pod), message), pod
