"""Reads the tables of the pages under docs/."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
# The settings that have no default.
REQUIRED = {"cluster_name": "prod", "auto_scaling_groups": "a"}


def rows(page, heading):
    """The cells of the first table under a heading."""
    section = (ROOT / "docs" / page).read_text().partition(f"# {heading}\n")[2]
    lines = re.search(r"(?m)(^\|.*\n)+", section)[0].splitlines()[2:]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def codes(text):
    return re.findall(r"`([^`]+)`", text)


def documented_policy(arguments):
    """What docs/permissions.md says that this command line needs."""
    actions = []
    for commands, needs in rows("permissions.md", "The command line"):
        named = any(set(each.split()) <= set(arguments) for each in codes(commands))
        if named != commands.startswith("All"):
            actions += codes(needs)
    return {"Statement": [{"Effect": "Allow", "Action": actions, "Resource": "*"}]}
