"""What the command line does without AWS."""

import subprocess
import sys

from node_drainer_cli import views
from node_drainer_cli.terminal import Terminal


def test_a_clusters_message_is_shown_as_text(capsys):
    pod = {
        "namespace": "a",
        "name": "b",
        "state": "blocked",
        "reason": "webhook",
        "message": "[red]x[/]\x1b[2J\n:smile:",
    }
    Terminal(as_json=False).print(views.pods([pod])[0])
    assert capsys.readouterr().out.splitlines()[1].endswith("[red]x[/]?[2J :smile:")


def test_help_imports_nothing_heavy():
    script = "import sys\nfrom node_drainer_cli.main import main\ntry: main(['--help'])\nfinally: print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "Exit codes" in out
    assert not {"boto3", "pydantic", "kubernetes", "rich.console"} & set(out.split())
