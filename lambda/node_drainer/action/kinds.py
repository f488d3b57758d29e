"""The kinds of action, and all the ways in which they differ."""

from dataclasses import dataclass

from ..model import timing
from ..model.record import Cause, Record
from ..model.selector import Selector
from ..model.view import Terms
from ..settings import LAUNCH_SUFFIX, Settings

# The states in which a termination hook can hold an instance. The last two are for one that comes back.
TERMINATION_WAITS = (
    "Terminating:Wait",
    "Warmed:Terminating:Wait",
    "Warmed:Pending:Wait",
    "ReplacingRootVolume:Wait",
)
LAUNCH_WAITS = ("Pending:Wait", "Warmed:Pending:Wait")


@dataclass(frozen=True)
class Kind:
    # The setting that gives its time, if AWS does not.
    timeout: str | None = "drain_timeout"
    # The states in which its hook can hold an instance. The first belongs to this kind of hook alone.
    waits: tuple[str, ...] = TERMINATION_WAITS
    hook_suffix: str = ""
    drains: bool = True
    # The instance ends with the action, whatever is still on it.
    fatal: bool = True
    # EC2 sets its deadline. There is no time for optional waits, and it shortens an action that is under way.
    is_spot: bool = False


KINDS: dict[Cause, Kind] = {
    "termination": Kind(),
    "spot": Kind(timeout=None, is_spot=True),
    "manual": Kind(fatal=False),
    "launch": Kind("launch_timeout", LAUNCH_WAITS, LAUNCH_SUFFIX, drains=False),
}


def new_record(settings: Settings, cause: Cause, group: str, instance_id: str, started: float, now: float) -> Record:
    timeout = KINDS[cause].timeout
    started = min(started, now)
    deadline = started + (getattr(settings, timeout) if timeout else timing.SPOT)
    return Record(instance_id, group, cause, started, deadline, opened=now, max_hold=settings.max_hold)


def terms_of(stack: Settings, record: Record) -> Terms:
    settings, kind = stack.overridden(record.overrides), KINDS[record.cause]
    skip = Selector.from_text(settings.skip_pods) if settings.skip_pods else None
    last = Selector.from_text(settings.evict_last) if settings.evict_last else None
    # Where the instance lives on, there is no reason to break a budget.
    force = settings.on_timeout in ("wait", "force") and kind.fatal
    may_keep = settings.on_timeout == "wait" and kind.fatal and not kind.is_spot
    longest = max(record.kept_until, record.due) if may_keep else 0
    teardown_at = record.began + timing.TEARDOWN if record.teardown else float("inf")
    return Terms(record.began, record.due, skip, force, kind.is_spot, last, longest, record.retains, teardown_at)
