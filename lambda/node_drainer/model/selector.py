"""Label selectors, in the text form of `kubectl -l` and in the form that API objects carry."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}"
_TERM = re.compile(
    rf"!\s*(?P<absent>{_KEY})"
    rf"|(?P<key>{_KEY})(?:\s*(?P<sign>==|=|!=)\s*(?P<value>{_NAME})?"
    rf"|\s+(?P<word>in|notin)\s*\(\s*(?P<values>{_NAME}(?:\s*,\s*{_NAME})*)\s*\))?"
)


@dataclass(frozen=True)
class Requirement:
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.operator == "In" and len(self.values) == 1:
            return f"{self.key}={self.values[0]}"
        return f"{self.key} {self.operator} {','.join(self.values)}".strip()

    def holds(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("In", "NotIn"):
            return (labels.get(self.key) in self.values) == (self.operator == "In")
        if self.operator in ("Gt", "Lt"):  # Only node affinity has these.
            try:
                excess = int(labels[self.key]) - int(self.values[0])
            except (KeyError, ValueError):
                return False
            return excess > 0 if self.operator == "Gt" else excess < 0
        return (self.key in labels) == (self.operator == "Exists")


@dataclass(frozen=True)
class Selector:
    """With no requirements it selects everything, as in Kubernetes."""

    requirements: tuple[Requirement, ...]

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.holds(labels) for requirement in self.requirements)

    def to_text(self) -> str:
        forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
        return ",".join(forms[each.operator].format(each.key, ",".join(each.values)) for each in self.requirements)

    @classmethod
    def from_api(cls, raw: Mapping[str, Any]) -> "Selector":
        exact = [Requirement(key, "In", (value,)) for key, value in raw.get("matchLabels", {}).items()]
        other = [
            Requirement(each["key"], each["operator"], tuple(each.get("values", ())))
            for each in raw.get("matchExpressions", ())
        ]
        return cls((*exact, *other))

    @classmethod
    def from_text(cls, text: str) -> "Selector":
        # A comma inside parentheses separates values, not terms.
        return cls(tuple(_requirement(term.strip()) for term in re.split(r",(?![^()]*\))", text)))


def _requirement(term: str) -> Requirement:
    found = _TERM.fullmatch(term)
    if not found:
        raise ValueError(f"{term!r} is not a label selector; write it like app=agent or tier in (a,b)")
    if found["absent"]:
        return Requirement(found["absent"], "DoesNotExist")
    if found["sign"]:
        return Requirement(found["key"], "NotIn" if found["sign"] == "!=" else "In", (found["value"] or "",))
    if found["word"]:
        values = tuple(value.strip() for value in found["values"].split(","))
        return Requirement(found["key"], "In" if found["word"] == "in" else "NotIn", values)
    return Requirement(found["key"], "Exists")
