"""Commands for installing the drainer, and for trying it without AWS."""

import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from ..errors import Exit, Failure
from .session import session_of


def rbac(context: typer.Context) -> None:
    """Print the RBAC manifests, the policies that fence them, and the aws-auth entry."""
    import json

    import yaml

    from node_drainer.kube.rbac import aws_auth_entry, manifests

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


def settings(context: typer.Context) -> None:
    """Print the deployed settings, as a settings file."""
    from ..tasks import deployed_settings

    session = session_of(context)
    deployed_settings.show(session.connection, session.terminal.as_json)


def package(
    context: typer.Context,
    file: Annotated[str, typer.Option("--settings", metavar="FILE", help="A YAML file of settings.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to write the two files.")],
) -> None:
    """Write a CloudFormation template and the function's zip.

    They need no CDK bootstrap, and writing them needs no AWS credentials.
    """
    from ..tasks.package import view, write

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


def demo(context: typer.Context) -> None:
    """Roll a group in a local sandbox, and then heal a bad image. Needs no AWS account."""
    _in_sandbox(context, "demo")


def sandbox(context: typer.Context) -> None:
    """Keep a local sandbox running, and print its environment."""
    _in_sandbox(context, "serve")
