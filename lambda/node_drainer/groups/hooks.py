"""The one definition of our lifecycle hooks, for the template and for the groups that are found by tag."""

from collections.abc import Iterable, Mapping
from typing import TypedDict

from ..model.wire import Json
from ..settings import LAUNCH_SUFFIX, Settings

# The launch hook outlasts its deadline by this much, so that the function lets the instance in, and not a timer.
SLACK_SECONDS = 300
# The most that AWS allows. A node in line outlives an outage of the function for this long.
HEARTBEAT_SECONDS = 7200


class HookSpec(TypedDict):
    """With the names that Auto Scaling uses."""

    LifecycleHookName: str
    LifecycleTransition: str
    DefaultResult: str
    HeartbeatTimeout: int


def wanted(settings: Settings, installation: str) -> list[HookSpec]:
    name = settings.hook_name(installation)
    # If the function never runs, an instance ends as one that timed out, and no scale-up stops.
    timed_out = "ABANDON" if settings.on_timeout == "abandon" else "CONTINUE"
    termination = _spec(name, "TERMINATING", timed_out, HEARTBEAT_SECONDS)
    launch = _spec(name + LAUNCH_SUFFIX, "LAUNCHING", "CONTINUE", settings.launch_timeout + SLACK_SECONDS)
    return [termination, launch] if settings.launch_gate else [termination]


def lacking(specs: Iterable[HookSpec], present: Mapping[str, Json]) -> list[HookSpec]:
    """Those that a group does not have, or has with other values."""
    return [spec for spec in specs if not spec.items() <= present.get(spec["LifecycleHookName"], {}).items()]


def _spec(name: str, transition: str, default: str, timeout: int) -> HookSpec:
    return {
        "LifecycleHookName": name,
        "LifecycleTransition": f"autoscaling:EC2_INSTANCE_{transition}",
        "DefaultResult": default,
        "HeartbeatTimeout": timeout,
    }
