"""A group's own settings: the stack's, overridden by the group's tags node-drainer/<setting>."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .model.clock import span
from .model.wire import plain
from .settings import DURATIONS, InvalidInput, Settings, unknown, validated, why_hold_is_too_short

PREFIX = "node-drainer/"
NAMES = (
    "max_draining",
    "max_hold",
    "drain_timeout",
    "recovery_timeout",
    "replacement_wait",
    "on_timeout",
    "keep_available",
    "load_balancer_hold",
    "guard_rollouts",
)
# The stack grants the rights for each of these only while it has the setting on itself.
_NEED_RIGHTS = ("on_timeout", "keep_available", "load_balancer_hold", "recovery_timeout")


class Overrides(NamedTuple):
    # By setting, the value of each tag that holds.
    values: dict[str, Any]
    # Why each of the other tags does not.
    problems: list[str]


def of_tags(stack: Settings, tags: Mapping[str, str]) -> Overrides:
    values: dict[str, Any] = {}
    problems: list[str] = []
    keys: dict[str, list[str]] = {}
    for key in sorted(tags):
        # A tag with our prefix may also be the one by which the group is found.
        if key.strip().lower().startswith(PREFIX) and key not in stack.wanted_tags:
            keys.setdefault(key.strip().lower().removeprefix(PREFIX).strip().replace("-", "_"), []).append(key)
    for name, spellings in keys.items():
        try:
            meant = [_value(stack, name, tags[key]) for key in spellings]
            if len(set(meant)) > 1:
                raise InvalidInput(f"{spellings[1]} says otherwise; keep one")
            values[name] = meant[0]
        except InvalidInput as error:
            problems.append(plain(f"The tag {spellings[0]} is ignored: {error}.", 500))
    if values and (problem := why_hold_is_too_short(stack.overridden(values))):
        ignored = [keys[name][0] for name in ("max_hold", "drain_timeout") if values.pop(name, None)]
        problems.append(f"The tag {' and the tag '.join(ignored)} is ignored: {problem}.")
    return Overrides(values, problems)


def for_group(stack: Settings, tags: Mapping[str, str]) -> Settings:
    return stack.overridden(of_tags(stack, tags).values)


def _value(stack: Settings, name: str, written: str) -> Any:
    if name in Settings.model_fields and name not in NAMES:
        raise InvalidInput(f"only the stack can set {name}")
    if name not in NAMES:
        raise InvalidInput(unknown(name, NAMES))
    # No max_hold is too short for this drain_timeout, so the value is judged alone.
    alone = {"cluster_name": "any", "drain_timeout": "30s", name: written}
    chosen = validated(Settings, alone, "invalid value")
    if name in _NEED_RIGHTS and _is_on(chosen, name) and not _is_on(stack, name):
        raise InvalidInput(
            f"the stack has {name}={shown(stack, name)}, and so does not grant the rights for it; turn {name} on "
            "in the stack, and tag the groups that should go without"
        )
    return getattr(chosen, name)


def _is_on(settings: Settings, name: str) -> bool:
    return settings.on_timeout in ("wait", "force") if name == "on_timeout" else bool(getattr(settings, name))


def shown(settings: Settings, name: str) -> str:
    """As a person would write it."""
    value = getattr(settings, name)
    return span(value) if name in DURATIONS else str(value).lower()


def effective(stack: Settings, tags: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """By setting, its value for the group, and whether that is from a tag, the stack or the default."""
    values = of_tags(stack, tags).values
    settings, deployed = stack.overridden(values), stack.written()
    return {
        name: {
            "value": shown(settings, name),
            "source": "tag" if name in values else "stack" if name in deployed else "default",
        }
        for name in NAMES
    }


def in_words(found: Mapping[str, Mapping[str, str]]) -> str:
    """What `effective` has found, by source."""
    sentences = []
    for source, lead in {"tag": "From its tags", "stack": "From the stack", "default": "By default"}.items():
        if pairs := [f"{name}={each['value']}" for name, each in found.items() if each["source"] == source]:
            sentences.append(f"{lead}: {', '.join(pairs)}.")
    return " ".join(sentences)


def no_less_time(before: Settings, after: Settings) -> dict[str, Any]:
    """The values of `before` that a running drain keeps, since the new ones would cut its pods' time short."""
    kept = {
        name: getattr(before, name)
        for name in NAMES
        if name in DURATIONS and getattr(after, name) < getattr(before, name)
    }
    if after.on_timeout not in ("wait", before.on_timeout):
        kept["on_timeout"] = before.on_timeout
    if after.keep_available not in (True, before.keep_available) and before.keep_available:
        kept["keep_available"] = before.keep_available
    return kept
