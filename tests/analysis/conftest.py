import pytest

from perfboard.store import Store
from tests.analysis.support import Nightly


@pytest.fixture
def nightly():
    with Store(":memory:") as store:
        yield Nightly(store)
