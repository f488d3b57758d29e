"""An instance refresh."""

from typing import NamedTuple

from .wire import Json

ROLLING = ("Pending", "InProgress", "Baking")
# Only these may be cancelled by us. The same call would cancel a rollback too.
CANCELLABLE = (*ROLLING, "Cancelling")
ENDED = ("Successful", "Failed", "Cancelled", "RollbackFailed", "RollbackSuccessful")
# The group's process that carries a refresh out.
PROCESS = "InstanceRefresh"


class Refresh(NamedTuple):
    id: str
    status: str
    # It is infinite while a pending refresh has no start yet.
    started: float = float("inf")
    reason: str = ""
    percent: int = 0
    skips_matching: bool = False

    @classmethod
    def parse(cls, raw: Json) -> "Refresh":
        return cls(
            id=raw["InstanceRefreshId"],
            status=raw["Status"],
            started=raw["StartTime"].timestamp() if "StartTime" in raw else float("inf"),
            reason=raw.get("StatusReason", ""),
            percent=raw.get("PercentageComplete", 0),
            skips_matching=raw.get("Preferences", {}).get("SkipMatching", False),
        )
