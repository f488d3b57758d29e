"""What the command line does without AWS."""

import subprocess
import sys

import pytest
from rich.console import Console

from node_drainer import __version__
from node_drainer.model.record import Record
from node_drainer_cli import reports
from node_drainer_cli.main import main
from node_drainer_cli.terminal.output import Terminal
from node_drainer_cli.views import answers, drains


def test_a_clusters_message_is_shown_as_text(capsys):
    pod = {
        "namespace": "a",
        "name": "b",
        "state": "blocked",
        "reason": "webhook",
        "message": "[red]x[/]\x1b[2J\n:smile:",
    }
    Terminal(as_json=False).print(drains.pods([pod])[0])
    assert capsys.readouterr().out.splitlines()[1].endswith("[red]x[/]?[2J :smile:")


def test_help_imports_nothing_heavy():
    script = "import sys\nfrom node_drainer_cli.main import main\ntry: main(['--help'])\nfinally: print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "Exit codes" in out
    assert not {"boto3", "pydantic", "kubernetes", "rich.console"} & set(out.split())


NODE = "ip-10-123-123-123.ap-southeast-2.compute.internal"
POD = {
    "namespace": "observability-staging",
    "name": "kube-prometheus-stack-kube-state-metrics-6d9c7b8f54-x2v7q",
    "state": "terminating",
    "reason": "evictable",
    "message": "Deployment kube-prometheus-stack-kube-state-metrics replaces it, if its volumes can follow it.",
}


def shown(view, width):
    console = Console(width=width, color_system=None)
    with console.capture() as captured:
        console.print(view, crop=False)
    return captured.get()


def answer(*pods, **fields):
    record = Record("i-1", "workers", "termination", 0, 3600, 0, node=NODE, pods=list(pods), **fields)
    return {"results": [reports.entry(record, 60)]}


@pytest.mark.parametrize("width", [40, 80, 120])
def test_no_name_is_broken_across_lines_and_nothing_else_overflows(width):
    stuck = answer(POD, outcome="timed-out")
    for view in (drains.status(stuck, 60), drains.history(stuck), answers.anything(stuck)):
        out = shown(view, width)
        assert {NODE, drains.pod_name(POD), "terminating"} <= {word.rstrip(":") for word in out.split()}
        assert [line for line in out.splitlines() if len(line) > width and len(line.split()) > 1] == []
        assert len(out.splitlines()) <= {40: 18, 80: 12, 120: 9}[width]


def test_a_pod_that_is_left_alone_is_said_to_stay():
    assert "stays" in shown(answers.anything(answer(POD | {"state": "left"})), 200).split()


def test_an_empty_dir_does_not_make_an_eviction_unclean():
    def history(reason):
        return shown(drains.history(answer(POD | {"state": "evicted", "reason": reason}, outcome="drained")), 200)

    assert (POD["name"] in history("local-data"), POD["name"] in history("no-owner")) == (False, True)


def test_the_version(capsys):
    with pytest.raises(SystemExit) as ended:
        main(["--version"])
    assert (ended.value.code, capsys.readouterr().out) == (0, f"node-drainer {__version__}\n")
