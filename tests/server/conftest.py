import functools

import pytest

from perfboard.store import ResultStore
from tests.cli.conftest import perfboard  # noqa: F401
from tests.server.support import serving, unbound_client


@pytest.fixture
def store(tmp_path):
    with ResultStore(tmp_path / "server.db") as store:
        yield store


@pytest.fixture
def client_of(store, tmp_path):
    return functools.partial(unbound_client, store, tmp_path)


@pytest.fixture
def served(store, tmp_path, monkeypatch):
    """The address of a real server on `store`, under a prefix."""
    monkeypatch.setenv("no_proxy", "*")
    with serving(store, tmp_path, prefix="/perf") as url:
        yield url
