"""The type of other systems' objects. Each is parsed into one of ours where it arrives."""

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


def fitting(items: Sequence[T], room: int) -> list[T]:
    """The first items, as many as fit into that many bytes of JSON."""
    if len(json.dumps(items)) <= room:  # Each pass asks this, and one call is several times quicker.
        return list(items)
    for count, item in enumerate(items):
        room -= len(json.dumps(item))
        if room < 0:
            return list(items[:count])
    return list(items)
