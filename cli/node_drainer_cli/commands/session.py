"""What the shared options give each command: a terminal, and a connection once one is needed."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from ..errors import Exit
from ..terminal.output import Terminal

if TYPE_CHECKING:
    from ..connection import Connection


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


@dataclass
class Session:
    terminal: Terminal
    output: Output
    where: dict[str, str | None]

    @cached_property
    def connection(self) -> "Connection":
        from ..connection import Connection

        return Connection(**self.where)

    def end(self, answer: Any, ok: bool = True) -> NoReturn:
        from ..views.answers import anything

        self.terminal.show(answer, anything)
        raise typer.Exit(Exit.OK if ok else Exit.PROBLEM)


def session_of(context: typer.Context) -> Session:
    assert isinstance(context.obj, Session)
    return context.obj
