import pytest


@pytest.fixture
def world(world, monkeypatch):
    from rolling import prepare

    return prepare(world, monkeypatch)
