"""Tests are sorted by what they need.

pure/       Python only
template/   Node.js, to synthesize the stack
cluster/    the sandbox, with the handler in this process
deployed/   the sandbox, with the bundle, the command line or the cdk CLI

The first two run on any system, so this file imports the sandbox only where it is used.
"""

import gc
import os
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

from manual import documented_policy
from node_drainer_cdk import cache
from node_drainer_cli.main import main

TESTS = Path(__file__).resolve().parent
PURE = TESTS / "pure"
TEMPLATE = TESTS / "template"
OLDEST_NODE = 22
NO_NODE = pytest.StashKey[bool]()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=200, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    hide_the_users_account()
    # The CDK's own check of a template takes half of a synthesis. One test in tests/template runs it.
    os.environ["CDK_VALIDATION"] = "false"
    gc.set_threshold(50_000)  # Each collection walks the models of moto, botocore and the CDK.
    chosen = [Path(each.partition("::")[0]).resolve() for each in config.args]
    others = [each for each in chosen if not each.is_relative_to(PURE)]
    # Importing aws_cdk starts Node.js, so it must be on the path before tests are collected.
    if not all(each.is_relative_to(TEMPLATE) for each in others):
        from node_drainer_sandbox import tools

        prefix = tools.fetch(print)
        put_on_path(prefix / "path")
        os.environ["NODE_COMPILE_CACHE"] = str(prefix / "compiled")
    elif others:
        config.stash[NO_NODE] = not find_node()


def pytest_ignore_collect(collection_path, config):
    if config.stash.get(NO_NODE, False) and collection_path.resolve().is_relative_to(TEMPLATE):
        return True
    return None


def pytest_terminal_summary(terminalreporter, config):
    if config.stash.get(NO_NODE, False):
        message = f"tests/template did not run. Install Node.js {OLDEST_NODE} or later, or run `make test`."
        terminalreporter.write_line(message, yellow=True)


def hide_the_users_account():
    for name in list(os.environ):
        if name.startswith(("AWS_", "CDK_")):
            del os.environ[name]
    os.environ["AWS_CONFIG_FILE"] = os.devnull
    os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def put_on_path(folder):
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"


def find_node():
    """Use the Node.js that a sandbox has fetched before, or else the system's. Fetch nothing."""
    for fetched in cache.root().glob("tools-*/path/node"):
        put_on_path(fetched.parent)
    if not shutil.which("node"):
        return False
    version = subprocess.run(["node", "--version"], capture_output=True, text=True).stdout
    major = version.removeprefix("v").partition(".")[0]
    return major.isdigit() and int(major) >= OLDEST_NODE


@pytest.fixture(scope="session")
def box():
    from forking import Forker
    from node_drainer_sandbox.sandbox import running

    with running() as started:
        started.bus.delivering = False
        started.functions._processes = Forker(started.processes)
        yield started


@pytest.fixture(scope="session")
def plain(box):
    """The default installation: the stack that `cdk deploy` makes."""
    from installing import deploy, new_app
    from node_drainer_cdk.stack import build

    box.add_group("workers")
    box.add_group("batch")
    return deploy(box, build(new_app(box), {"cluster_name": "sandbox", "auto_scaling_groups": "workers,batch"}))


@pytest.fixture(scope="session")
def install(box):
    """Deploy a NodeDrainer in a stack of its own, with a group of the same name."""
    from installing import deploy, stack_of

    return lambda name, **arguments: deploy(box, stack_of(box, name, **arguments))


@pytest.fixture(scope="session")
def complete(install):
    """An installation with every option on that needs more rights."""
    gate = {"launch_gate": True, "required_daemon_sets": ["kube-system/unused"]}
    return install("complete", on_timeout="force", keep_available=True, **gate)


@pytest.fixture(scope="session")
def found(box, install):
    """An installation that finds its groups by tag. One is there from the start."""
    from world import CLUSTER_TAG

    box.add_group("found", tags=dict(CLUSTER_TAG))
    return install("found", auto_scaling_groups=None, skip_groups="skip-*")


@pytest.fixture
def world_of(box):
    from stand_ins import hand_over_as_if_idle
    from world import World

    made = []

    def make(deployed):
        made.append(World(box, deployed))
        return made[-1]

    with mock.patch("node_drainer.action.run.should_hand_over", hand_over_as_if_idle):
        yield make
        for each in made:
            each.close()


@pytest.fixture
def world(world_of, plain):
    return world_of(plain)


@pytest.fixture
def full(world_of, complete):
    """Each option has its default again until a test sets it, but for force and the launch gate."""
    made = world_of(complete)
    made.configure(keep_available="auto", required_daemon_sets=[])
    return made


@pytest.fixture
def cli(box, capsys, monkeypatch):
    """Run node-drainer in this process, and return its exit code, output and errors.

    It has only the rights that the manual lists for the command.
    """
    from direct import models
    from node_drainer_sandbox.aws.iam import Role
    from node_drainer_sandbox.sandbox import STACK

    monkeypatch.setattr("botocore.session.create_loader", lambda _: models())
    operator = Role("operator")
    monkeypatch.setitem(box.iam.roles, operator.name, operator)
    for name, value in (box.variables() | {"AWS_ACCESS_KEY_ID": operator.key}).items():
        monkeypatch.setenv(name, value)

    def run(*arguments, stack=STACK):
        operator.policies = {"documented": documented_policy(arguments)}
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([*(["--stack", stack] if stack else []), *arguments])
        return ended.value.code, *capsys.readouterr()

    return run
