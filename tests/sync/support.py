"""A CI job or a laptop with a store of its own, and a server that takes notifications."""

import contextlib
import http.server
import json
import threading

from typer.testing import CliRunner

from perfboard.cli.main import app
from perfboard.config import load_config
from perfboard.store import ResultStore
from tests.analysis.support import NUMBERS


class Job:
    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch

    def __call__(self, *arguments, status=0):
        self.monkeypatch.chdir(self.folder)
        self.outcome = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert status is None or self.outcome.exit_code == status, self.outcome.output
        return self.outcome

    def store(self):
        return ResultStore(load_config(self.folder).db_to_write())

    def add(self, *runs):
        with self.store() as store:
            for run in runs:
                store.add(run)
        return self

    def sync(self, *arguments):
        self.tally = json.loads(self("sync", "--format=json", *arguments).stdout)
        return self

    @property
    def moved(self):
        """Runs and alerts received, then sent."""
        return tuple(self.tally[f"{what}_{way}"] for way in ("received", "sent") for what in ("runs", "alerts"))

    def alerts(self):
        """The culprit and the state, by number."""
        listed = json.loads(self("alerts", "--all", "--format=json", status=None).stdout)["alerts"]
        return {alert["id"]: (NUMBERS[alert["commit"]["sha"]], alert["state"]) for alert in listed}


class Listener(http.server.ThreadingHTTPServer):
    """Answers with the statuses in `answers`, then with 200. To None it gives no answer."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.taken, self.closing = [], [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def at(self, path):
        return [document for where, document, _ in self.taken if where == path]


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        document = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.answers.pop(0) if self.server.answers else 200
        if status is None:
            self.server.closing.wait()
            return
        if status == 200:
            self.server.taken.append((self.path, document, self.headers))
        self.answer(status)

    def do_GET(self):
        self.answer(200)

    def answer(self, status):
        with contextlib.suppress(ConnectionError):
            self.send_response(status, self.path)
            self.send_header("Retry-After", "0")
            self.send_header("Location", self.path)
            self.end_headers()
            self.wfile.write(self.path.encode())

    def log_message(self, *arguments):
        pass
