"""The list of commands, and the options that they share."""

from typing import Annotated

import typer

from node_drainer import __version__

from ..errors import Exit, Failure
from ..terminal.output import Terminal
from . import groups, installing, looking, nodes
from .session import Output, Session

EXIT_CODES = """\b
Exit codes:
  0    It worked.
  1    A check failed, something blocks, or a drain or rollout went badly.
  2    Something that you typed is wrong.
  3    AWS, the drainer or the cluster could not be reached.
  130  You pressed Ctrl-C.
"""
SHARED = "Also takes --cluster, --profile, --region, --stack, --construct and --output json."
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    epilog=EXIT_CODES,
    context_settings={"help_option_names": ["-h", "--help"]},
)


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


for command in (
    *(looking.check, looking.plan, looking.status, looking.history),
    *(nodes.drain, nodes.uncordon, nodes.complete, nodes.extend),
    *(groups.pause, groups.unpause, groups.roll, groups.selftest),
    *(nodes.invoke, installing.rbac, installing.settings),
):
    app.command(epilog=SHARED)(command)
app.command(epilog="Also takes --output json.")(installing.package)
app.command()(installing.demo)
app.command()(installing.sandbox)
