"""What a drain tells the reconciler about itself, in its own record."""

from dataclasses import dataclass, field
from enum import StrEnum

from ..health.fit import Need
from ..model.notes import Notes


class DrainActivity(StrEnum):
    NOT_IN_LINE = ""
    WAITING = "waiting"
    EVICTING = "evicting"
    # It has given its turn up, and waits again once it has more to evict.
    BLOCKED = "parked"


@dataclass(frozen=True)
class QueueState(Notes):
    """It is false for a node that takes no turns."""

    key = "line"
    state: DrainActivity = DrainActivity.NOT_IN_LINE
    # How many turns it has had, and when the last one began.
    round: int = 0
    since: float = 0
    # Its node has been opened again, so that its pods can move back.
    reopened: bool = False
    # The distinct needs of its pods, each under the name of one pod. None until the drain has read them.
    pod_needs: dict[str, Need] | None = None
    # By the short UID of each controller of its pods, the seconds that its slowest pod there took to start.
    start_times: dict[str, int] = field(default_factory=dict)
    # The DaemonSets that have a ready pod on its node.
    daemon_sets: list[str] = field(default_factory=list)
    # The short UIDs of the large pods that a volume ties down, and the CPU that the largest asks for.
    first: list[str] = field(default_factory=list)
    rank: int = 0

    def __bool__(self) -> bool:
        return self.state is not DrainActivity.NOT_IN_LINE

    @property
    def is_cordoned(self) -> bool:
        has_had_a_turn = self.round > 0 and not self.reopened
        return self.state in (DrainActivity.EVICTING, DrainActivity.BLOCKED) or has_had_a_turn
