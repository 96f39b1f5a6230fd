"""The project that the manual's examples speak of.

Its main branch has the tag v1.0 and ten more commits, one of which adds a query to the benchmark `test_checkout`. The
checkout is a branch that adds another. Its benchmarks have only exact metrics, so no outcome depends on a timing.
"""

import json
import shutil

import pytest
from typer.testing import CliRunner

from perfboard.cli.main import app
from tests.docs.manual import ROOT, blocks
from tests.made import git

PROJECT = """[project]
name = "shop"
version = "1.0"

[tool.pytest.ini_options]
pythonpath = ["."]
"""
BENCHMARKS = """import shop

def test_checkout(perf):
    perf.record("queries", shop.QUERIES, unit="count", exact=True)

def test_search(perf):
    perf.record("queries", 1, unit="count", exact=True)
"""


def _commit(shop, subject, queries):
    (shop / "shop.py").write_text(f"QUERIES = {queries}\n")
    git(shop, "add", "--all")
    git(shop, "commit", "--allow-empty", "-m", subject)


def _add_files_to_read(shop):
    """Those that the pages import or explain. Git does not track them."""
    shutil.copy(ROOT / "examples" / "fork.graph", shop)
    [(_, table)] = blocks("csv")
    (shop / "times.csv").write_text(table)
    [(_, metrics)] = blocks("json")
    (shop / "out.json").write_text(metrics)
    saved = {
        "machine_info": {"machine": "x86_64", "system": "Linux", "cpu": {"brand_raw": "a CPU", "count": 2}},
        "commit_info": {"id": git(shop, "rev-parse", "main")},
        "benchmarks": [{"name": "test_sort", "fullname": "test_old.py::test_sort", "stats": {"median": 0.5}}],
        "datetime": "2026-01-05T00:00:00",
    }
    (shop / ".benchmarks").mkdir()
    (shop / ".benchmarks" / "0001.json").write_text(json.dumps(saved))


def _work_in(shop, patch):
    patch.chdir(shop)
    patch.setenv("PYTHONPATH", str(ROOT))
    patch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    patch.delenv("PERFBOARD_DB", raising=False)
    # Loading only the plugins that are needed halves the time of a session.
    patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    patch.setenv("PYTEST_ADDOPTS", "-p perfboard.plugins.pytest.plugin -p pytest_benchmark.plugin")


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    """A folder with the project and its origin. The store has v1.0 and main, and so one open alert."""
    folder = tmp_path_factory.mktemp("manual")
    shop = folder / "shop"
    (shop / "benchmarks").mkdir(parents=True)
    (shop / "pyproject.toml").write_text(PROJECT)
    (shop / "benchmarks" / "test_shop.py").write_text(BENCHMARKS)
    git(shop, "init")
    _commit(shop, "Open the shop", queries=2)
    git(shop, "tag", "v1.0")
    for number in range(1, 11):
        _commit(shop, f"Change {number}", queries=2 if number < 8 else 3)
    git(folder, "init", "--bare", "origin.git")
    git(shop, "remote", "add", "origin", "../origin.git")
    git(shop, "push", "origin", "main")
    git(shop, "checkout", "-b", "topic")
    _commit(shop, "Look up the coupon", queries=4)
    _add_files_to_read(shop)
    with pytest.MonkeyPatch.context() as patch:
        _work_in(shop, patch)
        for revision in "v1.0", "main":
            outcome = CliRunner().invoke(app, ["run", revision], catch_exceptions=False)
            assert outcome.exit_code == 0, outcome.output
    return folder


@pytest.fixture
def shop(template, tmp_path, monkeypatch):
    """A copy of the project, as the current folder."""
    copy = shutil.copytree(template, tmp_path / "copy") / "shop"
    _work_in(copy, monkeypatch)
    return copy
