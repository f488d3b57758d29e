"""JSON logs, and metrics as log lines."""

from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

NAMESPACE = "NodeDrainer"

log = Logger(service="node-drainer")


def metrics(installation: str, **values: float) -> None:
    """The installation is the only dimension, since every combination is billed."""
    batch = EphemeralMetrics(namespace=NAMESPACE, service=installation)
    for name, value in values.items():
        batch.add_metric(name, MetricUnit.Seconds if name.endswith("Seconds") else MetricUnit.Count, value)
    batch.flush_metrics()
