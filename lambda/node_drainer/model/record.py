"""What is known of one action. It is kept outside the cluster, so that deadlines hold while the cluster is down."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NotRequired, TypeVar

from annotated_types import Interval
from typing_extensions import TypedDict

from . import timing
from .clock import to_text
from .maintenance import DRAIN_ENDS, Maintenance
from .mark import Mark
from .notes import Notes
from .verdict import PodEntry
from .wire import some_of
from .workload import Workload, title

N = TypeVar("N", bound=Notes)
Cause = Literal["termination", "spot", "manual", "launch"]
# Seconds since 1970. The bounds keep a damaged record from holding a time that cannot be printed.
Moment = Annotated[float, Interval(ge=0, lt=2**33)]


def key_of(instance_id: str, cause: Cause) -> str:
    """An instance has one drain at a time, and its launch beside that."""
    return f"{instance_id}/launch" if cause == "launch" else instance_id


class Extension(TypedDict):
    at: str
    seconds: int
    by: NotRequired[str]


@dataclass
class Record:
    """The field names are record format 1, which is released. Add fields with a default, and rename none.

    Another thread saves a record while it is worked on, so replace a list or dict rather than change it.
    """

    instance_id: str
    group: str
    cause: Cause
    started: Moment
    deadline: Moment
    # When the action was first seen to be open.
    opened: float
    # Our hook holds the instance.
    hooked: bool = False
    holder: str = ""
    lease_until: float = 0
    node: str = ""
    # When a pod last moved.
    moved: float = 0
    remaining: int = 0
    # In the last pass no pod was left, and only an optional wait remained.
    empty: bool = False
    evicted: int = 0
    # The pods that hold the drain up, and those that did not leave cleanly.
    pods: list[PodEntry] = field(default_factory=list)
    # People have been told that it is blocked.
    announced: bool = False
    # What it waits for besides pods, and at the end how it went.
    message: str = ""
    outcome: str = "in-progress"
    lifecycle_result: str | None = None
    finished: float | None = None
    # Its last holder gave the lease up, rather than falling silent.
    handed_over: bool = False
    # When the node was first seen empty.
    emptied: float | None = None
    # A copy of the node's mark, in case someone strips it.
    mark: Mark | None = None
    # For each family of pods whose replacements can land on the node, the pods that it had there to begin with.
    originals: dict[str, list[str]] = field(default_factory=dict)
    # The reason for each pod whose eviction was refused, however many there are.
    refused: dict[str, str] = field(default_factory=dict)
    # The safeguards that failed, and why.
    without: dict[str, str] = field(default_factory=dict)
    # Whether the workloads that it moved came back, and those that did not.
    recovered: bool | None = None
    workloads: list[Workload] = field(default_factory=list)
    extensions: list[Extension] = field(default_factory=list)
    # It waits for its first turn, and its deadline is AWS's limit meanwhile.
    in_line: bool = False
    # When that turn came.
    turn_at: float = 0
    # Until then it needs no invocation, unless its turn comes.
    rests_until: float = 0
    # The drain does not wait for a new node.
    scale_in: bool = False
    # No capacity is coming, so the drain does not wait for a pod that lacks room.
    hasty: bool = False
    # Its pods have no other node: none that stays could take any of them.
    nowhere: bool = False
    # Its pods have no other node, its group is scaled to zero, and no other group has a node on its way.
    teardown: bool = False
    # When its drain_timeout ends. It is 0 until `deadline` has been moved past that for a pod's sake.
    overdue: float = 0
    # Its group keeps an instance whose hook is abandoned.
    retains: bool = False
    # A budget holds a pod because another fails.
    has_culprit: bool = False
    # How many pods left by a restart of their Deployment.
    restarted: int = 0
    # Who let the instance go.
    released_by: str = ""
    # What AWS has scheduled for the instance.
    maintenance: Maintenance | None = None
    # The longest grace period among the pods that have had no signal yet.
    grace_owed: int = 0
    # The deadline after its one extension for pods that got no signal in time, because no invocation was running.
    reprieved_until: float = 0
    # The short UIDs of the pods that came back to the node, and are evicted once more before it goes.
    last_round: list[str] = field(default_factory=list)
    # By setting, what its group's tags say. None until they have been read.
    overrides: dict[str, Any] | None = None
    max_hold: int = timing.KEPT
    # In the last pass a safeguard needed the node itself, even if it is empty.
    is_needed: bool = False
    # By key, what the features keep. Each is parsed when its feature first asks.
    features: dict[str, Any] = field(default_factory=dict)

    def notes(self, kind: type[N]) -> N:
        features = self.features
        found = features.get(kind.key)
        if found is None:
            return kind()
        if not isinstance(found, kind):
            found = features[kind.key] = kind.parse(found)
        return found

    def note(self, notes: Notes) -> None:
        if notes != self.notes(type(notes)):
            self.features = self.features | {notes.key: notes}

    @property
    def key(self) -> str:
        return key_of(self.instance_id, self.cause)

    @property
    def revision(self) -> str:
        return f"{self.holder} {float(self.lease_until)}"

    @property
    def decided(self) -> bool:
        """Its outcome is settled. What is left is to complete the hook, tell people, and close the record."""
        return self.outcome != "in-progress"

    @property
    def began(self) -> float:
        """When its time started to run."""
        return self.turn_at or self.started

    @property
    def event_at(self) -> float:
        """When AWS will stop the instance. A group that terminates it only then leaves us what time we can get."""
        is_ahead = self.maintenance is not None and self.maintenance["at"] > self.started + 2 * DRAIN_ENDS
        return self.maintenance["at"] if self.maintenance and is_ahead else float("inf")

    @property
    def latest(self) -> float:
        """The latest deadline that AWS's scheduled event allows."""
        return self.event_at - DRAIN_ENDS

    @property
    def held_until(self) -> float:
        """The latest deadline that max_hold and a scheduled event allow. Only a reprieve may go beyond it."""
        return min(self.started + self.max_hold, self.latest)

    @property
    def kept_until(self) -> float:
        return max(self.held_until, self.reprieved_until)

    @property
    def due(self) -> float:
        """When all that waiting cannot help must end."""
        return min(self.overdue or self.deadline, self.deadline)

    @property
    def is_kept(self) -> bool:
        """Beyond its drain_timeout, for the sake of a pod or because the node itself is needed."""
        return not self.decided and self.due < self.deadline and self.deadline >= self.kept_until

    @property
    def lacks_room_by_request(self) -> bool:
        """A scale-in took the room away. That is reported once for the group, and not by each drain."""
        return self.nowhere or (self.scale_in and all(each.get("no_room") for each in self.workloads))

    @property
    def caveats(self) -> str:
        """Sentences to add to how a drain went."""
        names = some_of(list(map(title, self.workloads)), 5)
        verdict = "Did not come back" if self.recovered is False else "Not seen to come back in the time left"
        down = f" {verdict}: {names}." if names else ""
        event = self.maintenance
        down += f" AWS had scheduled {event['code']} for {to_text(event['at'])}." if event else ""
        return down + "".join(f" It went without {name}: {error}" for name, error in self.without.items())

    def go_without(self, what: str, why: object) -> None:
        self.without = self.without | {what: str(why)[:300]}

    def is_leased(self, now: float) -> bool:
        return now < self.lease_until

    def still_for(self, now: float) -> float:
        return now - (self.moved or self.opened)

    def is_recent(self, now: float) -> bool:
        return now - self.lease_until < timing.RECENT
