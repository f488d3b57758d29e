"""Commands that change one node's drain, and test events."""

import re
import time
from typing import Annotated

import typer

from ..errors import Exit, Failure
from .arguments import INSTANCE_ID, Node, Yes, target
from .session import session_of


def drain(context: typer.Context, node: Node) -> None:
    """Drain a node without terminating it.

    The drain runs in the function, so it goes on if you interrupt this. uncordon calls it off.
    """
    from ..tasks import follow

    session = session_of(context)
    session.terminal.if_interrupted = f"The drain goes on. {session.terminal.command('uncordon', node)} calls it off."
    answer = session.connection.command("drain", wait=False, **target(node))
    if answer["outcome"] == "in-progress":
        answer = follow.until_finished(session.connection, session.terminal, answer)
    if answer["recovered"] is False:
        answer["message"] += (
            f" The node is still cordoned. To let its pods back on, run `node-drainer uncordon {answer['node']}`."
        )
    session.end(answer, answer["outcome"] == "drained" and answer["recovered"] is not False)


def uncordon(context: typer.Context, node: Node) -> None:
    """Call off a manual drain, and take our marks off the node."""
    session = session_of(context)
    session.terminal.about_to_send()
    answer = session.connection.command("uncordon", **target(node))
    # A node that had no marks is as wanted. A refusal names no node.
    session.end(answer, answer["node"] is not None)


def complete(context: typer.Context, node: Node, yes: Yes = False) -> None:
    """Let a waiting instance go now, with whatever is on it."""
    from ..tasks import follow
    from ..views import drains

    session = session_of(context)
    for each in [] if yes else follow.under_way(session.connection)["results"]:
        if node in (each["node"], each["instance_id"]):
            session.terminal.print(drains.status({"results": [each]}, time.time()))
    question = (
        f"Let {node} of {session.connection.where} go now? Pods still on it are killed, whatever their budgets say."
    )
    session.terminal.confirm(question, yes)
    session.terminal.about_to_send()
    answer = session.connection.command("complete", caller=session.connection.caller, **target(node))
    session.end(answer, answer["outcome"] == "released")


def extend(
    context: typer.Context,
    node: Node,
    duration: Annotated[str, typer.Argument(metavar="DURATION", help="How much more time, such as 30m or 2h.")],
) -> None:
    """Move a drain's deadline later."""
    session = session_of(context)
    session.terminal.about_to_send()
    answer = session.connection.command("extend", by=duration, caller=session.connection.caller, **target(node))
    session.end(answer, answer["outcome"] == "extended")


def invoke(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A JSON event, or - for standard input.")],
    instance: Annotated[str | None, typer.Option(help="Fill the event in for this instance id.")] = None,
) -> None:
    """Send a test event to the function."""
    from ..tasks import event_file

    session, event = session_of(context), event_file.read(file)
    if instance is not None:
        if not re.fullmatch(INSTANCE_ID, instance := instance.strip()):
            raise Failure(f"--instance: {instance!r} is not an instance id like i-0123456789abcdef0.", Exit.INPUT)
        event = event_file.fill_in(event, instance, session.connection)
    session.terminal.about_to_send()
    answer = session.connection.invoke(event)
    failed = answer.get("outcome") in ("failed", "timed-out") or answer.get("recovered") is False
    session.end(answer, answer.get("ok", not failed))
