"""The settings as text: from `cdk -c`, cdk.json and a settings file. This needs neither the CDK nor Node.js."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, model_validator

from node_drainer.settings import InvalidInput, Settings, items, text, validated

from . import settings_file

# The CDK's own context keys have a prefix such as @aws-cdk/ or aws:cdk:, but for these.
CDK_KEYS = ("acknowledged-issue-numbers", "cli-telemetry", "bootstrap-stack-version")


def _id(prefix: str, value: object) -> str:
    if not re.fullmatch(rf"{prefix}-[0-9a-f]{{8,17}}", found := text(value)):
        raise ValueError(f"{found!r:.60} is not an id like {prefix}-0123456789abcdef0")
    return found


def _ids(prefix: str) -> BeforeValidator:
    # Sorted, since Lambda may report them in any order, and `node-drainer settings` must give the same template.
    return BeforeValidator(lambda value: sorted(_id(prefix, each) for each in items(value)))


def _topic(value: object) -> str:
    if (found := text(value)) and not re.fullmatch(r"arn:aws[a-z-]*:sns:[a-z0-9-]+:\d{12}:[\w-]{1,256}", found):
        raise ValueError(f"{found!r:.80} is not a standard topic's ARN; `aws sns list-topics` shows yours")
    return found


class Context(Settings):
    """The settings, and ids for what the construct takes as objects."""

    # The file. `gather` reads it, and it is here so that a misspelling gets a hint.
    settings: str = ""
    vpc_id: Annotated[str, BeforeValidator(lambda value: text(value) and _id("vpc", value))] = ""
    subnet_ids: Annotated[tuple[str, ...], _ids("subnet")] = ()
    security_group_ids: Annotated[tuple[str, ...], _ids("sg")] = ()
    alarm_topic_arn: Annotated[str, BeforeValidator(_topic)] = ""

    @model_validator(mode="after")
    def _whole_network(self) -> "Context":
        missing = [name for name in ("vpc_id", "subnet_ids", "security_group_ids") if not getattr(self, name)]
        if 0 < len(missing) < 3:
            raise ValueError(f"a function in a VPC also needs {' and '.join(missing)}")
        return self


def gather(context: Mapping[str, Any]) -> dict[str, Any]:
    """Our part of the context, over the file that it names. The values are valid, and still as they were written."""
    ours = {key: value for key, value in context.items() if not re.search("[@:/]", key) and key not in CDK_KEYS}
    subject = "invalid settings"
    if "settings" in ours:
        name = os.path.expanduser(str(ours.pop("settings")).strip())
        from_file = settings_file.read(name)
        if "settings" in from_file:
            raise InvalidInput(f"{name}: 'settings' cannot name a second file; remove the line")
        subject += f" in {name} or the context" if ours else f" in {name}"
        ours = from_file | ours
    validated(Context, ours, subject)
    return ours
