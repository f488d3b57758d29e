"""Importing the sandbox sets its dummy credentials, which `pytest_configure` would clear. So fixtures import it."""

import pytest


@pytest.fixture
def webhook(world):
    """A real admission webhook on evictions."""
    from servers import eviction_webhook

    with eviction_webhook(world) as made:
        yield made


@pytest.fixture
def rights(world):
    """Call it with a test for the rules that the function's ClusterRole is to keep."""
    rules = world.kube.get("ClusterRole", None, world.name)["rules"]

    def grant(wanted):
        world.kube.patch("ClusterRole", None, world.name, {"rules": list(filter(wanted, rules))})

    yield grant
    grant(bool)


@pytest.fixture
def front(world, monkeypatch):
    """EKS names a server of the test's own as the cluster's endpoint."""
    from servers import Front, serving

    plane = world.box.control_plane
    made = Front(plane)
    with serving(made.respond, plane.certificates) as address:
        monkeypatch.setattr(world.box.eks, "endpoint", address)
        yield made
