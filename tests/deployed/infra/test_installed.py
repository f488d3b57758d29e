"""The package outside the checkout, from a wheel and from a git URL.

It is installed for the Python that `make setup` found, which may be older than the one that runs the tests.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from node_drainer_sandbox.processes import until
from world import ROOT

USERS_PYTHON = shutil.which(ROOT / ".venv/bin/python") or sys.executable
THEIR_APP = """
import json, sys
from aws_cdk import App, Duration, Stack
import node_drainer_cdk
assert node_drainer_cdk.__file__.startswith(sys.prefix), node_drainer_cdk.__file__
app = App()
stack = Stack(app, "Theirs")
for name in ("blue", "green"):
    settings = {"cluster_name": name, "auto_scaling_groups": [name], "drain_timeout": Duration.hours(2)}
    node_drainer_cdk.NodeDrainer(stack, name, **settings)
print(json.dumps(app.synth().stacks[0].template))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The bin folder of each installation. Dependencies are borrowed from ours, so nothing is downloaded."""
    folder, uv = tmp_path_factory.mktemp("installed"), find_uv_bin()
    source = folder / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "cdk.out", "dist"))
    git = [
        "git",
        "-C",
        source,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "commit.gpgsign=false",
    ]
    for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *step)
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=source)
    [wheel] = folder.glob("*.whl")
    assert sum(name.endswith("/py.typed") for name in zipfile.ZipFile(wheel).namelist()) == 4
    made, ours = {}, run(USERS_PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))")
    for name, requirement in (("wheel", wheel), ("git", f"git+file://{source}")):
        run(USERS_PYTHON, "-m", "venv", "--without-pip", folder / name)
        [packages] = (folder / name).glob("lib/*/site-packages")
        (packages / "borrowed.pth").write_text(ours)
        options = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache"]
        run(uv, "pip", "install", "--python", folder / name / "bin/python", *options, requirement)
        made[name] = folder / name / "bin"
    return made


def contents(programs):
    """All that an installation runs: its packages, its metadata and its command."""
    [packages] = programs.parent.glob("lib/*/site-packages")
    files = [*packages.glob("node_drainer*/**/*"), *packages.glob("*.dist-info/METADATA")]
    shipped = [each for each in files if each.is_file() and "__pycache__" not in each.parts]
    found = {each.relative_to(packages).as_posix(): each.read_bytes() for each in shipped}
    # The command names its own interpreter.
    found["command"] = (programs / "node-drainer").read_text().replace(str(programs), "")
    return found


def test_a_wheel_and_a_git_url_install_the_same_bytes(installed):
    """So what the slow tests below show of one holds for both."""
    wheel = contents(installed["wheel"])
    assert {"node_drainer/handler.py", "node_drainer_cdk/requirements.txt"} <= set(wheel)
    assert contents(installed["git"]) == wheel


def test_the_construct_synthesizes_twice_in_someone_elses_stack(installed, tmp_path):
    resources = json.loads(run(installed["wheel"] / "python", "-c", THEIR_APP, cwd=tmp_path))["Resources"]
    hooks = [each["Properties"] for each in resources.values() if each["Type"] == "AWS::AutoScaling::LifecycleHook"]
    assert len({each["LifecycleHookName"] for each in hooks}) == 2


def test_the_demo_runs_and_ignores_the_users_profile(installed, tmp_path):
    (kubeconfig := tmp_path / "kubeconfig").write_text("not: [valid")
    # No Node.js on the path: the sandbox brings its own.
    (bare := tmp_path / "bin").mkdir()
    (bare / "sh").symlink_to(shutil.which("sh"))
    environment = os.environ | {"AWS_PROFILE": "production", "KUBECONFIG": str(kubeconfig), "PATH": str(bare)}

    out = run(installed["git"] / "node-drainer", "demo", cwd=tmp_path, env=environment)

    assert out.count("CONTINUE") == 3
    assert "Fewest ready replicas of web: 5" in out
    assert "The cluster is healthy" in out


def test_every_command_works_through_a_running_sandbox(installed, tmp_path):
    exports = tmp_path / "sandbox.env"
    with exports.open("w") as out:
        sandbox = subprocess.Popen([installed["wheel"] / "node-drainer", "sandbox"], stdout=out, cwd=tmp_path)

    def shell(line):
        return run("sh", "-c", f". {exports}; {line}", cwd=tmp_path)

    try:
        until(lambda: sandbox.poll() is not None or "PATH=" in exports.read_text(), "the sandbox", 180)
        # The workers are too full for a drain to end well. The demo, above, rolls a group.
        node = shell("kubectl get nodes -l pool=system -o name").split()[0]
        instance = shell(f"kubectl get {node} -o jsonpath={{.spec.providerID}}").rpartition("/")[2]
        assert "All 8 instances" in shell("node-drainer check")
        assert "builds/nightly" in shell("node-drainer plan workers")
        assert "Nothing blocks" in shell("node-drainer plan system")
        # With no load balancer, no node is held for a minute.
        shell("kubectl delete service ingress -n edge")
        assert "created" in shell("node-drainer rbac | kubectl apply -f -")
        assert "no-action" in shell(f"node-drainer invoke {ROOT}/events/terminate.json --instance {instance}")
        assert "drained" in shell(f"node-drainer drain {node}")
        assert "uncordoned" in shell(f"node-drainer uncordon {node}")
        assert "manual" in shell("node-drainer history")
        assert "does not hold" in shell(f"node-drainer complete {instance} --yes; test $? = 1")
        assert shell("timeout 10 node-drainer status --watch; test $? = 124") == "No drain is under way.\n"
        assert "bootstrapped" in shell("cdk bootstrap --no-notices aws://123456789012/us-east-1 2>&1")
        assert shell("aws autoscaling describe-auto-scaling-groups --query 'length(AutoScalingGroups)'") == "2\n"
        folder = Path(shell("echo $KUBECONFIG").strip()).parent
    finally:
        sandbox.send_signal(signal.SIGTERM)
        sandbox.wait(30)
    assert (sandbox.returncode, folder.exists()) == (130, False)
