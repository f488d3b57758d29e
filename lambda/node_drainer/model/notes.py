"""What a feature keeps in an action's record, under a key of its own."""

from dataclasses import dataclass
from typing import ClassVar, Self

from pydantic import ValidationError

from .wire import adapter


@dataclass(frozen=True)
class Notes:
    """The key and the field names are stored. Give each field a default, and rename none."""

    key: ClassVar[str]

    @classmethod
    def parse(cls, stored: object) -> Self:
        """Damaged notes count as missing. They must not cost the record its deadline."""
        kind: type = cls
        try:
            parsed: Self = adapter(kind).validate_python(stored)
        except ValidationError:
            return cls()
        return parsed
