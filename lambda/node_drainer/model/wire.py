"""The type of other systems' objects, and cutting text and lists to what those systems take."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

Json = dict[str, Any]
T = TypeVar("T")


@cache
def adapter(kind: Any) -> TypeAdapter[Any]:
    """Made on first use, since building one slows a cold start."""
    return TypeAdapter(kind)


def plain(text: object, most: int) -> str:
    """Another's words, as one line that can neither steer a terminal nor turn its reader's text around."""
    return "".join(each if each.isprintable() else "?" for each in " ".join(str(text).split())[:most])


def some_of(names: Sequence[str], most: int, total: int = 0) -> str:
    """The first names, and how many more there are. `total` counts those too that are not among the names."""
    more = max(total, len(names)) - len(names[:most])
    return ", ".join(names[:most]) + (f" and {more} more" if more else "")


def batches(items: Sequence[T], size: int) -> list[list[T]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def fitting(items: Sequence[T], room: int) -> list[T]:
    """The first items, as many as fit into that many bytes of JSON."""
    if len(json.dumps(items)) <= room:  # Each pass asks this, and one call is several times quicker.
        return list(items)
    for count, item in enumerate(items):
        room -= len(json.dumps(item))
        if room < 0:
            return list(items[:count])
    return list(items)
