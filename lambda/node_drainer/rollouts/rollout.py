"""What is stored of a group while its nodes are replaced. Their records tell the rest."""

from dataclasses import dataclass, field
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from ..aws.refreshes import ENDED, ROLLING
from ..aws.shelf import Document, Shelf
from ..aws.table import Table
from ..model.build import Build
from ..model.clock import to_text
from ..model.record import Moment, Record
from ..model.result import Outcome
from ..model.workload import Followed, Workload
from .place import Place

# The status of a rollout whose refresh has yet to be started, and of one that has no refresh.
QUEUED = "Queued"
NO_REFRESH = ""
# Why an instance leaves, by its group's own account.
Departure = Literal["replaced", "scale-in", "notice"]


@dataclass
class Turn:
    round: int
    started: float
    scale_in: bool = False
    # Its instance may have gone by the next look.
    build: str = ""


class Move(TypedDict):
    """A workload that a drain has moved: from which instance and which build of node, and when."""

    followed: Followed
    by: str
    build: str
    at: float
    scale_in: bool
    # A Spot notice moved it, so it is watched only for the record.
    spot: NotRequired[bool]
    # Since when it has had no ready pod. It is 0 once it has one.
    dark_since: NotRequired[float]


class Outage(TypedDict):
    workload: str
    instance_id: str
    since: float
    seconds: int
    # It counted as down, which an ordinary move does not, and whether it is over.
    down: bool
    over: bool


class Intervention(TypedDict):
    at: float
    by: str
    what: str


@dataclass
class Way:
    """One workload's way back, from the build on which it fails to the one on which it was ready."""

    suspect: str
    good: str
    stage: Literal["closing", "moving", "recovered", "fails"] = "closing"
    # Once the suspects are closed: the short UIDs of its pods there, and how many it had steady elsewhere.
    pods: list[str] = field(default_factory=list)
    served: int = 0
    obstacle: str = ""


@dataclass
class Retreat:
    began: float
    builds: list[str]
    # By title.
    ways: dict[str, Way] = field(default_factory=dict)
    # The drains that are to open their nodes again: by instance, when the turn began.
    reopen: dict[str, float] = field(default_factory=dict)
    # A pod has no other place, so the suspects are only avoided.
    soft: bool = False
    # The group still launches a build that is at fault.
    holds: bool = False
    # The last of its news that people have heard.
    told: str = ""
    diagnosis: str = ""
    over: bool = False

    def has_yet_to_open(self, drain: Record) -> bool:
        place = drain.notes(Place)
        return bool(place) and not place.reopened and self.reopen.get(drain.instance_id) == place.since

    @property
    def news(self) -> str:
        if self.image_is_at_fault is not None:
            return "diagnosis"
        return "obstacle" if any(each.obstacle for each in self.ways.values()) else ""

    @property
    def image_is_at_fault(self) -> bool | None:
        stages = {each.stage for each in self.ways.values()}
        return True if "recovered" in stages else False if stages == {"fails"} else None


@dataclass
class Line:
    """It outlives a rollout that another one follows. A build is an image and a version of the template."""

    # By instance: those in line, in their order, and the unsettled ones.
    waiting: dict[str, Departure] = field(default_factory=dict)
    turns: dict[str, Turn] = field(default_factory=dict)
    # Instances that were launched since then may be replacements, and each node that has had a turn has its own.
    since: float = 0
    claimed: dict[str, str] = field(default_factory=dict)
    moved: list[Move] = field(default_factory=list)
    # The build on which a moved pod was ready, and those on which one failed.
    proven: str | None = None
    suspect: list[str] = field(default_factory=list)
    # The latest retreat, and each workload that has had one from a build.
    retreat: Retreat | None = None
    retreated: list[str] = field(default_factory=list)
    # What the replacements lack, while no node in line has a fit one.
    lacking: str = ""
    lacking_since: float = 0
    # What pauses it, and what a person has said should not.
    trouble: str = ""
    paused_by: str = ""
    excused: list[str] = field(default_factory=list)
    # The whole message while it is paused, and when the first node must go on regardless.
    paused: str = ""
    paused_at: float = 0
    until: float = 0
    told_at: float = 0
    told_of_no_room: bool = False
    # By instance, the marks that its node is known to have.
    marks: dict[str, str] = field(default_factory=dict)
    # When a look last failed to see the cluster.
    blind_at: float = 0
    # One invocation looks at a time. Then, when the last look began, saw a change, and woke a node.
    locked_until: float = 0
    looked_at: float = 0
    moved_at: float = 0
    woke_at: float = 0

    @property
    def retreating(self) -> Retreat | None:
        return self.retreat if self.retreat and not self.retreat.over else None


