import dataclasses
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

import perfboard
from perfboard.cli.main import app
from perfboard.config import load_config
from perfboard.runner.check.driver import run_check
from perfboard.runner.check.preparation import CheckRequest
from perfboard.runner.sessions.measure import measure
from perfboard.runner.sides import side as sides
from perfboard.runner.sides.inventory import Inventory
from perfboard.store import ResultStore
from tests.made import git

COUNTING = """import pkg

def test_calls(perf):
    perf.record("calls", pkg.CALLS, unit="count", exact=True)
    perf.artifact("plan", "call\\n" * pkg.CALLS)
"""
# Benchmarks whose clock is the work that they do, so that no test depends on this machine's speed.
CLOCKED = """import pkg, pytest
now = 0.0
def work(amount):
    global now
    now += amount
pytestmark = pytest.mark.benchmark(timer=lambda: now)
"""


class Repository:
    def __init__(self, folder):
        self.folder = self.root = folder  # the project's root may be moved further in
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init")

    def git(self, *arguments):
        return git(self.folder, *arguments)

    def write(self, files):
        """None removes a file."""
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).unlink() if text is None else (self.folder / name).write_text(text)

    def commit(self, files, message="A change"):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def propose(self, base, head, message="A proposal"):
        self.commit(base, "The base")
        self.git("checkout", "-b", "topic")
        return self.commit(head, message)

    def check(self, ref="main", **request):
        return run_check(load_config(self.root), CheckRequest(ref, **request))

    def inventory(self):
        return Inventory(load_config(self.root))

    def command(self, *arguments):
        return CliRunner().invoke(app, ["check", *arguments], catch_exceptions=False)

    def is_tidy(self):
        left = list(Path(tempfile.gettempdir()).glob("perfboard-side-*"))
        return len(self.git("worktree", "list").splitlines()) == 1 and not left


class Index:
    """A folder of wheels, which is all that pip can reach, and the folder of packages that the user has installed."""

    def __init__(self, folder, site):
        self.folder, self.site = folder, site

    def publish(self, name, version, code, *requirements, module=None):
        about = f"{name}-{version}.dist-info/"
        needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requirements)
        files = {
            f"{module or name}.py": code,
            about + "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
            about + "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        with zipfile.ZipFile(path := self.folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for file, text in (files | {about + "RECORD": "".join(f"{file},,\n" for file in files)}).items():
                wheel.writestr(file, text)
        return path

    def install(self, name, version):
        for old in *self.site.glob(f"{name}-*.dist-info"), *self.site.glob("__pycache__"):
            shutil.rmtree(old)
        with zipfile.ZipFile(self.folder / f"{name}-{version}-py3-none-any.whl") as wheel:
            wheel.extractall(self.site)
        importlib.invalidate_caches()


def check_by_pytest(*arguments):
    command = [sys.executable, "-m", "pytest", "--perfboard-check=main", *arguments]
    variables = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""}
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def store_run(repo, **changes):
    config = load_config(repo.root)
    with sides.checkout_side(repo.inventory()) as side, ResultStore(config.db_to_write()) as store:
        store.add(dataclasses.replace(measure(config, side, ["."]), **changes))


def moves(check):
    return [(m.benchmark.rpartition("::")[2], m.base, m.head, str(m.word)) for m in check.comparison.rows]


def listing(check):
    return {entry.benchmark.rpartition("::")[2]: str(entry.kind) for entry in check.comparison.events}


@pytest.fixture
def repo(request, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("PERFBOARD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(Path(perfboard.__file__).parents[1]))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # which halves the time that a session takes
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    repository = Repository(tmp_path / getattr(request, "param", "a project"))
    monkeypatch.chdir(repository.folder)
    return repository


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed packages, which this process and its children see."""
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(f"import site; site.addsitedir({str(folder)!r})")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([os.environ["PYTHONPATH"], str(folder)]))
    monkeypatch.syspath_prepend(folder)
    return folder


@pytest.fixture
def index(tmp_path, site, monkeypatch):
    (tmp_path / "wheels").mkdir()
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    return Index(tmp_path / "wheels", site)
