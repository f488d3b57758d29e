import pytest


@pytest.fixture
def world(world):
    """With no line, a drain neither waits for a replacement nor leaves its report to the group."""
    world.configure(guard_rollouts=False)
    return world


@pytest.fixture
def full(full):
    full.configure(guard_rollouts=False)
    return full
