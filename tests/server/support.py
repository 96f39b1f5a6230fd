"""What the tests of the server share."""

import contextlib
import json
import threading
from types import SimpleNamespace
from unittest import mock

from perfboard.config import load_config
from perfboard.plugins.pages import dashboard_pages
from perfboard.results.runfile import encode_run
from perfboard.server import app as served
from tests.made import exact, result, run, timed

API = "/api/v1"


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def upload(client, made, **options):
    return client.post(f"{API}/runs", data=encode_run(made, True), **options)


def regressing(project="p", name="bench"):
    """Two runs that raise one alert."""
    return [
        run(n, result(exact(n + 1), timed(1), name=name, artifacts={"plan": f"{n}"}), project=project) for n in (0, 1)
    ]


def unbound_client(store, root, host="127.0.0.1", **options):
    """A test client of a server that has opened no socket."""

    def unbound(app, host, port):
        return SimpleNamespace(client=app.test_client(), effective_host=host, effective_port=port)

    with mock.patch.object(served, "create_server", unbound):
        return served.listen(store, "p", load_config(root), host, 80, pages=dashboard_pages(), **options)[0].client


@contextlib.contextmanager
def serving(store, root, project="p", **options):
    """The address of a real server on loopback."""
    server, url = served.listen(store, project, load_config(root), "127.0.0.1", 0, pages=dashboard_pages(), **options)
    threading.Thread(target=server.run, daemon=True).start()
    try:
        yield url
    finally:
        with contextlib.suppress(OSError):  # woken by a request, its thread has closed it already
            server.trigger.pull_trigger(server.close)  # in its own thread, which may be polling the socket


_OUTPUTS = "triage-outcome", "alert-state", "triage-history"
_REQUEST = {"alert": 1, "button": "accept", "note": "meant", "link": ""}
ACCEPT = {
    "output": f"..{'...'.join(f'{name}.children' for name in _OUTPUTS)}..",
    "outputs": [{"id": name, "property": "children"} for name in _OUTPUTS],
    "inputs": [{"id": "triage-request", "property": "value", "value": json.dumps(_REQUEST)}],
}
