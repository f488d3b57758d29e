"""An event that AWS has scheduled for an instance. No hook delays it."""

from typing_extensions import TypedDict

# This long before it a pause no longer holds the node, then nothing does, and then the instance goes.
PAUSE_ENDS = 1800
LINE_ENDS = 900
DRAIN_ENDS = 60


class Maintenance(TypedDict):
    code: str
    at: float