@dataclass
class Rollout(Document):
    """The field names are a stored format. Add fields with a default, and rename none."""

    group: str
    # When its refresh started. Without one, when it was queued or its first node was held.
    started: Moment
    # What `roll` said of its caller. It is empty for a refresh that something else started.
    asked_by: str = ""
    # The groups that the same `roll` was to start after this one.
    next_groups: list[str] = field(default_factory=list)
    # A queued rollout lapses then, unless its terminal renews it.
    queued_until: float = 0
    # The group's last refresh before this one.
    previous_id: str = ""
    refresh_id: str = ""
    status: str = QUEUED
    status_reason: str = ""
    percent: int = 0
    skip_matching: bool = False
    # Instance ids: those to be replaced, those that are skipped, those launched since, and of these the ones seen fit.
    old: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    joined: list[str] = field(default_factory=list)
    old_images: list[str] = field(default_factory=list)
    new_images: list[str] = field(default_factory=list)
    # Why its refresh was to be cancelled or why it ended badly, and whether people have been told.
    trouble: str = ""
    told: bool = False
    # The moved workloads that are down. Only stored rollouts have `looked_back`.
    workloads: list[Workload] = field(default_factory=list)
    looked_back: float = 0
    # The titles of those that may yet turn out to be.
    doubted: list[str] = field(default_factory=list)
    cancelled_by: str = ""
    # The instances whose nodes may have our marks. With `tainting_until`, so may all the old ones.
    tainted: list[str] = field(default_factory=list)
    tainting_until: float = 0
    # The group's next rollout began before all of this one's new nodes and moved workloads were seen ready.
    unproven: bool = False
    finished: Moment | None = None
    # In place of max_draining.
    batch: str = ""
    # The images from before a rollout that went badly. A refresh that launches one of them is the cure.
    good_images: list[str] = field(default_factory=list)
    line: Line = field(default_factory=Line)
    # Of the old instances, the latest first, and of the new. Then the same of a failed rollout that this one follows.
    old_builds: list[Build] = field(default_factory=list)
    new_builds: list[Build] = field(default_factory=list)
    good_build: Build | None = None
    failed_builds: list[Build] = field(default_factory=list)
    # What a retreat has shown, and who ran `roll --undo`.
    image_at_fault: bool | None = None
    diagnosis: str = ""
    undone_by: str = ""
    outages: list[Outage] = field(default_factory=list)
    interventions: list[Intervention] = field(default_factory=list)
    # By instance, when it came back with a new root volume.
    reborn: dict[str, float] = field(default_factory=dict)

    @property
    def last_good(self) -> Build | None:
        others = [each for each in self.old_builds if each not in self.new_builds[-1:]]
        return self.good_build or next(iter(others or self.old_builds), None)

    @property
    def to_undo(self) -> list[Build]:
        return [each for each in (*self.failed_builds, *self.new_builds) if self.last_good not in (None, each)]

    @property
    def ended(self) -> bool:
        """No refresh is under way or to come. The last drains may still be."""
        return self.status in (NO_REFRESH, *ENDED)

    @property
    def is_news(self) -> bool:
        """A scale-in, or the replacement of one broken node, is no rollout that people need to hear of."""
        has_new_image = not set(self.new_images) <= set(self.old_images)
        has_new_build = any(each not in self.old_builds for each in self.new_builds)
        is_eventful = bool(self.refresh_id or self.trouble or self.line.trouble or self.diagnosis or self.undone_by)
        return is_eventful or has_new_image or has_new_build

    @property
    def rolling_back(self) -> bool:
        return self.status.startswith("Rollback")

    @property
    def stopped(self) -> bool:
        return bool(self.trouble or self.cancelled_by)

    @property
    def goes_on(self) -> bool:
        return self.status in (QUEUED, *ROLLING) and not self.stopped

    def owns(self, record: Record) -> bool:
        """A Spot drain, a manual drain and the scale-in of a new node say nothing about the rollout."""
        if self.status == QUEUED or record.group != self.group:
            return False
        in_time = int(self.started) <= record.started <= (self.finished or float("inf"))
        # Once EC2 has taken a Spot instance, its group still opens the hook for it.
        taken = record.outcome == Outcome.INSTANCE_GONE and not record.node
        replaced = record.cause == "termination" and record.instance_id not in self.new and not taken
        return in_time and (replaced or record.cause == "launch")


class Rollouts:
    """Open rollouts are stored by their group, which has one refresh at a time, and finished ones by their start."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.open = Shelf(table, "rolling", Rollout)
        self.done = Shelf(table, "rolled", Rollout)

    @staticmethod
    def history_key(rollout: Rollout) -> str:
        return f"{to_text(rollout.started)} {rollout.refresh_id or rollout.group}"

    def records_of(self, rollout: Rollout) -> list[Record]:
        """The earliest comes first. One that is closed between the two reads is seen in the second."""
        if rollout.status == QUEUED:
            return []
        found = [*self._table.open(), *self._table.history(since=rollout.started)]
        latest = {(record.key, record.started): record for record in found if rollout.owns(record)}
        return sorted(latest.values(), key=lambda record: record.started)
