"""The launch gate: hold a new instance until its node is fit, then take the startup taint off."""

from . import fitness, groups, preview
from . import node as nodes
from .cluster import ClusterError, ClusterGone, Json
from .lease import Lease, Lost
from .node import Node, NodeGone
from .record import Record
from .results import Outcome
from .runtime import Runtime

# A node takes a minute or more to become fit, so a watch would gain nothing.
POLL_SECONDS = 1
# Most nodes are found by name. The scan for those that are not is too heavy for every look.
SCAN_SECONDS = 30
# One request that fails at the deadline must not let in a node that was unfit all along.
PATIENCE_SECONDS = 20


class Gate:
    def __init__(self, runtime: Runtime, record: Record) -> None:
        self._runtime, self._record = runtime, record
        self._dns_name, self._scanned = "", runtime.clock.now()

    def look(self, patience: float = 0) -> tuple[Outcome | None, str]:
        """The outcome, if there is one yet, and what was seen. There always is one `patience` after the deadline."""
        runtime, record = self._runtime, self._record
        overdue = runtime.clock.now() >= record.deadline
        try:
            node = self._find(thorough=overdue)
            missing = lacking(runtime, node) if node else ["no node has joined with this instance's id"]
            if node and not missing:
                nodes.set_taint(runtime.cluster, node, fitness.STARTUP, wanted=False)
                return Outcome.ADMITTED, "The node is fit."
        except ClusterGone as error:
            return Outcome.CLUSTER_GONE, f"{error}."
        except (ClusterError, NodeGone) as error:
            # An outage of ours must not stop a scale-up. The sweep takes the taint off later.
            give_up = runtime.clock.now() >= record.deadline + patience
            return Outcome.UNVERIFIED if give_up else None, f"The cluster cannot be asked: {error}"
        return Outcome.REJECTED if overdue else None, f"Not fit: {'; '.join(missing)}."

    def _find(self, thorough: bool) -> Node | None:
        runtime, record = self._runtime, self._record
        self._dns_name = self._dns_name or groups.machine(runtime.aws, record.instance_id).dns_name
        search = nodes.by_name
        if thorough or runtime.clock.now() - self._scanned >= SCAN_SECONDS:
            search, self._scanned = nodes.find, runtime.clock.now()
        node = search(runtime.cluster, record.instance_id, [record.node, self._dns_name])
        record.node = node.name if node else record.node
        return node


def lacking(runtime: Runtime, node: Node) -> list[str]:
    daemon_sets = fitness.required(runtime.cluster, runtime.installation.required_daemon_sets)
    return fitness.lacking(node, daemon_sets, preview.pods_on(runtime, node) if daemon_sets else [])


def admit(runtime: Runtime, lease: Lease, stop_at: float) -> Json:
    gate = Gate(runtime, lease.record)
    try:
        while True:
            outcome, message = gate.look(PATIENCE_SECONDS)
            if outcome:
                return lease.finish(outcome, message)
            lease.say(message)
            if runtime.clock.now() >= stop_at:
                return lease.hand_over()
            lease.keep()
            runtime.clock.wait(POLL_SECONDS)
    except Lost as lost:
        return lost.answer
