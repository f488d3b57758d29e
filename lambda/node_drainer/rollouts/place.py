"""A node's place in its group's line, as its record has it."""

from dataclasses import dataclass, field
from typing import Literal

from ..health.fit import Needs
from ..model.notes import Notes


@dataclass(frozen=True)
class Place(Notes):
    """It is false for a node that takes no turns."""

    key = "line"
    # A node is parked once it has given its turn up, and waits again when it has more to evict.
    state: Literal["", "waiting", "evicting", "parked"] = ""
    # How many turns it has had, and when the last began.
    round: int = 0
    since: float = 0
    needs: Needs | None = None
    # The short UIDs of the large pods that a volume ties down, and the CPU that the largest asks for.
    first: list[str] = field(default_factory=list)
    rank: int = 0
    # A retreat has put it back in line, with its node open.
    reopened: bool = False

    def __bool__(self) -> bool:
        return bool(self.state)

    @property
    def is_cordoned(self) -> bool:
        return self.state in ("evicting", "parked") or (self.round > 0 and not self.reopened)
