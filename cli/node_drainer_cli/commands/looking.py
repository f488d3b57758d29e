"""Commands that only look."""

from typing import Annotated, Any

import typer

from ..errors import Exit, Failure
from .arguments import target
from .session import Output, session_of


def check(context: typer.Context) -> None:
    """Test the set-up from inside the deployed function."""
    session = session_of(context)
    answer = session.connection.command("check")
    deployed = session.connection.installation.version
    found = {"name": "version", "ok": True, "message": f"Version {deployed} is deployed in {session.connection.where}."}
    answer["checks"].append(found)
    session.end(answer, answer["ok"])


def plan(
    context: typer.Context,
    node: Annotated[str | None, typer.Argument(help="A node's name, an instance id, or a group.")] = None,
    group: Annotated[str | None, typer.Option(help="An Auto Scaling group's name or ARN.")] = None,
    scale_in: Annotated[bool, typer.Option("--scale-in", help="The node is not replaced, so no room blocks.")] = False,
    whole: Annotated[
        bool, typer.Option("--whole", help="All of the group's nodes leave, and none is replaced.")
    ] = False,
    everything: Annotated[bool, typer.Option("--all", help="List every node, pod and routine note.")] = False,
) -> None:
    """Show what a drain would do, and where the pods can go. Exits with 1 on a blocker."""
    from node_drainer.settings import InvalidInput

    from ..views import plans

    session = session_of(context)
    if node and not group and session.connection.is_group(node):
        node, group = None, node
    fields: dict[str, Any] = target(node) if node is not None else {}
    try:
        answer = session.connection.command("plan", group=group, scale_in=scale_in or whole, whole=whole, **fields)
    except (Failure, InvalidInput) as error:
        not_found = "node" in fields and getattr(error, "code", Exit.INPUT) is Exit.INPUT
        if not_found and session.connection.is_like_a_group(fields["node"]):
            session.connection.our_group(fields["node"])
        raise
    session.terminal.show(answer, lambda planned: plans.plan(planned, everything))
    raise typer.Exit(Exit.OK if answer["ok"] else Exit.PROBLEM)


def status(
    context: typer.Context, watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False
) -> None:
    """Show the lines and drains under way, and what each waits for."""
    from ..tasks import follow

    session = session_of(context)
    if watch:
        session.terminal.if_interrupted = "Drains and rollouts go on."
        follow.watch(session.connection, session.terminal)
    session.terminal.show(follow.status(session.connection), follow.status_view)


def history(
    context: typer.Context,
    limit: Annotated[int | None, typer.Option(min=1, help="How many to show. 100, or all with --since or CSV.")] = None,
    since: Annotated[str | None, typer.Option(help="A date, a time in UTC, or an age such as 12h or 30d.")] = None,
    group: Annotated[str | None, typer.Option(help="Only this Auto Scaling group.")] = None,
) -> None:
    """Show finished drains, launches and rollouts. --output csv exports them."""
    from ..tasks import history

    session = session_of(context)
    as_csv = session.output is Output.CSV
    start = history.moment(since) if since is not None else 0
    answer = history.read(session.connection, start, group, limit or (None if as_csv or since else 100))
    if as_csv:
        history.write_csv(answer)
    else:
        session.terminal.show(answer, history.view)
