"""A check with a server, and the secrets of the job that runs it."""

import json
import socket
from pathlib import Path
from unittest import mock

from perfboard.analysis.check.baseline import baseline_runs
from perfboard.config import Config
from perfboard.results.runfile import read_run
from perfboard.runner.errors import BuildError
from perfboard.runner.secrets import masked
from perfboard.runner.secrets.variables import without_secrets
from perfboard.runner.sides import side as sides
from tests.made import exact, result, run, sha
from tests.runner.conftest import COUNTING, repo  # noqa: F401

SECRETS = {
    "GITHUB_TOKEN": "ghs_for-the-comment",
    "PERFBOARD_PUSH_TOKEN": "glpat-for-the-history",
    "PERFBOARD_SLACK_URL": "http://127.0.0.1/hook-of-the-team",
}
TELLING = """import os

def test_tells(perf):
    perf.record("variables", 1, unit="count", exact=True)
    perf.artifact("environment", repr(dict(os.environ)))
"""


def test_the_server_stands_in_and_no_benchmark_sees_a_token(perfboard, repo, served, store, monkeypatch):  # noqa: F811
    secrets = SECRETS | {"PERFBOARD_TOKEN": store.tokens().create("shop", True)[1]}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("perfboard.cli.commands.run.notify", lambda *arguments: None)
    settings = f'[tool.perfboard]\nproject = "shop"\nserver = "{served}"\n'
    repo.commit({"pyproject.toml": settings, "pkg.py": "CALLS = 1", "test_a.py": COUNTING + TELLING})
    with monkeypatch.context() as patch:
        patch.setenv("PYTEST_PLUGINS", "pytest_benchmark.plugin,perfboard.plugins.pytest.plugin")
        perfboard("run", "--db", "../elsewhere.db")
    assert perfboard("push").stdout.endswith(": stored\n")
    told = read_run(next(Path(".perfboard/runs").glob("*.gz"))).results[1].artifacts["environment"]
    assert "PYTHONPATH" in told and not [value for value in secrets.values() if value in told]

    repo.git("checkout", "-b", "topic")
    repo.commit({"pkg.py": "CALLS = 2"})
    monkeypatch.setenv("PERFBOARD_TOKEN", store.tokens().create("shop", False)[1])
    monkeypatch.setattr(sides, "commit_side", mock.Mock(side_effect=BuildError("the base does not build")))
    report = json.loads(perfboard("check", "--base=main", "--exact-only", "--format=json", status=1).stdout)
    assert "from the server" in json.dumps(report)


def test_a_baseline_needs_the_same_toolchain_and_does_without_a_server_that_is_down(
    served, store, tmp_path, monkeypatch
):
    monkeypatch.setattr("perfboard.client.http.FIRST_BACKOFF", 0)
    for number, torch in enumerate("12"):
        store.add(run(number, result(exact(number)), packages={"torch": torch}))
    line, notes, head = [sha(2), sha(1), sha(0)], [], run(3, packages={"torch": "1"})
    distance, results = baseline_runs(Config(tmp_path, "p", "absent.db", server=served), "", line, notes).nearest(
        line, head
    )
    assert (distance, [found.metrics[0].value for found in results.values()]) == (2, [0])
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        config = Config(tmp_path, "p", store.name, server=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert baseline_runs(config, "", line, notes).source == "the store"
    assert notes[0] == f"The server has no run of {sha(2)[:8]}."
    assert "was not used" in notes[1] and "connection refused" in notes[1]


def test_a_databases_password_is_neither_passed_on_nor_kept(monkeypatch):
    monkeypatch.setenv("PERFBOARD_DB", "postgresql://me:hunter2@db/perf")
    assert "PERFBOARD_DB" not in without_secrets()
    assert "hunter2" not in masked("postgresql://me:hunter2@db/perf and postgresql://db/perf?password=hunter2&a=1")
