"""The one definition of the settings, for the CDK context, the construct and the function."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter, ValidationError, model_validator

from .model import timing
from .model.clock import span
from .model.selector import Selector
from .model.wire import some_of

ENVIRONMENT_VARIABLE = "NODE_DRAINER_SETTINGS"
# How the command line recognises our stack output among others.
OUTPUT_DESCRIPTION = "The node drainer's function"
LAUNCH_SUFFIX = "-launch"
# The hooks of named and of found groups have different names, so that one kind can be put before the other goes.
FOUND_SUFFIX = "-found"
CLUSTER_TAG = "kubernetes.io/cluster/"
MAX_GROUP_TAGS = 5
MAX_ALARMS = 10
# This before an alarm's name asks for the wider right that AWS demands for composite alarms.
COMPOSITE = "composite:"
# The whole environment of a function is 4 KB, so nothing longer can be meant.
MAX_TEXT = 4096
# Auto Scaling holds an instance for 48 hours at most. The last hour is slack.
MAX_DRAIN_TIMEOUT = timing.KEPT

_Model = TypeVar("_Model", bound=BaseModel)


class InvalidInput(ValueError):
    """A setting or an event that cannot be used. The message names it and the fix."""


def text(value: object) -> str:
    """A value without the spaces, BOM and quotes that shells and editors leave around it."""
    if not isinstance(value, str):
        raise ValueError(f"{value!r:.60} is not text")
    if len(value) > MAX_TEXT:
        raise ValueError(f"is longer than {MAX_TEXT} characters")
    value = value.replace("\ufeff", "").strip()
    return value[1:-1].strip() if re.fullmatch(r"""(['"])[^'"]*\1""", value) else value


def items(value: object) -> list[str]:
    """A list, or text with commas. `cdk -c` hands a JSON list over as text too."""
    if not isinstance(value, list | tuple):
        value = re.split(r"[,\n]", re.sub(r"(?s)^\[(.*)\]$", r"\1", text(value)))
    return list(dict.fromkeys(item for item in map(text, value) if item))


def group_name(value: object) -> str:
    name = text(value).rpartition(":autoScalingGroupName/")[2]
    # IAM would read * and ? as wildcards, and so grant rights on other groups.
    if not re.fullmatch(r"[^:*?\x00-\x1f]{1,255}", name):
        raise ValueError(f"{name!r:.80} is not an Auto Scaling group; give its name or ARN, without wildcards")
    return name


def _groups(value: object) -> list[str]:
    if not (names := list(dict.fromkeys(map(group_name, items(value))))):
        raise ValueError("is empty; name at least one Auto Scaling group, or leave it out to find groups by tag")
    return names


def _patterns(value: object) -> list[str]:
    """A slip here would match no group, and so hook the groups that were to be left alone."""
    patterns = [each.rpartition(":autoScalingGroupName/")[2] for each in items(value)]
    for pattern in patterns:
        if re.search(r"^-|[\s,:\u2018-\u201f]", pattern):
            raise ValueError(f"{pattern!r:.80} is not a group's name or a pattern; write a list like [ci-*, gpu-*]")
    return patterns


def _tags(value: object) -> list[str]:
    if len(tags := items(value)) > MAX_GROUP_TAGS:
        raise ValueError(f"has {len(tags)} tags; give {MAX_GROUP_TAGS} at most")
    pairs = [[part.strip() for part in tag.split("=", 1)] for tag in tags]
    for pair in pairs:
        # IAM would read other characters, such as ${, as more than text.
        if not re.fullmatch(r"[\w .:/+@-]{1,128}(=[\w .:/=+@-]{0,256})?", written := "=".join(pair)):
            raise ValueError(f"{written!r:.80} is not a tag; write key or key=value, without wildcards")
        if re.search(r"^-|=.* .*=", written):
            raise ValueError(f"{written!r:.80} is not a single tag; write a list like [team=web, env=prod]")
    if len({key for key, *_ in pairs}) < len(pairs):
        raise ValueError("names a key twice, and a group has only one value for each")
    return ["=".join(pair) for pair in pairs]


def _cluster(value: object) -> str:
    name = text(value).rpartition(":cluster/")[2]
    if not re.fullmatch(r"[0-9A-Za-z][\w-]{0,99}", name, re.ASCII):
        raise ValueError(f"{name!r:.80} is not an EKS cluster name; `aws eks list-clusters` shows yours")
    return name


def duration(least: int, most: int) -> Callable[[object], int]:
    def seconds(value: object) -> int:
        if isinstance(value, int | float) and value:
            raise ValueError(
                f"{value if abs(value) < 10**60 else 'that'} is not a duration; give it a unit, like 45s, 90m or 1h30m"
            )
        written = "0s" if value in (0, "0") else text(value)
        number = r"(\d+(?:\.\d+)?)"
        parts = re.fullmatch(rf"(?:{number}h)?(?:{number}m)?(?:{number}s)?", "".join(written.lower().split()))
        if not parts or not any(parts.groups()):
            raise ValueError(f"{written!r:.60} is not a duration; give it a unit, like 45s, 90m or 1h30m")
        total = sum(float(part or 0) * unit for part, unit in zip(parts.groups(), (3600, 60, 1), strict=True))
        if not least <= total <= most:
            raise ValueError(f"{written:.60} is out of range; choose from {span(least)} to {span(most)}")
        return round(total)

    return seconds


def share(value: object) -> str:
    """A number of nodes, or a share of them."""
    written = "".join((str(value) if type(value) is int and abs(value) < 10**9 else text(value)).split())
    if not re.fullmatch(r"[1-9][0-9]{0,4}|([1-9][0-9]?|100)%", written):
        raise ValueError(f"{written!r:.60} is neither a number of nodes nor a share, like 2 or 25%")
    return written


def _selector(value: object) -> str:
    if written := text(value):
        Selector.from_text(written)
    return written


def _daemon_sets(value: object) -> list[str]:
    for name in (names := items(value)):
        if not re.fullmatch(r"[a-z0-9][-a-z0-9]*/[a-z0-9][-a-z0-9.]*", name):
            raise ValueError(f"{name!r:.80} is not namespace/name, like kube-system/aws-node")
    return names


def _alarms(value: object) -> list[str]:
    if len(names := items(value)) > MAX_ALARMS:
        raise ValueError(f"has {len(names)} alarms; give {MAX_ALARMS} at most, or combine them in a composite alarm")
    names = [re.sub(r"arn:aws[a-z-]*:cloudwatch:[a-z0-9-]+:\d{12}:alarm:", "", each) for each in names]
    for name in names:
        # IAM would read these as more than text, and so grant rights on other alarms.
        if not re.fullmatch(r"[^*?$\x00-\x1f]{1,255}", name.removeprefix(COMPOSITE)):
            raise ValueError(f"{name!r:.80} is not a CloudWatch alarm's name or ARN, without *, ? or $")
    return list(dict.fromkeys(names))


def _word(value: object) -> object:
    return text(value).lower().replace("_", "-") if isinstance(value, str) else value


def _auto_or_switch(value: object) -> object:
    try:
        return "auto" if _word(value) == "auto" else TypeAdapter(bool).validate_python(_word(value))
    except ValidationError:
        raise ValueError(f"write auto, true or false, not {value!r:.60}") from None


def _email(value: object) -> str:
    if (address := text(value).removeprefix("mailto:")) and not re.fullmatch(r"[^\s@,;<>]+@[\w-]+(\.[\w-]+)+", address):
        raise ValueError(f"{address!r:.80} is not one e-mail address, like on-call@example.com")
    return address


_Word = BeforeValidator(_word)
DURATIONS = (
    "drain_timeout",
    "load_balancer_hold",
    "launch_timeout",
    "replacement_wait",
    "recovery_timeout",
    "maintenance_lead",
    "max_hold",
)


class Settings(BaseModel):
    """What the user chooses. Durations are in seconds."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    cluster_name: Annotated[str, BeforeValidator(_cluster)]
    auto_scaling_groups: Annotated[tuple[str, ...], BeforeValidator(_groups)] = ()
    group_tags: Annotated[tuple[str, ...], BeforeValidator(_tags)] = ()
    skip_groups: Annotated[tuple[str, ...], BeforeValidator(_patterns)] = ()
    drain_timeout: Annotated[int, BeforeValidator(duration(30, MAX_DRAIN_TIMEOUT))] = 3600
    on_timeout: Annotated[Literal["wait", "continue", "force", "abandon"], _Word] = "wait"
    skip_pods: Annotated[str, BeforeValidator(_selector)] = ""
    cluster_access: Annotated[Literal["automatic", "access-entry", "manual"], _Word] = "automatic"
    enabled: Annotated[bool, _Word] = True
    load_balancer_hold: Annotated[int, BeforeValidator(duration(0, 3600))] = 60
    keep_available: Annotated[bool | Literal["auto"], BeforeValidator(_auto_or_switch)] = "auto"
    launch_gate: Annotated[bool, _Word] = False
    required_daemon_sets: Annotated[tuple[str, ...], BeforeValidator(_daemon_sets)] = ()
    launch_timeout: Annotated[int, BeforeValidator(duration(30, 3600))] = 600
    replacement_wait: Annotated[int, BeforeValidator(duration(0, MAX_DRAIN_TIMEOUT))] = 600
    recovery_timeout: Annotated[int, BeforeValidator(duration(0, MAX_DRAIN_TIMEOUT))] = 300
    evict_last: Annotated[str, BeforeValidator(_selector)] = ""
    let_finish: Annotated[str, BeforeValidator(_selector)] = ""
    guard_rollouts: Annotated[bool, _Word] = True
    max_draining: Annotated[str, BeforeValidator(share)] = "10%"
    alarm_email: Annotated[str, BeforeValidator(_email)] = ""
    maintenance_lead: Annotated[int, BeforeValidator(duration(0, MAX_DRAIN_TIMEOUT))] = 7200
    max_hold: Annotated[int, BeforeValidator(duration(30, MAX_DRAIN_TIMEOUT))] = MAX_DRAIN_TIMEOUT
    pause_on_alarms: Annotated[tuple[str, ...], BeforeValidator(_alarms)] = ()

    @model_validator(mode="after")
    def _holds_for_a_whole_drain(self) -> Self:
        if problem := why_hold_is_too_short(self):
            raise ValueError(problem)
        return self

    @model_validator(mode="after")
    def _gate_is_on(self) -> Self:
        if self.required_daemon_sets and not self.launch_gate:
            raise ValueError("required_daemon_sets has no effect without launch_gate=true")
        return self

    @model_validator(mode="after")
    def _one_way_to_groups(self) -> Self:
        if self.auto_scaling_groups and (self.group_tags or self.skip_groups):
            raise ValueError("group_tags and skip_groups choose among found groups, so leave out auto_scaling_groups")
        return self

    @property
    def wanted_tags(self) -> dict[str, str | None]:
        """The tags that a found group must have. None stands for any value."""
        parts = (tag.partition("=") for tag in self.group_tags)
        return {key: value if given else None for key, given, value in parts} or {CLUSTER_TAG + self.cluster_name: None}

    @property
    def alarm_names(self) -> list[str]:
        return [each.removeprefix(COMPOSITE) for each in self.pause_on_alarms]

    @property
    def has_composite_alarm(self) -> bool:
        return any(each.startswith(COMPOSITE) for each in self.pause_on_alarms)

    def overridden(self, values: Mapping[str, Any] | None) -> Self:
        """With the values that a group's tags have given, which are valid already."""
        return self.model_copy(update=values) if values else self

    def hook_name(self, installation: str) -> str:
        return installation if self.auto_scaling_groups else installation + FOUND_SUFFIX

    def written(self) -> dict[str, Any]:
        """Those that differ from their defaults, in the form in which they are read. So no copy pins a default."""
        chosen = self.model_dump(mode="json", exclude_defaults=True)
        return chosen | {name: span(chosen[name]) for name in DURATIONS if name in chosen}


def why_hold_is_too_short(settings: Settings) -> str:
    if settings.max_hold >= settings.drain_timeout:
        return ""
    values = f"max_hold, {span(settings.max_hold)}, is below drain_timeout, {span(settings.drain_timeout)}"
    return f"{values}, so no drain would get its time; raise max_hold, or lower drain_timeout"


class Stack(Settings):
    """The settings, and what any function of the stack knows of it."""

    # Names the hooks, the Kubernetes group and the RBAC objects.
    name: str
    version: str

    @property
    def hook(self) -> str:
        return self.hook_name(self.name)

    @property
    def launch_hook(self) -> str:
        return f"{self.hook}{LAUNCH_SUFFIX}"

    @property
    def hooks(self) -> tuple[str, str]:
        """Ours, and the one from before a switch between named and found groups, which may still hold an instance."""
        return self.hook, self.name + FOUND_SUFFIX if self.auto_scaling_groups else self.name

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        if ENVIRONMENT_VARIABLE not in environment:
            raise InvalidInput(f"{ENVIRONMENT_VARIABLE} is not set; deploy this function with its CDK stack")
        return cls.model_validate_json(environment[ENVIRONMENT_VARIABLE])


class Installation(Stack):
    """What the stack adds for the functions that use its table."""

    role_arn: str
    table: str
    # The user's topic, or else the stack's own.
    alarm_topic_arn: str = ""
    own_topic_arn: str = ""
    # The function that puts hooks on found groups.
    hook_keeper: str = ""
    # Only for `node-drainer settings`, so that what it prints is tied to the account too.
    cluster_arn: str = ""


def unknown(name: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    close = difflib.get_close_matches(name.lower().replace("-", "_"), choices, n=1)
    return f"{name!r:.80} is unknown; " + (f"did you mean {close[0]}?" if close else f"use {', '.join(choices)}")


def not_our_group(name: str, ours: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, ours, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    return f"{name} is none of our groups: {some_of(ours, 20) or 'we have found none'}.{hint}"


def validated(model: type[_Model], values: object, subject: str) -> _Model:
    """Validate, and put all that is wrong into one line."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = []
        for each in error.errors():
            field = ".".join(map(str, each["loc"]))
            if each["type"] == "extra_forbidden":
                problems.append(unknown(field, model.model_fields))
            elif each["type"] == "missing":
                problems.append(f"{field} is required")
            elif each["type"] == "value_error":
                problems.append(f"{field}: {each['ctx']['error']}".removeprefix(": "))
            elif each["type"].startswith("bool"):
                problems.append(f"{field}: write true or false, not {each['input']!r:.60}")
            else:
                problems.append(f"{field}: {each['msg'].removeprefix('Input ')}, not {each['input']!r:.60}")
        raise InvalidInput(f"{subject}: {'; '.join(problems[:10])}") from None
