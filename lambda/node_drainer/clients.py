"""What one Lambda process keeps between invocations: its settings, its clock and its connections."""

from collections.abc import Callable, Sequence

from .aws.clients import AWS_ERRORS, Aws
from .aws.coverage import Coverage
from .aws.table import Table, TableError
from .clock import Clock
from .kube.cluster import Cluster, ClusterError, ClusterGone
from .kube.nodes import NodeGone
from .model.record import Record
from .settings import Installation

# All the ways in which the outside world can fail us.
FAILURES = (ClusterError, ClusterGone, TableError, NodeGone, *AWS_ERRORS)


class Clients:
    def __init__(self, installation: Installation, aws: Aws, clock: Clock) -> None:
        self.installation = installation
        self.aws = aws
        self.clock = clock
        self.cluster = Cluster(installation.cluster_name, aws, clock)
        self.groups = Coverage(aws, installation)
        self.table = Table(aws, installation.table)
        # Each hears of an action once its outcome is settled, before its instance is let go.
        self.listeners: Sequence[Callable[[Record], None]] = ()
