"""The events that the handler takes, validated before anything is touched."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field

from .settings import InvalidInput, text, unknown, validated

TERMINATE = "EC2 Instance-terminate Lifecycle Action"
SPOT = "EC2 Spot Instance Interruption Warning"


def _instance_id(value: str) -> str:
    if not re.fullmatch(r"i-[0-9a-f]{8}([0-9a-f]{9})?", value):
        raise ValueError(f"{value!r:.60} is not an instance id like i-0123456789abcdef0")
    return value


InstanceId = Annotated[str, BeforeValidator(text), AfterValidator(_instance_id)]


class _Model(BaseModel):
    # An invocation needs one of these models, so none is built at import.
    model_config = ConfigDict(frozen=True, defer_build=True)


class LifecycleDetail(_Model):
    group: str = Field(alias="AutoScalingGroupName", min_length=1, max_length=255)
    hook: str = Field(alias="LifecycleHookName", min_length=1, max_length=255)
    instance_id: InstanceId = Field(alias="EC2InstanceId")
    token: str | None = Field(None, alias="LifecycleActionToken", min_length=36, max_length=36)
    destination: str | None = Field(None, alias="Destination")


class Lifecycle(_Model):
    time: AwareDatetime | None = None
    detail: LifecycleDetail


class SpotDetail(_Model):
    instance_id: InstanceId = Field(alias="instance-id")


class Spot(_Model):
    time: AwareDatetime
    detail: SpotDetail


class _Command(_Model):
    model_config = ConfigDict(extra="forbid")

    command: str


class Sweep(_Command):
    pass


class Resume(_Command):
    instance_id: InstanceId
    group: str


class Check(_Command):
    access_only: bool = False


Command = Sweep | Resume | Check
COMMANDS: dict[str, type[Command]] = {"sweep": Sweep, "resume": Resume, "check": Check}


@dataclass(frozen=True)
class Foreign:
    """A well-formed event that is not for us."""

    why: str


def parse(event: Any) -> Lifecycle | Spot | Command | Foreign:
    if not isinstance(event, dict):
        raise InvalidInput(f"invalid event: it must be a JSON object, not {type(event).__name__}")
    if "command" in event:
        if (name := str(event["command"]).strip().lower()) not in COMMANDS:
            raise InvalidInput(f"invalid command: {unknown(name, COMMANDS)}")
        return validated(COMMANDS[name], event, "invalid command")
    if event.get("Event") == "autoscaling:TEST_NOTIFICATION":
        return Foreign("This is Auto Scaling's test notification.")
    kind = event.get("detail-type")
    if kind == TERMINATE:
        return validated(Lifecycle, event, "invalid event")
    if kind == SPOT:
        return validated(Spot, event, "invalid event")
    if isinstance(kind, str) and kind:
        return Foreign(f"Events of type {kind!r:.100} are not for the drainer.")
    raise InvalidInput("invalid event: detail-type or command is required; events/ has a sample of each")
