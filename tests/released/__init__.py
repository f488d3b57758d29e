"""What the first release produced, and the comparison that holds later commits to it. See README.md."""

import json
import re
from pathlib import Path

FOLDER = Path(__file__).parent
# Readers branch on these, so their values are released as well as their types.
CODES = ("outcome", "cause", "state", "reason", "severity", "lifecycle_result", "version", "command", "launch")


def load(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def differences(released, today, where=""):
    """Each released key that `today` lacks, or has with another type or code. New keys are no difference."""
    if where.rpartition("/")[2] in CODES:
        return [] if today == released else [f"{where} was {released!r}, and is {today!r}"]
    if released is None:  # A null says nothing about the type.
        return []
    if _type(released) != _type(today):
        return [f"{where} was {_type(released)}, and is {_type(today)}"]
    found = []
    if isinstance(released, dict):
        for key, value in released.items():
            found += differences(value, today[key], f"{where}/{key}") if key in today else [f"{where}/{key} is missing"]
    if isinstance(released, list):
        for element in released:
            candidates = [differences(element, each, f"{where}[]") for each in today]
            found += min(candidates, key=len, default=[f"{where} is empty"])
    return found


def _type(value):
    return "number" if type(value) in (int, float) else type(value).__name__


def data(item):
    """The record inside a raw table item."""
    return json.loads(item["data"]["S"])


def key_form(item):
    """A raw item's keys, without the parts that differ from run to run."""
    key = re.sub(r"i-[0-9a-f]{17}", "INSTANCE", item["sk"]["S"])
    return item["pk"]["S"], re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", "TIME", key)
