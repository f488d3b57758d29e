"""The events that the handler takes, validated before anything is touched."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ..model.build import Build
from ..model.wire import plain
from ..settings import MAX_DRAIN_TIMEOUT, InvalidInput, duration, group_name, share, text, unknown, validated

TERMINATE = "EC2 Instance-terminate Lifecycle Action"
LAUNCH = "EC2 Instance-launch Lifecycle Action"
REFRESH = "EC2 Auto Scaling Instance Refresh Started"
SPOT = "EC2 Spot Instance Interruption Warning"
DAY = 24 * 3600
LONGEST_PAUSE = 366 * DAY


def _instance_id(value: str) -> str:
    if not re.fullmatch(r"i-[0-9a-f]{8}([0-9a-f]{9})?", value):
        raise ValueError(f"{value!r:.60} is not an instance id like i-0123456789abcdef0")
    return value


def _node_name(value: object) -> str:
    # `kubectl get nodes -o name` prints the prefix.
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", name := text(value).removeprefix("node/")):
        raise ValueError(f"{name!r:.60} is not a node name; `kubectl get nodes` shows them")
    return name


def end_of(written: str, now: float) -> float:
    """When a pause ends. A time with no zone is in UTC, as all that we print is."""
    try:
        if re.fullmatch(r"\d{1,3} ?[dD]", written):
            return now + int(written[:-1]) * DAY
        if written[-1:].lower() in ("h", "m", "s"):
            return now + duration(1, LONGEST_PAUSE)(written)
        parsed = datetime.fromisoformat(written)
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(
            f"{written!r:.60} is no time or duration; write it like 2027-03-31T14:00Z, 12h or 3d"
        ) from None


def _ending(written: str) -> str:
    end_of(written, 0)
    return written


Name = Annotated[str, BeforeValidator(text)]
# Who is asking, by their own account.
Caller = Annotated[Name, AfterValidator(lambda name: plain(name, 300))]
InstanceId = Annotated[str, BeforeValidator(text), AfterValidator(_instance_id)]


class _Model(BaseModel):
    # An invocation needs one of these models, so none is built at import.
    model_config = ConfigDict(frozen=True, defer_build=True)


class LifecycleDetail(_Model):
    group: Name = Field(alias="AutoScalingGroupName", min_length=1, max_length=255)
    hook: Name = Field(alias="LifecycleHookName", min_length=1, max_length=255)
    instance_id: InstanceId = Field(alias="EC2InstanceId")
    token: str | None = Field(None, alias="LifecycleActionToken", min_length=36, max_length=36)


class Lifecycle(_Model):
    time: AwareDatetime | None = None
    detail: LifecycleDetail


class Launch(Lifecycle):
    pass


class SpotDetail(_Model):
    instance_id: InstanceId = Field(alias="instance-id")


class Spot(_Model):
    time: AwareDatetime
    detail: SpotDetail


class RefreshDetail(_Model):
    group: Name = Field(alias="AutoScalingGroupName", min_length=1, max_length=255)


class RefreshStarted(_Model):
    detail: RefreshDetail


class _Command(_Model):
    model_config = ConfigDict(extra="forbid")

    command: str


class Sweep(_Command):
    pass


class Resume(_Command):
    instance_id: InstanceId
    group: str
    launch: bool = False


class Tidy(_Command):
    uninstalling: bool = False


class Check(_Command):
    access_only: bool = False


class Targeted(_Command):
    instance_id: InstanceId | None = None
    node: Annotated[str, BeforeValidator(_node_name)] | None = None

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if bool(self.instance_id) == bool(self.node):
            raise ValueError("give either instance_id or node")
        return self


class Plan(Targeted):
    group: Annotated[str, BeforeValidator(group_name)] | None = None
    # No node will take the place of the one that leaves.
    scale_in: bool = False
    # All the nodes leave together, or else each has its replacement before it leaves.
    whole: bool = False
    replaced_first: bool = False

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if sum(map(bool, (self.instance_id, self.node, self.group))) > 1:
            raise ValueError("give only one of instance_id, node and group")
        if self.whole and not (self.group and self.scale_in):
            raise ValueError("whole asks what happens if a group goes, so give a group and scale_in")
        return self


class Drain(Targeted):
    # With false, the answer comes at once and another invocation does the work.
    wait: bool = True


class Uncordon(Targeted):
    pass


class Complete(Targeted):
    caller: Caller = ""


class Extend(Targeted):
    by: Annotated[int, BeforeValidator(duration(1, MAX_DRAIN_TIMEOUT))]
    caller: Caller = ""


class Roll(_Command):
    group: Annotated[str, BeforeValidator(group_name)]
    step: Literal["preflight", "queue", "follow", "withdraw", "cancel", "undo"]
    by: Caller = ""
    skip_matching: bool = False
    next_groups: tuple[Name, ...] = ()
    # What an undo goes back to, and what it replaces.
    good: Build | None = None
    bad: tuple[Build, ...] = ()
    # In place of max_draining.
    batch: Annotated[str, BeforeValidator(share)] | None = None


class Steering(_Command):
    group: Annotated[str, BeforeValidator(group_name)] | None = None
    every_group: bool = Field(False, alias="all")
    caller: Caller = ""

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if bool(self.group) == self.every_group:
            raise ValueError("give either group or all")
        return self


class Pause(Steering):
    # A time, or a duration from now.
    until: Annotated[str, BeforeValidator(text), AfterValidator(_ending)] | None = None


class Unpause(Steering):
    pass


Command = Sweep | Check | Plan | Drain | Uncordon | Complete | Extend | Roll | Pause | Unpause | Tidy
COMMANDS: dict[str, type[Command | Resume]] = {each.__name__.lower(): each for each in get_args(Command | Resume)}


@dataclass(frozen=True)
class Foreign:
    """A well-formed event that is not for us."""

    why: str


def parse(event: Any) -> Lifecycle | Spot | RefreshStarted | Resume | Command | Foreign:
    if not isinstance(event, dict):
        raise InvalidInput(f"invalid event: it must be a JSON object, not {type(event).__name__}")
    if "command" in event:
        if (name := str(event["command"]).strip().lower()) not in COMMANDS:
            raise InvalidInput(f"invalid command: {unknown(name, COMMANDS)}")
        return validated(COMMANDS[name], event, "invalid command")
    bodies = (event, event.get("detail"))
    if any(isinstance(body, dict) and body.get("Event") == "autoscaling:TEST_NOTIFICATION" for body in bodies):
        return Foreign("This is Auto Scaling's test notification.")
    kind = event.get("detail-type")
    if kind in (TERMINATE, LAUNCH):
        return validated(Launch if kind == LAUNCH else Lifecycle, event, "invalid event")
    if kind == SPOT:
        return validated(Spot, event, "invalid event")
    if kind == REFRESH:
        return validated(RefreshStarted, event, "invalid event")
    if isinstance(kind, str) and kind:
        return Foreign(f"Events of type {kind!r:.100} are not for the drainer.")
    raise InvalidInput("invalid event: detail-type or command is required; events/ has a sample of each")
