import itertools
import shutil

import pytest

from perfboard.store import ResultStore
from tests.made import commit_files, git
from tests.sync.support import Job


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """To be copied, which is quicker than migrating."""
    with ResultStore(path := tmp_path_factory.mktemp("empty") / "results.db"):
        return path


@pytest.fixture
def job(tmp_path, monkeypatch, empty_store):
    """Makes a runner with an empty store, whose history is in a folder."""
    numbers = itertools.count()

    def new(settings=""):
        (folder := tmp_path / f"job{next(numbers)}").mkdir()
        shutil.copytree(empty_store.parent, folder / ".perfboard")
        sync = 'sync = { folder = "../history" }'
        (folder / "pyproject.toml").write_text(f'[tool.perfboard]\nproject = "p"\n{sync}\n{settings}')
        return Job(folder, monkeypatch)

    return new


@pytest.fixture
def origin(tmp_path):
    (source := tmp_path / "source").mkdir()
    commit_files(source, "first", pyproject_toml='[project]\nname = "p"', a_txt="1")
    commit_files(source, "second", a_txt="2")
    git(tmp_path, "clone", "--bare", "source", "origin.git")
    return tmp_path / "origin.git"


@pytest.fixture
def clone(tmp_path, origin, monkeypatch):
    """Makes a runner with a shallow clone, in which git has no identity and may not guess one."""
    numbers = itertools.count()

    def new():
        name = f"clone{next(numbers)}"
        git(tmp_path, "clone", "--depth=1", "--config=user.useConfigOnly=true", origin.as_uri(), name)
        return Job(tmp_path / name, monkeypatch)

    return new
