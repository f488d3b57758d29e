"""An item of the table that is written by compare and swap."""

from dataclasses import dataclass


@dataclass(kw_only=True)
class Document:
    # It is empty until the document is stored, and changes with each write.
    revision: str = ""
