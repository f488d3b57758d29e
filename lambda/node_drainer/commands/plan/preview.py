"""What a drain would do, from the drain's own steps that observe and decide, changing nothing."""

from collections.abc import Sequence

from ...action.kinds import new_record, terms_of
from ...action.run import Wiring
from ...aws import ec2, groups
from ...drain.decide import decide
from ...drain.observe import observe
from ...drain.pod_outcomes import PodOutcomes
from ...drain.safeguard import DrainContext, guards_for
from ...kube import nodes, pods
from ...kube.cluster import ClusterError, ClusterGone
from ...kube.reader import Reader
from ...model.node import Node
from ...model.pod import Pod
from ...model.result import Outcome, Result, result
from ...model.view import View
from ...model.wire import Json


def first_view(
    wiring: Wiring,
    reader: Reader,
    instance: groups.Instance,
    node: Node,
    here: Sequence[Pod],
    overrides: Json | None = None,
) -> View:
    """Nodes that share a reader share what it has read. `overrides` are what the group's tags say."""
    now = wiring.clock.now()
    record = new_record(wiring.installation.overridden(overrides), "termination", instance.group, instance.id, now, now)
    record.overrides = overrides
    context = DrainContext(wiring, reader, record, node)
    return observe(
        context,
        terms_of(wiring.installation, record),
        guards_for(context, wiring.safeguards),
        PodOutcomes(record),
        here,
    )


def no_action(wiring: Wiring, instance_id: str, why: str) -> Result:
    """The answer to a test event or a stale one."""
    untouched = f"{why}, so nothing was touched."
    try:
        node = nodes.find(wiring.cluster, ec2.machine(wiring.aws, instance_id))
        if node is None:
            return result(Outcome.NO_ACTION, f"{untouched} No node has this instance's id.", instance_id)
        instance = groups.Instance(instance_id, group="", state="")
        here = pods.on_node(wiring.cluster, node.name)
        view = first_view(wiring, Reader(wiring.cluster, wiring.clock), instance, node, here)
    except (ClusterError, ClusterGone) as error:
        return result(Outcome.NO_ACTION, f"{untouched} There is no preview: {error}", instance_id)
    message = (
        f"{untouched} The pods show what a drain would do. To start one: aws autoscaling "
        f"terminate-instance-in-auto-scaling-group --instance-id {instance_id} --no-should-decrement-desired-capacity"
    )
    return result(Outcome.NO_ACTION, message, instance_id, node.name, [verdict.entry() for verdict in decide(view)])
