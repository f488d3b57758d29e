"""What a decision consists of. Its effects are data, and are derived again until a snapshot shows them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ...health.back import Judged
from ...model.node import Node
from ...model.pod import Pod
from ...model.refresh import Refresh
from ...model.workload import Workload
from ..marks import Marks
from ..snapshot import Member, Unknown, Wanted
from ..stored import Intervention, Line, RollRequest, Undo, Watch


@dataclass(frozen=True)
class SetMarks:
    instance_id: str
    marks: Marks
    node: Node = field(compare=False, repr=False)


@dataclass(frozen=True)
class Evict:
    uid: str
    pod: Pod = field(compare=False, repr=False)


@dataclass(frozen=True)
class Steer:
    """Suspend, resume or cancel a group's instance refresh."""

    group: str
    verb: Literal["suspend", "resume", "cancel"]
    refresh_id: str = ""


@dataclass(frozen=True)
class Replace:
    """Have the group terminate an instance, through our hook, and launch another."""

    group: str
    instance_id: str


@dataclass(frozen=True)
class Wake:
    group: str
    instance_id: str


@dataclass(frozen=True)
class Publish:
    group: str
    news: str
    kind: Literal["Rollout Stopped", "Rollout Resumed", "Drain Not Recovered"]
    message: str = field(compare=False)
    # The metric of the alarm that it sets off.
    metric: str = field(default="", compare=False)
    workloads: Sequence[Workload] = field(default=(), compare=False, repr=False)
    refresh_id: str = field(default="", compare=False)
    image_at_fault: bool | None = field(default=None, compare=False)


Effect = SetMarks | Evict | Steer | Replace | Wake | Publish


@dataclass
class Progress:
    """How a group's rollout stands, for its report. Only `line` is known while the group cannot be read."""

    line: Line
    is_known: bool = False
    began: float = 0
    members: Sequence[Member] = ()
    up_to_date: frozenset[str] | Unknown = frozenset()
    refreshes: Sequence[Refresh] | Unknown = ()
    # These five are as the line had them before it wound down.
    refresh_id: str = ""
    request: RollRequest | None = None
    next_groups: Sequence[str] = ()
    undo: Undo | None = None
    interventions: Sequence[Intervention] = ()
    # The instances in line, in their order, and the unsettled ones.
    waiting: Sequence[str] = ()
    unsettled: Sequence[str] = ()
    # How many nodes the rollout has yet to empty, as far as we can tell.
    to_replace: int = 0
    # When the first node in line goes on in spite of a pause.
    paused_until: float = 0
    judged: Sequence[tuple[Watch, Judged]] = ()
    down: Sequence[Workload] = ()
    # The titles of the workloads that may yet turn out to be down, and whether a new node has yet to join.
    unconfirmed: Sequence[str] = ()
    awaits_nodes: bool = False
    # Why the rollout has failed for good.
    failure: str = ""
    # What the trials have shown, since when, and whether more is about to come.
    diagnosis: str = ""
    diagnosed_since: float = 0
    image_at_fault: bool | None = None
    is_diagnosing: bool = False


@dataclass
class Decision:
    # By group, its new facts, or None if nothing about it is worth keeping.
    lines: dict[str, Line | None] = field(default_factory=dict)
    progress: dict[str, Progress] = field(default_factory=dict)
    effects: list[Effect] = field(default_factory=list)
    # When the clock alone could change the decision. If that is now, the pass runs again. The simulation skips to
    # a later time, while Lambda leaves it to the next sweep.
    reconcile_at: float = float("inf")
    # If it lacked a lookup, the rest of it does not count.
    wanted: Wanted = field(default_factory=Wanted)
