"""What one Lambda process keeps between invocations."""

from .aws import Aws
from .clock import Clock
from .cluster import Cluster
from .groups import Hook
from .labels import Selector
from .record import Record, Table
from .settings import Installation
from .view import Terms


class Runtime:
    def __init__(self, installation: Installation, aws: Aws, clock: Clock) -> None:
        self.installation = installation
        self.aws = aws
        self.clock = clock
        self.cluster = Cluster(installation.cluster_name, aws, clock)
        self.table = Table(aws, installation.table)
        # The name of a node that was last seen to belong to one of our instances.
        self.known_node = ""
        # Instances whose nodes are known to have no startup taint.
        self.admitted: set[str] = set()
        self._skip = Selector.from_text(installation.skip_pods) if installation.skip_pods else None

    def terms(self, record: Record) -> Terms:
        # After a manual drain the instance lives on, so there is no reason to break a budget.
        force = self.installation.on_timeout == "force" and record.cause != "manual"
        return Terms(record.started, record.deadline, self._skip, force, hurried=record.cause == "spot")

    def hook(self, record: Record, token: str | None = None) -> Hook:
        name = self.installation.launch_hook if record.cause == "launch" else self.installation.name
        return Hook(self.aws, name, record.group, record.instance_id, token)
