"""What every command prints through."""

import json
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import typer

from ..errors import Exit, Failure

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

# In a pipe, no line should be wrapped.
PIPE_WIDTH = 1000


def _console(stderr: bool) -> "Console":
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else PIPE_WIDTH
    return Console(stderr=stderr, width=width, highlight=False, markup=False, emoji=False)


def complain(message: object) -> None:
    """A terminal would fold a long line in the middle of a name."""
    from .layout import text

    _console(stderr=True).print(text(f"node-drainer: {message}"), crop=False)


@cache
def warn(problem: str) -> None:
    """Once, however often a live view reads the table."""
    complain(problem)


class Terminal:
    """Results go to standard output. With JSON output, all else goes to standard error."""

    def __init__(self, as_json: bool = False) -> None:
        self.as_json = as_json
        # What goes on after Ctrl-C, and how to stop it.
        self.if_interrupted = "Nothing was changed."
        # The options that chose the drainer.
        self.where: dict[str, str | None] = {}

    def command(self, *arguments: str) -> str:
        """One to suggest. Pasted as it is, it goes to the same drainer."""
        return self.addressed(f"`{shlex.join(['node-drainer', *arguments])}`")

    def addressed(self, message: str) -> str:
        from node_drainer.model.commands import addressed

        return addressed(message, self.where)

    def all_addressed(self, answer: Any) -> Any:
        if isinstance(answer, dict):
            return {key: self.all_addressed(each) for key, each in answer.items()}
        if isinstance(answer, list):
            return list(map(self.all_addressed, answer))
        return self.addressed(answer) if isinstance(answer, str) and "`" in answer else answer

    def about_to_send(self) -> None:
        status = self.command("status")
        self.if_interrupted = f"The function may have got the request already. {status} shows what is under way."

    @cached_property
    def console(self) -> "Console":
        return _console(stderr=self.as_json)

    def show(self, answer: Any, view: Callable[[Any], "RenderableType"]) -> None:
        answer = self.all_addressed(answer)
        if self.as_json:
            print(json.dumps(answer, indent=2), flush=True)
        else:
            self.print(view(answer))

    def print(self, renderable: "RenderableType") -> None:
        if self.console.is_terminal:
            self.console.print(renderable, crop=False)
            return
        with self.console.capture() as captured:
            self.console.print(renderable, crop=False)
        print("\n".join(line.rstrip() for line in captured.get().splitlines()), file=self.console.file, flush=True)

    @contextmanager
    def live(self) -> Iterator[Callable[["RenderableType", object], None]]:
        """Redraws in place on a terminal. Elsewhere it prints again only when the second argument changes."""
        from rich.live import Live

        if self.console.is_terminal:
            with Live(console=self.console, auto_refresh=False, transient=True) as live:
                yield lambda view, _: live.update(view, refresh=True)
            return
        last: list[object] = []

        def update(view: "RenderableType", state: object) -> None:
            if [state] != last:
                last[:] = [state]
                self.print(view)

        yield update

    def confirm(self, question: str, yes: bool) -> None:
        if yes:
            return
        if not sys.stdin.isatty():
            raise Failure(f"{question} There is no terminal to ask on, so give --yes.", Exit.INPUT)
        from .layout import text

        _console(stderr=True).print(text(question), crop=False)
        try:
            agreed = typer.confirm("Go on?", err=True)
        except typer.Abort:
            raise KeyboardInterrupt from None
        if not agreed:
            raise Failure("Nothing was changed.", Exit.PROBLEM)
