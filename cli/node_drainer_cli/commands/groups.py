"""Commands that steer a group's rollout."""

from typing import Annotated, NoReturn

import typer

from ..errors import Exit, Failure
from .arguments import Group, Yes
from .session import session_of

OneGroup = Annotated[str | None, typer.Argument(metavar="[GROUP]", help="An Auto Scaling group's name or ARN.")]
EveryGroup = Annotated[bool, typer.Option("--all", help="Every group, those that are found later too.")]


def _steer(context: typer.Context, command: str, group: str | None, every_group: bool, **more: str | None) -> NoReturn:
    if (group is not None) == every_group:
        raise Failure("Name a group, or else give --all.", Exit.INPUT)
    session = session_of(context)
    # A group that has lost its tag may still be paused, and only the function can tell.
    name = None if group is None else session.connection.our_group(group, or_any=command == "unpause")
    session.terminal.about_to_send()
    answer = session.connection.command(command, group=name, all=every_group, caller=session.connection.caller, **more)
    session.end(answer, answer["outcome"] == ("stopped" if command == "pause" else "resumed"))


def pause(
    context: typer.Context,
    group: OneGroup = None,
    every_group: EveryGroup = False,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="A time in UTC, or a duration such as 12h or 3d.")
    ] = None,
) -> None:
    """Give no more nodes their turn. Those in line keep their pods until shortly before max_hold."""
    _steer(context, "pause", group, every_group, until=until)


def unpause(context: typer.Context, group: OneGroup = None, every_group: EveryGroup = False) -> None:
    """Let a paused group go on, whatever paused it. --all ends only the pauses by people."""
    _steer(context, "unpause", group, every_group)


def selftest(context: typer.Context, group: Group, yes: Yes = False) -> None:
    """Replace one node, and report each step that was seen on your account.

    Runs check and plan, names the node and its pods, and asks. The drain finishes by itself if you interrupt this.
    """
    from ..tasks.selftest import SelfTest
    from ..views import selftests

    session = session_of(context)
    answer = SelfTest(session.connection, session.terminal, group).run(yes)
    session.terminal.show(answer, selftests.ending)
    raise typer.Exit(Exit.OK if answer["ok"] else Exit.PROBLEM)


def roll(
    context: typer.Context,
    groups: Annotated[list[str] | None, typer.Argument(metavar="GROUP...", help="Names or ARNs, in order.")] = None,
    every_group: Annotated[bool, typer.Option("--all", help="Every group of ours.")] = False,
    skip_matching: Annotated[bool, typer.Option("--skip-matching", help="Keep nodes that are up to date.")] = False,
    batch: Annotated[
        str | None, typer.Option(help="Nodes at a time, such as 2 or 25%, in place of max_draining.")
    ] = None,
    soak: Annotated[str | None, typer.Option(metavar="DURATION", help="Pause after the first batch.")] = None,
    ignore_blockers: Annotated[bool, typer.Option("--ignore-blockers", help="Go on whatever the checks find.")] = False,
    attach: Annotated[bool, typer.Option("--attach", help="Follow a rollout, or report the last one.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop a rollout.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Go back to the last good image.")] = False,
    yes: Yes = False,
) -> None:
    """Replace the nodes of some groups, new ones first.

    Checks, asks, and starts an instance refresh. Its nodes take turns, and trouble pauses
    the group, even if you close this terminal. If a refresh is under way, this attaches to it.
    """
    from ..tasks.roll import Choices, RollTask
    from ..tasks.undo import UndoTask
    from ..views import rollouts

    if bool(groups) == every_group:
        raise Failure("Name the groups to roll, or else give --all.", Exit.INPUT)
    if attach + cancel + undo + bool(skip_matching or batch or soak or ignore_blockers) > 1:
        raise Failure("--attach, --cancel and --undo start no refresh, so each goes without the others.", Exit.INPUT)
    if undo and len(groups or ()) != 1:
        raise Failure("--undo takes one group.", Exit.INPUT)
    choices = Choices.parse(batch, soak, skip_matching=skip_matching, ignore_blockers=ignore_blockers, yes=yes)
    session = session_of(context)
    if undo and groups:
        answer = UndoTask(session.connection, session.terminal, groups[0]).run(yes)
        session.terminal.show(answer, rollouts.ending)
        raise typer.Exit(Exit.OK if answer["ok"] else Exit.PROBLEM)
    rolling = RollTask(session.connection, session.terminal, groups or ())
    if cancel:
        session.terminal.about_to_send()
        answer = rolling.cancel()
        session.end(answer, answer["ok"])
    answer = rolling.attach() if attach else rolling.run(choices)
    session.terminal.show(answer, rollouts.all_in_full)
    raise typer.Exit(Exit.OK if answer["ok"] else Exit.PROBLEM)
