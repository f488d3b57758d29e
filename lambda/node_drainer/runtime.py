"""What one Lambda process keeps between invocations."""

from .aws import Aws
from .clock import Clock
from .cluster import Cluster
from .labels import Selector
from .policy import Terms
from .settings import Installation


class Runtime:
    def __init__(self, installation: Installation, aws: Aws, clock: Clock) -> None:
        self.installation = installation
        self.aws = aws
        self.clock = clock
        self.cluster = Cluster(installation.cluster_name, aws, clock)

    def terms(self, started: float, deadline: float) -> Terms:
        skip = self.installation.skip_pods
        return Terms(started, deadline, Selector.from_text(skip) if skip else None)
