"""Holding a new instance until its node is fit, and then taking the startup taint off."""

from dataclasses import dataclass

from ..action.lease import Lease
from ..action.run import Step
from ..aws import ec2, groups
from ..aws.clients import AWS_ERRORS
from ..health.fit import why_unfit
from ..kube import nodes, pods
from ..kube.cluster import ClusterError, ClusterGone
from ..model.clock import persist
from ..model.node import Machine, Node
from ..model.notes import Notes
from ..model.result import Ending, Outcome, Result
from ..outside.clients import Clients
from . import fitness

# Most nodes are found by name. The scan for those that are not is too heavy for every pass.
SCAN_SECONDS = 30
# One request that fails at the deadline must not let in a node that was unfit all along.
PATIENCE_SECONDS = 20
_FAILURES = (ClusterError, nodes.NodeGone, *AWS_ERRORS)


@dataclass(frozen=True)
class Blind(Notes):
    key = "launch_gate"
    # Since when the cluster could not be seen.
    since: float = 0


class Gate:
    """A node takes a minute or more to become fit, so it reads the node each second, and watches nothing."""

    def __init__(self, clients: Clients, lease: Lease) -> None:
        self._clients = clients
        self._lease = lease
        self._record = lease.record
        self._state = ""
        self._machine = Machine(lease.record.instance_id)
        self._scanned = clients.clock.now()

    def step(self) -> Step:
        try:
            ending = self._judge(thorough=False)
        except _FAILURES as error:
            ending = _unverified(error)
        self._make_up_for(blind=ending.outcome is Outcome.UNVERIFIED)
        if ending.outcome in (Outcome.ADMITTED, Outcome.CLUSTER_GONE):
            return Step(ending)
        self._lease.say(ending.message)
        return Step()

    def _make_up_for(self, blind: bool) -> None:
        """While the cluster is away no node can join it, so that time does not count."""
        record, now = self._record, self._clients.clock.now()
        since = record.notes(Blind).since
        if since and not blind and now - since > PATIENCE_SECONDS:
            record.deadline += now - since
            self._lease.save()
        record.note(Blind((since or now) if blind else 0))

    def conclude(self) -> Ending:
        clock, blind_since = self._clients.clock, self._record.notes(Blind).since
        was_away = blind_since and clock.now() - blind_since > PATIENCE_SECONDS
        try:
            ending = persist(clock, PATIENCE_SECONDS, _FAILURES, lambda: self._judge(thorough=True))
        except _FAILURES as error:
            return _unverified(error)
        if was_away and ending.outcome is Outcome.REJECTED:
            return Ending(Outcome.UNVERIFIED, "The cluster was away, so the node has not had its time.")
        return ending

    def _judge(self, thorough: bool) -> Ending:
        """How the launch would end if its time were up now."""
        clients = self._clients
        unknown = None
        try:
            if self._is_warming():
                return Ending(Outcome.ADMITTED, "It is checked when it leaves the warm pool.")
        except AWS_ERRORS as error:
            unknown = error
        try:
            node = self._find(thorough)
            missing = lacking(clients, node) if node else [why_unfit(node)]
            if node is None or missing:
                if unknown:  # An instance that is going into the warm pool has no fit node either.
                    raise unknown
                return Ending(Outcome.REJECTED, f"Not fit: {'; '.join(missing)}.")
            nodes.remove_taint(clients.cluster, node, fitness.STARTUP)
        except ClusterGone as error:
            return Ending(Outcome.CLUSTER_GONE, f"{error}.")
        return Ending(Outcome.ADMITTED, "The node is fit.")

    def _is_warming(self) -> bool:
        if not self._state:
            instance = groups.instance(self._clients.aws, self._record.instance_id)
            self._state = instance.state if instance else ""
        return self._state.startswith("Warmed")

    def _find(self, thorough: bool) -> Node | None:
        clients, record = self._clients, self._record
        if not self._machine.dns_name:
            self._machine = ec2.machine(clients.aws, record.instance_id)
        search = nodes.by_name
        if thorough or clients.clock.now() - self._scanned >= SCAN_SECONDS:
            search = nodes.find
            self._scanned = clients.clock.now()
        node = search(clients.cluster, self._machine, record.node)
        if node:
            record.node = node.name
        return node

    def report(self, answer: Result) -> Result:
        return answer

    def close(self) -> None:
        pass


def _unverified(error: Exception) -> Ending:
    """An outage of ours must not stop a scale-up. The sweep takes the taint off later."""
    return Ending(Outcome.UNVERIFIED, f"The cluster cannot be reached: {error}")


def lacking(clients: Clients, node: Node) -> list[str]:
    daemon_sets = fitness.required(clients.cluster, clients.installation.required_daemon_sets)
    on_node = pods.on_node(clients.cluster, node.name) if daemon_sets else []
    return fitness.lacking(node, daemon_sets, on_node, clients.clock.now())
