import pytest

from tests.sync.conftest import empty_store, job  # noqa: F401
from tests.sync.support import Listener


@pytest.fixture
def listener(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("perfboard.plugins.notifiers.slack.PAUSE", 0)
    monkeypatch.setattr("perfboard.client.http.FIRST_BACKOFF", 0)
    with Listener() as server:
        yield server
