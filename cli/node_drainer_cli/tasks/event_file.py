"""Test events, as people save them."""

import json
import sys
from pathlib import Path
from typing import Any

from node_drainer.aws import groups
from node_drainer.commands import events
from node_drainer.model.wire import Json
from node_drainer.settings import InvalidInput

from ..connection import Connection

# EventBridge's own limit.
MAX_BYTES = 256 * 1024


def read(name: str) -> Any:
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"Cannot read {name}: {error.strerror}. events/ has a sample of each event.") from None
    if len(data) > MAX_BYTES:
        raise InvalidInput(f"{name} is larger than {MAX_BYTES // 1024} KB, which no event is.")
    try:
        # Given bytes, json detects UTF-8, UTF-16 and UTF-32, with a BOM or without.
        return json.loads(data)
    except UnicodeDecodeError:
        raise InvalidInput(f"{name} is neither UTF-8 nor UTF-16. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        where = f"{error.msg} at line {error.lineno}, column {error.colno}"
        raise InvalidInput(f"{name} is not JSON: {where}. JSON has no comments or trailing commas.") from None
    except (RecursionError, ValueError):
        raise InvalidInput(f"{name} is nested too deeply, or has too long a number, to be an event.") from None


def fill_in(raw: Json, instance_id: str, connection: Connection) -> Json:
    """The event as it would be for this instance. Its time stays, so a sample Spot notice starts no drain."""
    match event := events.parse(raw):
        case events.Lifecycle():
            if not (instance := groups.instance(connection.aws, instance_id)):
                raise InvalidInput(f"{instance_id} is in no Auto Scaling group. Check --instance and --region.")
            detail = {key: value for key, value in raw["detail"].items() if key != "LifecycleActionToken"}
            detail |= {"EC2InstanceId": instance_id, "AutoScalingGroupName": instance.group}
            installation = connection.installation
            hook = installation.launch_hook if isinstance(event, events.Launch) else installation.hook
            return raw | {"detail": detail | {"LifecycleHookName": hook}}
        case events.Spot():
            return raw | {"detail": raw["detail"] | {"instance-id": instance_id}}
        case events.Targeted():
            return {key: value for key, value in raw.items() if key not in ("node", "group")} | {
                "instance_id": instance_id
            }
    raise InvalidInput(f"A {type(event).__name__.lower()} event is about no instance, so leave out --instance.")
