"""The commands and their options. Heavy imports wait until a command needs them, to keep --help quick."""

import re
import sys
import time
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from node_drainer import __version__

from .errors import Exit, Failure
from .session import Output, Session, session_of
from .terminal import Terminal

EXIT_CODES = """\b
Exit codes:
  0    It worked.
  1    A check failed, something blocks, or a drain or rollout went badly.
  2    Something that you typed is wrong.
  3    AWS, the drainer or the cluster could not be reached.
  130  You pressed Ctrl-C.
"""
SHARED = "Also takes --cluster, --profile, --region, --stack, --construct and --output json."
INSTANCE_ID = r"i-[0-9a-f]{8}([0-9a-f]{9})?"

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    epilog=EXIT_CODES,
    context_settings={"help_option_names": ["-h", "--help"]},
)
Node = Annotated[str, typer.Argument(metavar="NODE", help="A node's name, or its instance id.", show_default=False)]
Group = Annotated[str, typer.Argument(metavar="GROUP", help="An Auto Scaling group's name or ARN.", show_default=False)]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def _target(node: str) -> dict[str, str]:
    return {"instance_id" if re.fullmatch(INSTANCE_ID, node.strip()) else "node": node}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"node-drainer {__version__}")
        raise typer.Exit


@app.callback()
def root(
    context: typer.Context,
    cluster: Annotated[str | None, typer.Option(help="The cluster, if the region has several drainers.")] = None,
    profile: Annotated[str | None, typer.Option(help="The AWS profile.")] = None,
    region: Annotated[str | None, typer.Option(envvar="AWS_REGION", help="The AWS region.")] = None,
    stack: Annotated[str | None, typer.Option(help="The drainer's stack, if the cluster has several.")] = None,
    construct: Annotated[str | None, typer.Option(help="The construct's id, if the stack has several.")] = None,
    output: Annotated[Output, typer.Option("--output", "-o", case_sensitive=False)] = Output.TEXT,
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Drains EKS nodes before their Auto Scaling group terminates them.

    Commands work through the deployed stack, so they need AWS credentials and no kubeconfig.
    """
    if output is Output.CSV and context.invoked_subcommand != "history":
        raise Failure("Only history has --output csv. Use --output json.", Exit.INPUT)
    terminal = context.ensure_object(Terminal)
    terminal.as_json = output is Output.JSON
    where = {"profile": profile, "region": region, "stack": stack, "construct": construct, "cluster": cluster}
    terminal.where = where
    context.obj = Session(terminal, output, where)


@app.command(epilog=SHARED)
def check(context: typer.Context) -> None:
    """Test the set-up from inside the deployed function."""
    session = session_of(context)
    answer = session.connection.command("check")
    deployed = session.connection.installation.version
    found = {"name": "version", "ok": True, "message": f"Version {deployed} is deployed in {session.connection.where}."}
    answer["checks"].append(found)
    session.end(answer, "checks", answer["ok"])


@app.command(epilog=SHARED)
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

    from . import plan_view

    session = session_of(context)
    if node and not group and session.connection.is_group(node):
        node, group = None, node
    fields: dict[str, Any] = _target(node) if node is not None else {}
    try:
        answer = session.connection.command("plan", group=group, scale_in=scale_in or whole, whole=whole, **fields)
    except (Failure, InvalidInput) as error:
        not_found = "node" in fields and getattr(error, "code", Exit.INPUT) is Exit.INPUT
        if not_found and session.connection.is_like_a_group(fields["node"]):
            session.connection.our_group(fields["node"])
        raise
    session.terminal.show(answer, lambda planned: plan_view.plan(planned, everything))
    raise typer.Exit(Exit.OK if answer["ok"] else Exit.PROBLEM)


@app.command(epilog=SHARED)
def status(
    context: typer.Context, watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False
) -> None:
    """Show the lines and drains under way, and what each waits for."""
    from . import follow

    session = session_of(context)
    if watch:
        session.terminal.if_interrupted = "Drains and rollouts go on."
        follow.watch(session.connection, session.terminal)
    session.terminal.show(follow.status(session.connection), follow.status_view)


@app.command(epilog=SHARED)
def history(
    context: typer.Context,
    limit: Annotated[int | None, typer.Option(min=1, help="How many to show. 100, or all with --since or CSV.")] = None,
    since: Annotated[str | None, typer.Option(help="A date, a time in UTC, or an age such as 12h or 30d.")] = None,
    group: Annotated[str | None, typer.Option(help="Only this Auto Scaling group.")] = None,
) -> None:
    """Show finished drains, launches and rollouts. --output csv exports them."""
    from . import history

    session = session_of(context)
    as_csv = session.output is Output.CSV
    start = history.moment(since) if since is not None else 0
    answer = history.read(session.connection, start, group, limit or (None if as_csv or since else 100))
    if as_csv:
        history.write_csv(answer)
    else:
        session.terminal.show(answer, history.view)


@app.command(epilog=SHARED)
def drain(context: typer.Context, node: Node) -> None:
    """Drain a node without terminating it.

    The drain runs in the function, so it goes on if you interrupt this. uncordon calls it off.
    """
    from . import follow

    session = session_of(context)
    session.terminal.if_interrupted = f"The drain goes on. {session.terminal.command('uncordon', node)} calls it off."
    answer = session.connection.command("drain", wait=False, **_target(node))
    if answer["outcome"] == "in-progress":
        answer = follow.until_finished(session.connection, session.terminal, answer)
    if answer["recovered"] is False:
        answer["message"] += (
            f" The node is still cordoned. To let its pods back on, run `node-drainer uncordon {answer['node']}`."
        )
    session.end(answer, "one", answer["outcome"] == "drained" and answer["recovered"] is not False)


@app.command(epilog=SHARED)
def uncordon(context: typer.Context, node: Node) -> None:
    """Call off a manual drain, and take our marks off the node."""
    session = session_of(context)
    session.terminal.about_to_send()
    answer = session.connection.command("uncordon", **_target(node))
    # A node that had no marks is as wanted. A refusal names no node.
    session.end(answer, "one", answer["node"] is not None)


@app.command(epilog=SHARED)
def complete(context: typer.Context, node: Node, yes: Yes = False) -> None:
    """Let a waiting instance go now, with whatever is on it."""
    from . import follow, views

    session = session_of(context)
    for each in [] if yes else follow.under_way(session.connection)["results"]:
        if node in (each["node"], each["instance_id"]):
            session.terminal.print(views.status({"results": [each]}, time.time()))
    question = (
        f"Let {node} of {session.connection.where} go now? Pods still on it are killed, whatever their budgets say."
    )
    session.terminal.confirm(question, yes)
    session.terminal.about_to_send()
    answer = session.connection.command("complete", caller=session.connection.caller, **_target(node))
    session.end(answer, "one", answer["outcome"] == "released")


@app.command(epilog=SHARED)
def extend(
    context: typer.Context,
    node: Node,
    duration: Annotated[str, typer.Argument(metavar="DURATION", help="How much more time, such as 30m or 2h.")],
) -> None:
    """Move a drain's deadline later."""
    session = session_of(context)
    session.terminal.about_to_send()
    answer = session.connection.command("extend", by=duration, caller=session.connection.caller, **_target(node))
    session.end(answer, "one", answer["outcome"] == "extended")


def _steer(context: typer.Context, command: str, group: str, wanted: str) -> NoReturn:
    session = session_of(context)
    name = session.connection.our_group(group)
    session.terminal.about_to_send()
    answer = session.connection.command(command, group=name, caller=session.connection.caller)
    session.end(answer, "one", answer["outcome"] == wanted)


@app.command(epilog=SHARED)
def pause(context: typer.Context, group: Group) -> None:
    """Give no more nodes of a group their turn. Those in line keep their pods, for up to 46 hours."""
    _steer(context, "pause", group, "stopped")


@app.command(epilog=SHARED)
def unpause(context: typer.Context, group: Group) -> None:
    """Let a paused group go on, whatever paused it."""
    _steer(context, "unpause", group, "resumed")


@app.command(epilog=SHARED)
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
    from . import rollouts
    from .roll import Choices, Roll
    from .undo import Undo

    if bool(groups) == every_group:
        raise Failure("Name the groups to roll, or else give --all.", Exit.INPUT)
    if attach + cancel + undo + bool(skip_matching or batch or soak or ignore_blockers) > 1:
        raise Failure("--attach, --cancel and --undo start no refresh, so each goes without the others.", Exit.INPUT)
    if undo and len(groups or ()) != 1:
        raise Failure("--undo takes one group.", Exit.INPUT)
    choices = Choices.parse(batch, soak, skip_matching=skip_matching, ignore_blockers=ignore_blockers, yes=yes)
    session = session_of(context)
    if undo and groups:
        answer = Undo(session.connection, session.terminal, groups[0]).run(yes)
        session.terminal.show(answer, rollouts.ending)
        raise typer.Exit(Exit.OK if answer["ok"] else Exit.PROBLEM)
    rolling = Roll(session.connection, session.terminal, groups or ())
    if cancel:
        session.terminal.about_to_send()
        answer = rolling.cancel()
        session.end(answer, "anything", answer["ok"])
    answer = rolling.attach() if attach else rolling.run(choices)
    session.terminal.show(answer, rollouts.all_in_full)
    raise typer.Exit(Exit.OK if answer["ok"] else Exit.PROBLEM)


@app.command(epilog=SHARED)
def invoke(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A JSON event, or - for standard input.")],
    instance: Annotated[str | None, typer.Option(help="Fill the event in for this instance id.")] = None,
) -> None:
    """Send a test event to the function."""
    from . import event_file

    session, event = session_of(context), event_file.read(file)
    if instance is not None:
        if not re.fullmatch(INSTANCE_ID, instance := instance.strip()):
            raise Failure(f"--instance: {instance!r} is not an instance id like i-0123456789abcdef0.", Exit.INPUT)
        event = event_file.fill_in(event, instance, session.connection)
    session.terminal.about_to_send()
    answer = session.connection.invoke(event)
    failed = answer.get("outcome") in ("failed", "timed-out") or answer.get("recovered") is False
    session.end(answer, "anything", answer.get("ok", not failed))


@app.command(epilog=SHARED)
def rbac(context: typer.Context) -> None:
    """Print the RBAC manifests, the policies that fence them, and the aws-auth entry."""
    import json

    import yaml

    from node_drainer.rbac import aws_auth_entry, manifests

    session = session_of(context)
    installation = session.connection.installation
    objects = manifests(installation, installation.name, by_installer=False)
    entry = aws_auth_entry(installation.name, installation.role_arn)
    if session.terminal.as_json:
        print(json.dumps({"manifests": objects, "aws_auth": entry}, indent=2))
        return
    print(yaml.safe_dump_all(objects, sort_keys=False), end="")
    print("# With cluster_access=manual, also add this to mapRoles in the ConfigMap kube-system/aws-auth:")
    print("\n".join(f"#   {line}" for line in yaml.safe_dump([entry], sort_keys=False).splitlines()))


@app.command(epilog=SHARED)
def settings(context: typer.Context) -> None:
    """Print the deployed settings, as a settings file."""
    from . import deployed_settings

    session = session_of(context)
    deployed_settings.show(session.connection, session.terminal.as_json)


@app.command(epilog="Also takes --output json.")
def package(
    context: typer.Context,
    file: Annotated[str, typer.Option("--settings", metavar="FILE", help="A YAML file of settings.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to write the two files.")],
) -> None:
    """Write a CloudFormation template and the function's zip.

    They need no CDK bootstrap, and writing them needs no AWS credentials.
    """
    from .package import view, write

    session_of(context).terminal.if_interrupted = f"The files in {out} may be incomplete. Run this again."
    session_of(context).terminal.show(write(file, out), view)


def _in_sandbox(context: typer.Context, name: str) -> NoReturn:
    session_of(context).terminal.if_interrupted = "The sandbox has ended, and has left nothing behind."
    try:
        from node_drainer_sandbox.processes import SandboxError
        from node_drainer_sandbox.scenarios import demo
    except ModuleNotFoundError as error:
        raise Failure(f"{error.name} is missing. Install this package with its sandbox extra.") from None
    try:
        raise typer.Exit(Exit.OK if getattr(demo, name)() else Exit.PROBLEM)
    except SandboxError as error:
        print(error, file=sys.stderr)  # It may end with a program's own output, which has several lines.
        raise typer.Exit(Exit.UNAVAILABLE) from None


@app.command()
def demo(context: typer.Context) -> None:
    """Roll a group in a local sandbox, and then heal a bad image. Needs no AWS account."""
    _in_sandbox(context, "demo")


@app.command()
def sandbox(context: typer.Context) -> None:
    """Keep a local sandbox running, and print its environment."""
    _in_sandbox(context, "serve")
