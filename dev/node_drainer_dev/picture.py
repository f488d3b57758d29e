"""`make picture`: run the demo, and save what it printed as the README's picture."""

import re
import sys
from pathlib import Path

from rich.console import Console

from node_drainer_sandbox.scenarios.demo import demo

console = Console(record=True, width=84, highlight=False, force_terminal=True)
if not demo(console):
    sys.exit(1)
# Without web fonts, the picture loads nothing from elsewhere.
svg = re.sub(r"@font-face \{.*?\}", "", console.export_svg(title="make demo"), flags=re.DOTALL)
Path(sys.argv[1]).write_text(svg)
