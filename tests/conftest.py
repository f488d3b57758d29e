import os
import tempfile

import pytest
from hypothesis import settings

from node_drainer_cli.main import main
from node_drainer_sandbox import tools
from node_drainer_sandbox.sandbox import STACK, running
from world import World

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=200, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # Importing aws_cdk starts Node.js, so the sandbox's must be on the path before tests are collected.
    os.environ["PATH"] = f"{tools.fetch(print)}/path:{os.environ['PATH']}"


@pytest.fixture(scope="session")
def box():
    with running() as started:
        started.bus.delivering = False
        yield started


@pytest.fixture(scope="session")
def plain(box):
    """The default installation, deployed as the README says."""
    box.add_group("workers")
    box.add_group("batch")
    return box.deploy(auto_scaling_groups="workers,batch")


@pytest.fixture(scope="session")
def install(box):
    """Deploy a NodeDrainer in a stack of its own, with a group of the same name."""
    from aws_cdk import App, Stack

    from node_drainer_cdk import NodeDrainer

    def deploy(name, **arguments):
        box.add_group(name)
        app = App(outdir=tempfile.mkdtemp(dir=box.folder))
        arguments = {"cluster_name": "sandbox", "auto_scaling_groups": [name]} | arguments
        NodeDrainer(Stack(app, name), "Drainer", **arguments)
        deploy.app = app.synth().directory
        box.cdk("deploy", "--app", deploy.app, "--require-approval=never")
        return box.deployed(name)

    return deploy


@pytest.fixture(scope="session")
def complete(install):
    """An installation with every option on that needs more rights."""
    gate = {"launch_gate": True, "required_daemon_sets": ["kube-system/unused"]}
    return install("complete", on_timeout="force", keep_available=True, **gate)


@pytest.fixture
def world_of(box):
    made = []

    def make(deployed):
        made.append(World(box, deployed))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def world(world_of, plain):
    return world_of(plain)


@pytest.fixture
def full(world_of, complete):
    """Each option is off again until a test turns it on, but for force."""
    made = world_of(complete)
    made.configure(keep_available=False, required_daemon_sets=[])
    return made


@pytest.fixture
def cli(box, capsys, monkeypatch):
    """Run node-drainer in this process, and return its exit code, output and errors."""
    for name, value in box.variables().items():
        monkeypatch.setenv(name, value)

    def run(*arguments, stack=STACK):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main(["--stack", stack, *arguments])
        return ended.value.code, *capsys.readouterr()

    return run
