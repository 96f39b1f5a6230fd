import pytest

from perfboard.store import ResultStore
from tests.analysis.support import Nightly


@pytest.fixture
def nightly():
    with ResultStore(":memory:") as store:
        yield Nightly(store)
