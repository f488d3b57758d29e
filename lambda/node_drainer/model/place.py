"""A node's place in its group's line, as its record has it."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from .wire import Json


class Needs(TypedDict):
    """What the pods of a leaving node ask of its replacement."""

    # The keys of the leaving node's own taints, and the tolerations that all its pods have.
    taints: list[str]
    tolerations: list[Json]
    devices: list[str]


class Place(TypedDict):
    # A node is parked once it has given its turn up, and waits again when it has more to evict.
    state: Literal["waiting", "evicting", "parked"]
    # How many turns it has had, and when the last began.
    round: int
    since: float
    needs: Needs
    # The short UIDs of the large pods that a volume ties down, and the CPU that the largest asks for.
    first: list[str]
    rank: int
    # No replacement is owed. If it is `hasty`, no room is going to come either, so none is waited for.
    scale_in: NotRequired[bool]
    hasty: NotRequired[bool]
    # No node outside the line could take any of its pods.
    nowhere: NotRequired[bool]
    # A retreat has put it back in line, with its node open.
    reopened: NotRequired[bool]


def is_cordoned(place: Place) -> bool:
    return place["state"] != "waiting" or (place["round"] > 0 and not place.get("reopened"))
