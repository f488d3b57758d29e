"""What one Lambda process keeps between invocations: its settings, its clock and its connections."""

import json
from collections.abc import Callable, Sequence

from ..aws.clients import AWS_ERRORS, Aws
from ..aws.coverage import Coverage
from ..aws.partition import TableError
from ..aws.table import Table
from ..kube.cluster import Cluster, ClusterError, ClusterGone
from ..kube.nodes import NodeGone
from ..model.clock import Clock
from ..model.record import Cause, Record
from ..settings import Installation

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
        # Each hears of an action once its instance is let go, while its record is still open.
        self.listeners: Sequence[Callable[[Record], None]] = ()
        # Lambda tells us with each invocation.
        self.function_name = ""

    def dispatch(self, instance_id: str, group: str, cause: Cause) -> None:
        """Have a new invocation carry on with the action."""
        event = json.dumps(
            {"command": "resume", "instance_id": instance_id, "group": group, "launch": cause == "launch"}
        )
        self.aws.call("lambda", "invoke", FunctionName=self.function_name, InvocationType="Event", Payload=event)
