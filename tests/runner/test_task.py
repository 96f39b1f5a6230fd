"""What a task sends to other machines, and what it makes of a commit that pytest refuses."""

import pickle

import pytest

from perfboard.config import load_config
from perfboard.runner.errors import BuildError
from perfboard.runner.task import MeasurementTask
from tests.runner.conftest import COUNTING


def test_a_pickled_task_has_no_store_logger_or_database_address(tmp_path, capsys):
    config = load_config(tmp_path, "postgresql://user:word@host/db")
    task = MeasurementTask(config, store="a store", variant="v", log=lambda message: print(message))
    copy = pickle.loads(pickle.dumps(task))
    copy.log("unheard")
    assert (copy.store, copy.config.db, copy.variant, capsys.readouterr().out) == (None, "", "v", "")


def test_a_conftest_that_fails_with_a_long_traceback_is_the_commits_fault(repo):
    calls = "".join(f"def f{depth}():\n    f{depth + 1}()\n" for depth in range(20))
    sha = repo.commit({"test_it.py": COUNTING, "conftest.py": f"{calls}f0()"})
    with pytest.raises(BuildError, match=r"^conftest\.py does not import: NameError: name 'f20' is not defined"):
        MeasurementTask(load_config(repo.root), store=None).measure_at(sha, own_benchmarks=True)
