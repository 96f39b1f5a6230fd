"""`perfboard push`, against a real server and against a scripted one."""

import gzip
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from perfboard.client import http
from perfboard.results.runfile import write_run
from tests.server.support import regressing

OUTBOX = Path(".perfboard/outbox")


@pytest.fixture
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr(http, "time", SimpleNamespace(sleep=waited.append, time=time.time))
    return waited


@pytest.fixture
def files(perfboard):
    made = regressing()
    for name, run in zip("ab", made, strict=True):
        write_run(run, Path(f"{name}.json"))
    return made


@pytest.fixture
def scripted(monkeypatch):
    """It gives its `answers` in turn, and acknowledges when they have run out."""
    script = SimpleNamespace(answers=[], paths=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(gzip.decompress(self.rfile.read(int(self.headers["Content-Length"]))))
            script.paths.append(self.path)
            stored = 201, {}, {"run": sent["run"]["id"], "stored": True}
            status, headers, body = script.answers.pop(0) if script.answers else stored
            self.send_response_only(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        script.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("PERFBOARD_SERVER", script.url)
        monkeypatch.setenv("no_proxy", "*")
        yield script
        server.shutdown()


def waiting():
    return len(list(OUTBOX.glob("*.json.gz")))


def test_what_a_server_that_is_down_misses_goes_with_the_next_push(perfboard, files, served, store, waits, monkeypatch):
    secret = store.tokens().create("p", True)[1]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = perfboard("push", "a.json", "b.json", "--server", f"http://127.0.0.1:{deaf.getsockname()[1]}", status=2)
    assert "connection refused" in down.stderr
    assert len(waits) == 4 and all(2**n / 2 <= wait <= 2**n for n, wait in enumerate(waits))
    Path("a.json").unlink()
    assert "needs a write token" in perfboard("push", "--server", served, status=2).stderr
    assert (waiting(), store.run_ids()) == (2, [])

    monkeypatch.setenv("PERFBOARD_TOKEN", f"{secret}\n")
    assert "alerts of p: 1 open" in perfboard("push", "--server", served).stdout
    assert (waiting(), sorted(store.run_ids())) == (0, sorted(run.id for run in files))
    assert perfboard("push", "b.json", "--server", served).stdout.startswith("b.json: already stored")

    write_run(regressing("q")[0], Path(".perfboard/runs/new.json.gz"))
    assert "for project p, not for q" in perfboard("push", "--server", served, status=2).stderr
    assert perfboard("push", "--server", served).stdout == "There is nothing to send.\n"
    perfboard("push", OUTBOX / "refused", "--project", "p", "--server", served)
    assert (store.projects(), len(store.run_ids())) == (["p"], 3)


def test_retry_after_is_obeyed_unless_it_is_too_long(perfboard, files, scripted, waits):
    scripted.answers += [(429, {"Retry-After": "7"}, ""), (502, {"Retry-After": "soon"}, "")]
    perfboard("push", "a.json")
    assert waits[0] == 7 and 1 <= waits[1] <= 2
    scripted.answers += [(503, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}, "")]
    assert "too long to wait" in perfboard("push", "b.json", status=2).stderr
    assert (len(waits), waiting()) == (2, 1)


@pytest.mark.parametrize(
    ("answer", "outcomes"),
    [
        ((413, {}, ""), ["refused", "stored"]),
        ((409, {}, {"error": "taken", "code": "id-taken"}), ["refused", "stored"]),
        ((500, {}, {"error": "failed", "code": "internal"}), ["kept", "stored"]),
        ((502, {}, "Bad gateway"), ["kept", "stored"]),
        ((503, {"Retry-After": "5"}, {"error": "the disk is full", "code": "store"}), ["kept", "kept"]),
        ((401, {}, {"error": "pfb_secret is wrong", "code": "bad-token"}), ["kept", "kept"]),
        ((200, {}, "a portal's page"), ["kept", "kept"]),
        ((400, {}, "This port is for HTTPS"), ["kept", "kept"]),
        ((200, {}, {}), ["kept", "kept"]),
        ((307, {"Location": "/elsewhere?key=pfb_secret"}, ""), ["kept", "kept"]),
    ],
)
def test_only_what_may_yet_be_stored_is_sent_again(perfboard, files, scripted, monkeypatch, answer, outcomes):
    monkeypatch.setenv("PERFBOARD_TOKEN", "pfb_secret")
    scripted.answers.append(answer)
    pushed = perfboard("push", "a.json", "b.json", "--retries=0", "--format=json", status=2)
    reports = json.loads(pushed.stdout)
    assert [report["outcome"] for report in reports] == outcomes
    assert Path(reports[0]["copy"]).exists() and "pfb_secret" not in pushed.output
    assert len(json.loads(perfboard("push", "--format=json").stdout)) == outcomes.count("kept")
    assert set(scripted.paths) == {"/api/v1/runs"}


def test_a_run_that_the_server_keeps_failing_on_is_set_aside(perfboard, files, scripted):
    for outcome, said in ("kept", "failure 1 of 3"), ("kept", "failure 2 of 3"), ("refused", "only if you name it"):
        scripted.answers.append((502, {}, ""))
        pushed = perfboard("push", "a.json", "b.json", "--retries=0", "--format=json", status=2)
        assert [report["outcome"] for report in json.loads(pushed.stdout)] == [outcome, "stored"]
        assert said in pushed.stderr
    assert [path.name for path in OUTBOX.iterdir()] == ["refused"]
    assert perfboard("push").stdout == "There is nothing to send.\n"
    assert perfboard("push", OUTBOX / "refused").stdout.endswith(": stored\n")


def test_a_server_that_fails_on_every_run_is_waited_for_once_and_costs_no_run(perfboard, files, scripted, waits):
    for _ in range(4):
        scripted.answers += [(502, {}, "")] * 4
        perfboard("push", "a.json", "b.json", "--retries=2", status=2)
    assert (len(waits), scripted.answers, waiting()) == (4 * 2, [], 2)


def test_bad_input_and_an_outbox_that_cannot_be_written(perfboard, files, scripted, monkeypatch):
    assert "hunter2" not in perfboard("push", "a.json", "--server", "http://me:hunter2@127.0.0.1", status=2).output
    assert "http or https" in perfboard("push", "a.json", "--server", "127.0.0.1:80", status=2).stderr
    Path("bad.json").write_text("{")
    monkeypatch.setenv("PERFBOARD_OUTBOX", "bad.json/outbox")
    pushed = perfboard("push", "bad.json", "a.json", status=2)
    assert pushed.stdout == "bad.json: refused\na.json: stored\n"
    assert "could not be put in the outbox" in pushed.stderr
