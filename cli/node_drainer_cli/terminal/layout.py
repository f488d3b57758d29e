"""Text and tables for a terminal of any width. No word is ever split, so that a name can be copied."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.segment import Segment
from rich.text import Text

COLOURS = {
    "green": "ok drained evict evicted restarted uncordoned admitted extended",
    "yellow": "warning waiting in-progress node-unreachable node-not-found released unverified stopped",
    "red": "FAIL blocker blocked timed-out delete deleted failed rejected not-recovered",
    "dim": "stays gone",
}
STYLES = {word: style for style, words in COLOURS.items() for word in words.split()}
GAP = 2
# Beside the other columns, a message needs this much room to be worth wrapping there.
MIN_MESSAGE = 40


def printable(value: object) -> str:
    """A message from a cluster must not be able to move the cursor or start a line of its own."""
    return "".join(char if char.isprintable() else " " if char.isspace() else "?" for char in str(value))


def styled(value: object, style: str = "") -> Text:
    """What comes from a cluster or a user is shown as text, never as markup."""
    return Text(printable(value), style or STYLES.get(str(value), ""))


def _wrapped(line: Text, width: int) -> list[Text]:
    """A word that is wider than the terminal gets a line of its own, which the terminal then folds."""
    lines = [Text()]
    for word in line.split(" ", include_separator=True):
        if lines[-1] and lines[-1].cell_len + cell_len(word.plain.rstrip()) > width:
            lines.append(Text())
        lines[-1].append_text(word)
    for each in lines:
        each.rstrip()
    return lines


def _segments(console: Console, line: Text, indent: int = 0) -> Iterator[Segment]:
    yield Segment(" " * indent)
    yield from Text.assemble(line).render(console, end="\n")


@dataclass(frozen=True)
class Paragraph:
    line: Text
    indent: int = 0

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        for line in _wrapped(self.line, options.max_width - self.indent):
            yield from _segments(console, line, self.indent)


def text(value: object, style: str = "", indent: int = 0) -> Paragraph:
    return Paragraph(styled(value, style), indent)


def joined(*parts: Text | str) -> Paragraph:
    return Paragraph(Text.assemble(*parts))


class FittingTable:
    """As many columns as fit. A row's other cells follow below it, each after its heading, and then its MESSAGE."""

    def __init__(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self._headings = [styled(each, "bold") for each in headings]
        self._rows = [[styled(cell) for cell in row] for row in rows]
        self._widths = [
            max(cell.cell_len for cell in column) for column in zip(self._headings, *self._rows, strict=True)
        ]

    def _start(self, column: int) -> int:
        return sum(self._widths[:column]) + GAP * column

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        needs = [
            min(width, MIN_MESSAGE) if heading.plain == "MESSAGE" else width
            for heading, width in zip(self._headings, self._widths, strict=True)
        ]
        shown = max(sum(self._start(column) + need <= options.max_width for column, need in enumerate(needs)), 1)
        last = self._start(shown - 1)
        for row in (self._headings, *self._rows):
            line = Text()
            for cell, width in zip(row[: shown - 1], self._widths, strict=False):
                line.append_text(cell).append(" " * (width + GAP - cell.cell_len))
            first, *more = _wrapped(row[shown - 1], options.max_width - last)
            line.append_text(first).rstrip()
            yield from _segments(console, line)
            for each in more:
                yield from _segments(console, each, last)
            for below in self._below(row, shown) if row is not self._headings else ():
                yield from below.__rich_console__(console, options)

    def _below(self, row: Sequence[Text], shown: int) -> Iterator[Paragraph]:
        rest = {heading.plain: cell for heading, cell in zip(self._headings[shown:], row[shown:], strict=True) if cell}
        message = rest.pop("MESSAGE", None)
        if rest:
            labelled = (Text.assemble((f"{heading.lower()}: ", "dim"), cell) for heading, cell in rest.items())
            yield Paragraph(Text("  ").join(labelled), GAP)
        if message:
            yield Paragraph(message, GAP)
