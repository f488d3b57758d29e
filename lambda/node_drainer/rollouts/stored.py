"""What is stored of a group's line: only the facts that no snapshot shows.

The names of fields and the order of each tuple are a stored format. Add to the end, with a default.
"""

from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import NamedTuple

from typing_extensions import TypedDict

from ..model.build import Build
from ..model.document import Document
from ..model.workload import Followed

# Among the causes of a pause, beside the titles of workloads and the names of builds.
NO_REPLACEMENT = "no replacement"
# This is announced once a scale-in has left pods with no room. From then on, no turn waits for such pods.
NO_ROOM = "no room"
# This is seen while the group cannot launch a replacement until an instance that we hold has gone.
NO_LAUNCH = "held instances keep replacements from launching"
# In `Line.excused`, this stands before an alarm's name.
ALARM = "alarm "
# The instance that has moved a workload, and the namespace and name of the workload's controller.
WatchKey = tuple[str, str, str]


class Phase(StrEnum):
    WAITING = "waiting"
    # It has its turn, and has yet to begin it.
    GRANTED = "granted"
    EVICTING = "evicting"
    # Only budgets or jobs hold its pods, so it has given its turn up.
    BLOCKED = "blocked"
    # It is empty, and its workloads are still starting elsewhere.
    SETTLING = "settling"
    # It is to take its marks off and go back in line, or has done so.
    REOPENED = "reopened"
    DONE = "done"
    # It needs no turn, since its kubelet is dead.
    EXEMPT = "exempt"


class Departure(StrEnum):
    """Why an instance leaves."""

    REPLACED = "replaced"
    SCALE_IN = "scale-in"
    # A scale-in that leaves its pods no other node, so that waiting would not help them.
    LAST_NODE = "last-node"
    # EC2 is about to take the instance.
    SPOT = "spot"


class Turn(NamedTuple):
    phase: Phase
    # The round and the start of the drain that it is meant for.
    round: int
    started: int
    # It is None for as long as the group's activities cannot be read.
    departure: Departure | None = None
    # The instance that has room for its pods.
    replacement: str = ""


class Watch(NamedTuple):
    """A workload that a drain has moved."""

    followed: Followed
    instance_id: str
    round: int
    # The build that its pods ran on.
    origin: Build | None
    moved_at: float
    departure: Departure = Departure.REPLACED

    @property
    def key(self) -> WatchKey:
        return self.instance_id, self.followed["namespace"], self.followed["name"]


class Stage(StrEnum):
    # The workload fails on a new build, and no old node has a place for its pods.
    SUSPECTED = "suspected"
    # The new nodes are closed, and its failing pods are moved back.
    RETREATING = "retreating"
    # It has started cleanly on an old node.
    RECOVERED = "recovered"
    # One pod is tried on the new build again.
    RETRYING = "retrying"
    BAD = "bad"
    CLEARED = "cleared"
    # A pod found no node but the one that it had left.
    STRANDED = "stranded"


class Cohort(NamedTuple):
    """The pods that a workload had at some moment, told by the cluster's own clock."""

    youngest: float = 0
    # The short UIDs of the pods that were made in that same second.
    twins: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trial:
    """How far we have got in finding out whether a build is why a workload is down."""

    workload: str
    stage: Stage
    began: float
    stage_began: float
    # The build on which it failed, the group that launches that, and the build on which it was ready before.
    suspect: Build | None = None
    group: str = ""
    good: Build | None = None
    # The build that its pod was moved back to. That is not the good one if the cluster has a third.
    refuge: Build | None = None
    # The workload's pods when this stage began. Only pods that are made after them count as evidence.
    earlier_pods: Cohort = Cohort()  # noqa: RUF009
    # How long its pod ran before it crashed. A pod must outlive that to count as well.
    lasted: float = 0
    attempts: int = 1
    has_failed_twice: bool = False
    # The short UID of the pod that is tried again, or that had no node.
    pod: str = ""
    # What cleared the build, or else why a pod cannot be moved.
    note: str = ""


class Arrival(IntEnum):
    """How far a new instance has been seen to come."""

    JOINED = 0
    # The DaemonSets of the old nodes are ready on it.
    EQUIPPED = 1
    # An old node has had its turn on the strength of it.
    USED = 2


@dataclass(frozen=True)
class RollRequest:
    """What `roll` has asked for."""

    at: float
    by: str = ""
    # It lapses then, unless its refresh has started or its terminal renews it.
    until: float = 0
    # The group's last refresh before the request, and the one that it has led to.
    previous_id: str = ""
    refresh_id: str = ""
    skip_matching: bool = False
    # The batch size that `roll` was given. It takes the place of max_draining.
    batch: str = ""


@dataclass(frozen=True)
class Undo:
    """What `roll --undo` is replacing, and with what."""

    by: str
    until: float
    good: Build | None
    bad: tuple[Build, ...]


CANCELLED = "cancelled its refresh"


class Intervention(TypedDict):
    at: float
    by: str
    what: str


@dataclass(frozen=True)
class Status:
    """What the last decision tells drains and commands. It is derived anew each time that the group can be read."""

    # A rollout is under way, as opposed to one whose workloads are merely still watched.
    is_active: bool = False
    # The whole message while the group is paused, the trouble in it, and what `unpause` would excuse.
    paused: str = ""
    trouble: str = ""
    causes: tuple[str, ...] = ()
    # What the replacements lack while no node in line has a fit one, and what else keeps the line from moving.
    lacking: str = ""
    waits_for: str = ""
    # While the line moves, this node's invocation stays and asks for passes, less often the longer ago it last moved.
    poller: str = ""
    moved_at: float = 0
    # The group is scaled to zero, and no other group has a node on its way.
    is_torn_down: bool = False
    # Who has paused this group or all of them, and which alarms of pause_on_alarms hold it.
    paused_by: str = ""
    alarms: tuple[str, ...] = ()
    # The pause needs a person: it is for trouble, or it holds an instance close to its max_hold.
    pages: bool = False


@dataclass
class Freeze(Document):
    """A person's pause of every group, those that are found later too."""

    by: str
    # It is 0 for one that lasts until someone ends it.
    until: float = 0
    # The groups that someone has let go on since.
    except_for: tuple[str, ...] = ()

    def lasts(self, now: float) -> bool:
        return not 0 < self.until <= now

    def covers(self, group: str, now: float) -> bool:
        return self.lasts(now) and group not in self.except_for


@dataclass
class Line(Document):
    group: str
    # By instance, each node whose turn has come and whose drain is still open.
    turns: dict[str, Turn] = field(default_factory=dict)
    watches: list[Watch] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    # The build that has run a moved pod, and the last one that was known to be good.
    proven: Build | None = None
    good: Build | None = None
    # By instance: how far each new one has come, and when one came back with a new root volume.
    arrivals: dict[str, Arrival] = field(default_factory=dict)
    root_replaced_at: dict[str, float] = field(default_factory=dict)
    # The most nodes that were in service or held at once, since the line was last empty.
    most_nodes: int = 0
    # What people have said.
    paused_by: str = ""
    paused_until: float = 0
    excused: list[str] = field(default_factory=list)
    request: RollRequest | None = None
    next_groups: tuple[str, ...] = ()
    undo: Undo | None = None
    interventions: list[Intervention] = field(default_factory=list)
    # The refresh that we follow, and the one for whose sake we suspended the group's refreshes.
    refresh_id: str = ""
    suspended_for: str = ""
    # By name, when a condition was first seen, and when a piece of news was announced.
    seen: dict[str, float] = field(default_factory=dict)
    announced: dict[str, float] = field(default_factory=dict)
    status: Status = Status()
