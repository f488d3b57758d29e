"""The entry point of the node-drainer command, and how it ends when something goes wrong."""

import io
import sys

from .commands.app import app
from .errors import Exit, Failure
from .terminal.output import Terminal, complain

GLOBAL_OPTIONS = ("--cluster", "--profile", "--region", "--stack", "--construct", "--output", "-o")


def _options_first(arguments: list[str]) -> list[str]:
    """As with aws and kubectl, the global options may stand after the command too."""
    front: list[str] = []
    back: list[str] = []
    rest = iter(arguments)
    for argument in rest:
        if argument.partition("=")[0] not in GLOBAL_OPTIONS:
            back.append(argument)
        elif "=" in argument:
            front.append(argument)
        elif (value := next(rest, None)) is None:
            return [argument]  # The parser then says that its value is missing.
        else:
            front += [argument, value]
    return front + back


def _failure(error: Exception) -> Failure:
    from node_drainer.aws.clients import AWS_ERRORS
    from node_drainer.commands.stored import TableError
    from node_drainer.settings import InvalidInput

    from .connection import explain

    if isinstance(error, InvalidInput):
        return Failure(str(error), Exit.INPUT)
    if isinstance(error, TableError) and isinstance(error.__cause__, Exception):
        return Failure(explain(error.__cause__))
    if isinstance(error, (TableError, *AWS_ERRORS)):
        return Failure(explain(error))
    raise error


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A cluster's message may not fit the locale's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    terminal = Terminal()
    try:
        app(_options_first(sys.argv[1:] if arguments is None else arguments), prog_name="node-drainer", obj=terminal)
    except SystemExit as ended:
        if ended.code == Exit.INTERRUPTED:
            print(file=sys.stderr)
            complain(f"Interrupted. {terminal.if_interrupted}")
        raise
    except Exception as error:  # noqa: BLE001
        failure = error if isinstance(error, Failure) else _failure(error)
        complain(terminal.addressed(str(failure)))
        sys.exit(failure.code)
