import atexit
import gc
import os

import pytest

from tests.cli.demo.shared import demo_folder  # noqa: F401
from tests.postgres import location, postgres  # noqa: F401


@pytest.fixture(autouse=True, scope="session")
def temporary_kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PERFBOARD_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True, scope="session")
def outside_any_job():
    """For the whole session, so that no fixture of any scope can write to a real job or pull request."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("GITHUB_", "GH_", "PERFBOARD_COMMENT_KEY"))]:
            patch.delenv(name)
        for name in [name for name in os.environ if name.startswith(("PERFBOARD_SLACK_", "PERFBOARD_WEBHOOK_"))]:
            patch.delenv(name)
        yield


@pytest.fixture(autouse=True, scope="session")
def without_profiles():
    """Profiling adds seconds to every check or bisection that finds a slow-down. Its own tests switch it on."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PERFBOARD_PROFILE_SECONDS", "0")
        yield


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch):
    """The tests must not see the store, the CI job or the git settings of whoever runs them."""
    for name in "PERFBOARD_SERVER", "PERFBOARD_TOKEN", "PERFBOARD_OUTBOX":
        monkeypatch.delenv(name, raising=False)
    for name in "PERFBOARD_DB", "CI_COMMIT_REF_NAME", "PYTEST_XDIST_WORKER":
        monkeypatch.delenv(name, raising=False)
    for name in "PERFBOARD_VERIFY", "PERFBOARD_COLLECTORS", "PERFBOARD_DISABLE_PLUGINS":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:dash")  # Dash's own plugin takes a second to load


def pytest_collection_finish():
    """torch, pandas and Dash are a million objects that never die, and each full collection would walk them all."""
    gc.freeze()
    atexit.register(gc.unfreeze)  # or Triton would report what is frozen as leaked, and bury the summary
    gc.set_threshold(20_000)


def pytest_terminal_summary(terminalreporter):
    skipped = [report for report in terminalreporter.stats.get("skipped", ()) if "browser" in report.keywords]
    if reasons := sorted({report.longrepr[2].removeprefix("Skipped: ") for report in skipped}):
        terminalreporter.write_line(f"{len(skipped)} browser tests were SKIPPED: {'; '.join(reasons)}", yellow=True)
