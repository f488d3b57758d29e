"""All that one decision knows of the outside world. A read that failed, or has not been made, is `Unknown`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ..health.fit import Need
from ..model.build import Build
from ..model.demand import Demand
from ..model.host import EvictablePod
from ..model.node import Node
from ..model.pod import Pod
from ..model.record import Record
from ..model.refresh import Refresh
from ..model.workload import Controller, Followed, Moved
from ..settings import Settings
from .queue_state import QueueState
from .stored import Departure, Freeze, WatchKey

K = TypeVar("K")
V = TypeVar("V")


@dataclass(frozen=True)
class Unknown:
    why: str


NOT_READ = Unknown("It has not been read.")


class Member(NamedTuple):
    """An instance of a group. While EC2 has yet to hear of it, it has no build and no launch time."""

    id: str
    state: str
    zone: str = ""
    weight: int = 1
    build: Build | None = None
    launched: float = float("inf")

    @property
    def stays(self) -> bool:
        return self.state.startswith(("Pending", "InService"))


class OpenDrain(NamedTuple):
    """A drain that takes turns, or that a Spot notice began, as its record has it."""

    id: str
    started: float
    queue: QueueState
    moved: Sequence[Followed] = ()
    is_empty: bool = False
    # It has an outcome, or no longer needs a turn.
    is_over: bool = False
    is_spot: bool = False
    # An invocation is working on it.
    is_awake: bool = True
    # When AWS will stop the instance for maintenance.
    event_at: float = float("inf")

    @classmethod
    def of(cls, record: Record, now: float) -> "OpenDrain":
        is_spot = record.cause == "spot"
        return cls(
            record.instance_id,
            record.started,
            record.notes(QueueState),
            record.notes(Moved).followed or (),
            record.empty,
            record.decided or is_spot,
            is_spot,
            record.is_leased(now),
            record.event_at,
        )


class Evidence(NamedTuple):
    """The pods of a watched workload, and its controller if that was read."""

    pods: Sequence[Pod]
    controller: Controller | None = None


@dataclass
class Group:
    """What AWS says of a group. One that has been deleted wants no instance."""

    exists: bool = False
    desired: int = 0
    members: Mapping[str, Member] = field(default_factory=dict)
    suspended: frozenset[str] = frozenset()
    # The CloudFormation stack that owns it.
    stack: str = ""
    max_size: float = float("inf")
    # By setting, what its tags say.
    overrides: Mapping[str, Any] = field(default_factory=dict)
    # The latest comes first.
    refreshes: Sequence[Refresh] | Unknown = ()
    # The instances that run the group's template already. They are read only for a refresh that skips those.
    up_to_date: frozenset[str] | Unknown = frozenset()
    # By instance, why each node in line leaves, according to the group's activities.
    departures: Mapping[str, Departure] | Unknown = field(default_factory=dict)


@dataclass
class Lookups:
    """Reads that are seldom needed. A decision names those that it lacks, and is made again once they are here."""

    # By a group and a pod's need, a node outside that group which meets the need.
    other_nodes: dict[tuple[str, Need], Node | Unknown | None] = field(default_factory=dict)
    # By a pod's UID, what it asks of the scheduler. By a node's name, the room that it has left.
    demands: dict[str, Demand | Unknown] = field(default_factory=dict)
    room: dict[str, Counter[str] | Unknown] = field(default_factory=dict)
    # Some of the pods that have no node.
    unscheduled: Sequence[EvictablePod] | Unknown | None = None
    # By group: why its latest launch failed, and a young instance of another group that has yet to join. Or nothing.
    launch_failures: dict[str, str | Unknown] = field(default_factory=dict)
    successors: dict[str, str | Unknown] = field(default_factory=dict)
    # By group, the id and version of the launch template that it launches from now.
    templates: dict[str, tuple[str, str] | Unknown | None] = field(default_factory=dict)


@dataclass
class Wanted:
    """The lookups that a decision lacked."""

    other_nodes: set[tuple[str, Need]] = field(default_factory=set)
    demands: dict[str, Pod] = field(default_factory=dict)
    room: set[str] = field(default_factory=set)
    unscheduled: bool = False
    launch_failures: set[str] = field(default_factory=set)
    successors: set[str] = field(default_factory=set)
    templates: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return any(vars(self).values())


def look_up(answers: Mapping[K, V], wanted: set[K], key: K) -> V | Unknown:
    """The answer of a lookup. If the snapshot lacks it, the key is added to those that are `wanted`."""
    if key not in answers:
        wanted.add(key)
    return answers.get(key, NOT_READ)


def settings_of(group: Group | Unknown, stack: Settings) -> Settings:
    """The group's settings, or the stack's if the group cannot be read."""
    return stack.overridden(group.overrides if isinstance(group, Group) else None)


@dataclass
class Snapshot:
    # The groups that have a line or need one.
    groups: dict[str, Group | Unknown]
    # Once a workload is down, every group of ours is read, and the controller of that workload.
    is_thorough: bool
    # By group.
    drains: Mapping[str, Sequence[OpenDrain]] | Unknown
    evidence: Mapping[str, Mapping[WatchKey, Evidence] | Unknown]
    # By instance: its node, and for a new one the DaemonSets that have a pod there, with whether that is ready.
    nodes: dict[str, Node] | Unknown
    daemon_sets: dict[str, Mapping[str, bool] | Unknown] = field(default_factory=dict)
    region: str = ""
    freeze: Freeze | None = None
    # By name, the state of each alarm of pause_on_alarms that exists.
    alarms: Mapping[str, str] | Unknown = field(default_factory=dict)
    lookups: Lookups = field(default_factory=Lookups)
    # The effects that this pass has tried, each with why it failed, or with nothing if it did not.
    tried: dict[object, str] = field(default_factory=dict)
