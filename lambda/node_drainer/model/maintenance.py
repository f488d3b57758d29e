"""An event that AWS has scheduled for an instance. No hook delays it."""

from typing_extensions import TypedDict

# The seconds before the event at which a pause stops holding the node, the line does, and its drain ends.
PAUSE_ENDS = 1800
LINE_ENDS = 900
DRAIN_ENDS = 60


class Maintenance(TypedDict):
    code: str
    at: float
