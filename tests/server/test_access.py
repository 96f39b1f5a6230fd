"""Who may read the dashboard, and who may triage in it. No socket is opened."""

import pytest

from perfboard.results.alerts import State
from tests.server.support import ACCEPT, regressing


@pytest.mark.parametrize(
    ("host", "name", "origin", "options", "outcome"),
    [
        ("127.0.0.1", "localhost:9000", "http://localhost:9000", {}, (200, True)),
        ("::1", "[::1]:8050", "http://[::1]:8050", {}, (200, True)),
        ("127.0.0.1", "localhost", "http://localhost", {"triage": False}, (200, False)),
        ("127.0.0.1", "other.test", "http://other.test", {}, (403, False)),
        ("127.0.0.1", "localhost", "http://other.test", {}, (403, False)),
        ("127.0.0.1", "localhost", "http://localhost:3000", {}, (403, False)),
        ("127.0.0.1", "localhost", "null", {}, (403, False)),
        ("127.0.0.1", "perf.test", "https://perf.test", {"names": ["perf.test"]}, (200, False)),
        ("127.0.0.1", "localhost", "https://perf.test", {"names": ["perf.test"], "triage": True}, (200, True)),
        ("127.0.0.1", "localhost", "http://localhost", {"read_only": True}, (200, False)),
        ("0.0.0.0", "perf.test", "http://perf.test", {"read_only": True}, (200, False)),
        ("0.0.0.0", "perf.test", "http://other.test", {"read_only": True}, (403, False)),
    ],
)
def test_who_may_read_and_triage(client_of, store, host, name, origin, options, outcome):
    """The outcome is the status of the front page, and whether an alert could be accepted."""
    store.add_all(regressing())
    client, headers = client_of(host, **options), {"Host": name, "Origin": origin}
    status = client.get("/", headers=headers).status_code
    client.post("/_dash-update-component", json=ACCEPT, headers=headers)
    assert (status, store.alerts("p").alerts()[0].state is State.ACCEPTED) == outcome
