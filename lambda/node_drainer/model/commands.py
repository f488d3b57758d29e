"""The commands that our messages suggest. Each stands between backticks."""

import re
import shlex
from collections.abc import Mapping


def addressed(message: str, options: Mapping[str, str | None]) -> str:
    """With these options on each of our commands, so that it goes to the same drainer when it is pasted."""

    def complete(found: re.Match[str]) -> str:
        wanted = {name: value for name, value in options.items() if value and f" --{name} " not in found[1]}
        missing = [f"--{name} {shlex.quote(value)}" for name, value in wanted.items()]
        return f"`{' '.join([found[1], *missing])}{found[2]}`"

    return re.sub(r"`(node-drainer [^`|>]*[^`|> ])( [|>][^`]*|)`", complete, message)
