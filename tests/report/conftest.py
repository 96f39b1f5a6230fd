import contextlib
import json
import threading
import types

import pytest

from perfboard.client import http
from perfboard.report.github import api
from tests.cli.conftest import perfboard as perfboard
from tests.report.hub import HEAD, ROOT, TOKEN, Hub


@contextlib.contextmanager
def serving():
    with Hub() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with serving() as server:
        yield server


@pytest.fixture
def other_hub():
    with serving() as server:
        yield server


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the client slept, on a clock that stands at 1,000."""
    slept = []
    for module in api, http:
        monkeypatch.setattr(module, "time", types.SimpleNamespace(sleep=slept.append, time=lambda: 1000.0))
    monkeypatch.setattr(http, "random", types.SimpleNamespace(uniform=max))
    return slept


@pytest.fixture
def job(hub, waits, tmp_path):
    """The environment of a job for pull request 7."""
    (tmp_path / "event.json").write_text(json.dumps({"pull_request": {"number": 7, "head": {"sha": HEAD}}}))
    return {
        "GITHUB_ACTIONS": "true",
        "GITHUB_API_URL": hub.url + ROOT,
        "GITHUB_SERVER_URL": hub.url,
        "GITHUB_RUN_ID": "55",
        "GITHUB_REPOSITORY": "team/shop",
        "GITHUB_TOKEN": TOKEN,
        "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
    }


@pytest.fixture
def second_job(job, hub, tmp_path, monkeypatch):
    """This process as the job that follows the run for a fork's pull request 9."""
    run = {"id": 44, "head_sha": HEAD, "head_branch": "a&b#c", "head_repository": {"full_name": "guest/shop"}}
    (tmp_path / "event.json").write_text(json.dumps({"workflow_run": run | {"pull_requests": []}}))
    hub.add_pull(9, repository="guest/shop", branch="a&b#c")
    for name, value in job.items():
        monkeypatch.setenv(name, value)
