import pytest

from perfboard.analysis.project import Project
from perfboard.store import ResultStore
from tests.analysis.support import Nightly


@pytest.fixture
def nightly():
    with ResultStore(":memory:") as store:
        yield Nightly(store)


@pytest.fixture
def project(tmp_path):
    with ResultStore(tmp_path / "db") as store:

        def holding(*runs, branch=None):
            for one in runs:
                store.add(one)
            return Project(store, "p", branch)

        yield holding
