"""A history on a branch of a real remote, and jobs that race for it."""

import base64
import http.server
import subprocess
import sys
import threading
import urllib.parse

import pytest

from perfboard.sync import storage
from tests.analysis.support import at, counts
from tests.made import exact, git, result

# Forks once everything is imported, so that all the jobs set off together.
RACE = """
import os, sys, perfboard.sync.synchronizer, perfboard.cli.demo
from perfboard.cli.main import app
for folder in sys.argv[1:]:
    if not os.fork():
        os.chdir(folder)
        app(["sync"])
sys.exit(any([os.wait()[1] for _ in sys.argv[1:]]))
"""


def test_the_checkout_is_left_as_it_was(clone, origin):
    first = clone().add(*counts(1, 2))
    (first.folder / "a.txt").write_text("staged")
    git(first.folder, "add", "a.txt")
    (first.folder / "a.txt").write_text("edited")
    (hook := first.folder / ".git/hooks/pre-push").parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\necho stashed > a.txt")
    hook.chmod(0o755)

    def state():
        files = ".git/index", ".git/HEAD", ".git/shallow", ".git/config", "a.txt"
        listings = ("branch",), ("--no-optional-locks", "status", "--porcelain")
        return [(first.folder / name).read_bytes() for name in files], [git(first.folder, *it) for it in listings]

    before = state()
    first.sync()
    second = clone().sync()
    second("alerts", 1, "--set=accepted")
    second.sync()
    tip = git(origin, "rev-parse", "perfboard-data")
    assert (first.sync().alerts(), state()) == ({1: (1, "accepted")}, before)
    assert (git(origin, "rev-parse", "perfboard-data"), git(origin, "rev-list", "--count", tip)) == (tip, "2")
    git(origin, "fsck", "--strict")


def test_a_branch_that_is_wrong_missing_or_refused(clone, origin, monkeypatch):
    monkeypatch.setattr(storage, "_PAUSE", 0)
    assert "no history in the branch perfboard-data of origin" in clone()("sync", status=3).stderr
    job, main = clone().add(*counts(1)), git(origin, "rev-parse", "main")
    assert "holds something else" in job("sync", "--init", "--branch=main", status=2).stderr
    assert "cannot be the name of a branch" in job("sync", "--branch=a..b", status=2).stderr
    assert "no remote upstream" in job("sync", "--remote=upstream", status=2).stderr
    (hook := origin / "hooks/pre-receive").parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\necho protected branch; exit 1")
    hook.chmod(0o755)
    assert "protected branch" in job("sync", status=2).stderr
    hook.unlink()
    assert (job.sync().moved, git(origin, "rev-parse", "main")) == ((0, 0, 1, 0), main)
    git(origin, "branch", "-D", "perfboard-data")
    assert "is gone" in job("sync", status=3).stderr


@pytest.fixture
def served(origin, monkeypatch):
    """The address of the remote over HTTP, and the header that it asks for."""
    header = f"basic {base64.b64encode(b'job:s3cret').decode()}"

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            if self.headers.get("Authorization", "").lower() != header.lower():
                self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
                return
            url, body = urllib.parse.urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            variables = {"GIT_PROJECT_ROOT": origin.parent, "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "job"}
            variables |= {"PATH_INFO": url.path, "QUERY_STRING": url.query, "REQUEST_METHOD": self.command}
            variables |= {"CONTENT_TYPE": self.headers.get("Content-Type", "")}
            command = ["env", *(f"{name}={value}" for name, value in variables.items()), "git", "http-backend"]
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + subprocess.run(command, input=body, capture_output=True).stdout)

        do_GET = do_POST

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("GIT_TERMINAL_PROMPT", "0")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/origin.git", header
        server.shutdown()


def test_credentials_come_from_the_clone_or_the_address_and_are_never_shown(clone, served, monkeypatch):
    monkeypatch.setattr(storage, "_PAUSE", 0)
    (url, header), first, second = served, clone().add(*counts(1)), clone()
    git(first.folder, "remote", "set-url", "origin", url)
    assert "git ls-remote failed" in first("sync", "--init", status=2).stderr
    git(first.folder, "config", f"http.{url}.extraheader", f"AUTHORIZATION: {header}")
    assert first.sync().moved == (0, 0, 1, 0)
    assert "wr0ng" not in second("sync", "--remote", url.replace("//", "//job:wr0ng@"), status=2).output
    assert second.sync("--remote", url.replace("//", "//job:s3cret@")).moved == (1, 0, 0, 0)
    assert "s3cret" not in second.outcome.output
    assert [path for path in second.folder.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()] == []


def shards(new, count):
    """Each finds a regression of its own, and has acknowledged it as its alert 1."""
    jobs = [new() for _ in range(count)]
    for shard, job in enumerate(jobs):
        job.add(*(at(n, result(exact(1 + (n > shard)), name=f"b{shard}")) for n in range(count + 1)))
        job("alerts", 1, "--set=acknowledged")
    return jobs


@pytest.mark.parametrize("place", ["job", "clone"])
@pytest.mark.slow
def test_jobs_that_race_lose_nothing(place, request):
    jobs = shards(new := request.getfixturevalue(place), 3)
    subprocess.run([sys.executable, "-c", RACE, *(job.folder for job in jobs)], check=True)
    rebuilt = new().sync()
    alerts = rebuilt.alerts()
    assert (sorted(alerts), sorted(alerts.values())) == ([1, 2, 3], [(n, "acknowledged") for n in (1, 2, 3)])
    assert (rebuilt.tally["runs_received"], [job.sync().alerts() for job in jobs]) == (12, [alerts] * 3)


@pytest.mark.parametrize(("place", "kind"), [("job", storage.FolderStorage), ("clone", storage.BranchStorage)])
def test_a_job_that_is_overtaken_starts_again(place, kind, request, monkeypatch):
    new, add = request.getfixturevalue(place), kind.add
    new().sync("--init")
    slow, quick = shards(new, 2)

    def overtaken(self, files):
        monkeypatch.setattr(kind, "add", add)
        quick.sync()
        return add(self, files)

    monkeypatch.setattr(kind, "add", overtaken)
    assert slow.sync().tally["renumbered"] == [{"project": "p", "from": 1, "to": 2}]
    assert new().sync().alerts() == {1: (2, "acknowledged"), 2: (1, "acknowledged")}
