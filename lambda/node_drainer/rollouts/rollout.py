"""What is known of one guarded refresh. Its nodes' records tell the rest."""

from dataclasses import dataclass, field

from ..aws.refreshes import ENDED, ROLLING
from ..aws.shelf import Document, Shelf
from ..aws.table import Table
from ..clock import to_text
from ..model.record import Moment, Record
from ..model.result import Outcome
from ..model.workload import Workload, not_back

# The status of a rollout whose refresh has yet to be started.
QUEUED = "Queued"


@dataclass
class Rollout(Document):
    """The field names are a stored format. Add fields with a default, and rename none."""

    group: str
    # When its refresh started or, until then, when it was queued.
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
    # Instance ids: those to be replaced, those that are skipped, those launched since, and of these the Ready ones.
    old: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    joined: list[str] = field(default_factory=list)
    old_images: list[str] = field(default_factory=list)
    new_images: list[str] = field(default_factory=list)
    # Why the guard stopped it, and whether people have been told.
    trouble: str = ""
    told: bool = False
    # Those that the guard itself found down, and when it last looked at those of the drains that have ended.
    workloads: list[Workload] = field(default_factory=list)
    looked_back: float = 0
    # Once all else is over, the titles of the workloads that it waits for, since they may yet turn out to be down.
    doubted: list[str] = field(default_factory=list)
    cancelled_by: str = ""
    # The instances whose nodes have our taint, and until when an invocation may still be putting it on others.
    tainted: list[str] = field(default_factory=list)
    tainting_until: float = 0
    # The group's next rollout began before all of this one's new nodes and moved workloads were seen ready.
    unproven: bool = False
    finished: Moment | None = None

    @property
    def ended(self) -> bool:
        """Its refresh has. The last drains may still be under way."""
        return self.status in ENDED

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
        if not self.refresh_id or record.group != self.group:
            return False
        in_time = int(self.started) <= record.started <= (self.finished or float("inf"))
        # Once EC2 has taken a Spot instance, its group still opens the hook for it.
        taken = record.outcome == Outcome.INSTANCE_GONE and not record.node
        replaced = record.cause == "termination" and record.instance_id not in self.new and not taken
        return in_time and (replaced or record.cause == "launch")


def trouble_of(record: Record) -> str:
    """Why an action that ended so should stop its rollout. Empty if it should not."""
    name = record.node or record.instance_id
    if record.outcome in (Outcome.TIMED_OUT, Outcome.REJECTED):
        return f"{name} ended as {record.outcome}. {record.message}"
    if record.decided and record.recovered is False and record.workloads:
        return f"{name} ended as {Outcome.NOT_RECOVERED}. {not_back(record.workloads)}"
    return ""


class Rollouts:
    """Open rollouts are stored by their group, which has one refresh at a time, and finished ones by their start."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.open = Shelf(table, "rolling", Rollout)
        self.done = Shelf(table, "rolled", Rollout)

    @staticmethod
    def history_key(rollout: Rollout) -> str:
        return f"{to_text(rollout.started)} {rollout.refresh_id}"

    def records_of(self, rollout: Rollout) -> list[Record]:
        """The earliest comes first. One that is closed between the two reads is seen in the second."""
        if not rollout.refresh_id:
            return []
        found = [*self._table.open(), *self._table.history(since=rollout.started)]
        latest = {(record.key, record.started): record for record in found if rollout.owns(record)}
        return sorted(latest.values(), key=lambda record: record.started)
