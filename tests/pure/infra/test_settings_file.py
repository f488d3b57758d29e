"""A settings file as people save and type it gives the clean result, or a message that names the key and the cause."""

import re
import subprocess
import sys
import time

import pytest

from manual import ROOT
from node_drainer.settings import InvalidInput
from node_drainer_cdk.context import Context, gather
from node_drainer_cli.main import main

EXAMPLE = ROOT / "examples/prod.yaml"
CLEAN = "cluster_name: prod\nskip_groups:\n  - café\n  - b\nenabled: false\n"


@pytest.fixture
def load(tmp_path):
    def loaded(content, **context):
        file = tmp_path / "prod.yaml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Context.model_validate(gather({"settings": str(file)} | context))

    return loaded


def test_the_example_turns_on_what_production_needs_and_its_commented_lines_are_valid_too(load):
    chosen = load(EXAMPLE.read_text())
    assert all([chosen.alarm_topic_arn, chosen.keep_available, chosen.launch_gate, chosen.required_daemon_sets])
    everything = load(re.sub(r"(?m)^# (\w+: )", r"\1", EXAMPLE.read_text()))
    assert all([everything.skip_groups, everything.evict_last, everything.let_finish, everything.vpc_id])


def test_the_context_overrides_the_file_and_leaves_the_rest(load):
    chosen = load(CLEAN, enabled="true")
    assert (chosen.enabled, chosen.skip_groups) == (True, ("café", "b"))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n# Ours\n\n{CLEAN}...\n",
        CLEAN.replace("false", "no  # for now"),
        CLEAN.replace("false", "'Off'"),
        "cluster_name: prod\nskip_groups: café, b\nenabled: FALSE",
        '{"cluster_name": "prod", "skip_groups": ["caf\\u00e9", "b"], "enabled": false}',
    ],
)
def test_other_ways_to_write_it_give_the_same(load, content):
    assert load(content) == Context(cluster_name="prod", skip_groups=["café", "b"], enabled=False)


@pytest.mark.parametrize("name", ["010", "no", "1e3", "1_000", "0x1F", "2024-01-01"])
def test_a_name_stays_as_it_is_written(load, name):
    chosen = load(f"cluster_name: {name}\nauto_scaling_groups: [{name}]")
    assert (chosen.cluster_name, chosen.auto_scaling_groups) == (name, (name,))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cluster_name: test", "line 2: 'cluster_name' is given twice"),
        ("drain-timeout: 1h", "prod.yaml: 'drain-timeout' is unknown; did you mean drain_timeout?"),
        ("aws:region: x", "'aws:region' is unknown"),
        ("settings: other.yaml", "cannot name a second file"),
        ("drain_timeout: 1:30", "drain_timeout: '1:30' is not a duration"),
        ("drain_timeout: 010", "drain_timeout: '010' is not a duration"),
        ("auto_scaling_groups:", "'auto_scaling_groups' lacks a value"),
        ("auto_scaling_groups: []", "auto_scaling_groups: is empty"),
        ("auto_scaling_groups: ''", "auto_scaling_groups: is empty"),
        ("auto_scaling_groups:\n- a\n-", "'auto_scaling_groups' lacks a value"),
        ("skip_pods: null", "'skip_pods' lacks a value"),
        ("skip_groups:\n  a\n  b", "'skip_groups' runs over several lines"),
        ("group_tags:\n  team: web", "'group_tags' has nested values"),
        ("group_tags:\n- team: web", "'group_tags' has nested values"),
        ("skip_pods: {app: web}", "'skip_pods' has nested values"),
        ("skip_pods: !batch, app=web", "'skip_pods' starts with !"),
        ("skip_pods: ! batch", "'skip_pods' starts with !"),
        ("skip_groups: *-gpu", "skip_groups: *-gpu"),
        ("skip_groups:\n\t- a", "indent with spaces"),
        ("[a]: b", "line 2: that is not a setting's name"),
        ("---\ncluster_name: test", "expected a single document"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(load, line, message):
    with pytest.raises(InvalidInput, match=re.escape(message)):
        load(f"cluster_name: prod\n{line}\n")


BOMB = "skip_groups: &a0 [x]\n" + "".join(f"k{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
BAD_FILES = {
    "empty": ("# Nothing yet\n", "has no settings"),
    "list": ("- cluster_name: prod", "has no settings"),
    "flags": ("cluster_name=prod", "has no settings"),
    "latin-1": (CLEAN.encode("latin-1"), "Save it as UTF-8"),
    "oversized": (CLEAN + "#" * 5_000_000, "larger than 64 KB"),
    "aliases": (BOMB, "'k1' has nested values"),
    "deep": ("skip_groups: " + "[" * 60_000, "nested too deeply"),
}


@pytest.mark.parametrize(("content", "message"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_refused_quickly(load, content, message):
    began = time.process_time()
    with pytest.raises(InvalidInput, match=message):
        load(content)
    assert time.process_time() - began < 3


def test_package_writes_nothing_for_a_missing_file(tmp_path, capsys):
    with pytest.raises(SystemExit) as ended:
        main(["package", "--settings", str(tmp_path / "typo.yaml"), "--out", str(tmp_path / "out")])
    assert (ended.value.code, list(tmp_path.iterdir())) == (2, [])
    assert "typo.yaml': No such file" in capsys.readouterr().err


def test_without_the_cdk_extra_settings_loads_and_package_names_the_extra(tmp_path):
    script = """
import shutil, sys
sys.modules.update(dict.fromkeys(["aws_cdk", "constructs", "filelock", "uv"]))
shutil.which = lambda name: name
from node_drainer_cli import main
from node_drainer_cli.tasks import deployed_settings
main.main(sys.argv[1:])
"""
    command = [sys.executable, "-c", script, "package", "--settings", EXAMPLE, "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stderr == "node-drainer: aws_cdk is missing. Install this package with its cdk extra.\n"
