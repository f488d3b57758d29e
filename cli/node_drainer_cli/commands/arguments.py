"""The arguments that several commands take."""

import re
from typing import Annotated

import typer

INSTANCE_ID = r"i-[0-9a-f]{8}([0-9a-f]{9})?"
Node = Annotated[str, typer.Argument(metavar="NODE", help="A node's name, or its instance id.", show_default=False)]
Group = Annotated[str, typer.Argument(metavar="GROUP", help="An Auto Scaling group's name or ARN.", show_default=False)]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def target(node: str) -> dict[str, str]:
    return {"instance_id" if re.fullmatch(INSTANCE_ID, node.strip()) else "node": node}
