"""`perf.import_time` times an import in fresh processes."""

import pytest

from perfboard.plugins.import_time.timer import ImportTimer
from perfboard.results.runfile import read_run

SUITE = """
import pytest, shop
@pytest.mark.benchmark(min_rounds=2, max_time=0.001)
def test_import(perf): perf.import_time("shop")
"""
SHOP = """
import os, sys
with open("imports", "a") as log:
    print(os.getpid(), os.path.exists(__cached__), sys.argv == [""], file=log)
"""


def test_each_sample_is_a_fresh_process_with_cached_bytecode(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("PERFBOARD_COLLECTORS", "python_calls,peak_memory")
    pytester.makepyfile(**{"src/shop": SHOP, "test_it": SUITE})
    # This clock gives one second for the import, so anything that included Python's start would show.
    pytester.makepyfile(
        sitecustomize="import sys, time\nif sys.flags.safe_path: time.perf_counter = iter([5., 6.]).__next__"
    )
    flags = "-p", "benchmark", "-p", "perfboard", "-o", "pythonpath=src", "--perfboard-output=run.json"
    assert pytester.runpytest_subprocess(*flags).ret == 0
    ((metric,),) = (result.metrics for result in read_run(pytester.path / "run.json").results)
    assert (metric.name, metric.samples) == ("time", (1.0, 1.0))
    _, *children = (line.split() for line in (pytester.path / "imports").read_text().splitlines())
    assert len({process for process, *_ in children}) == len(children) > 2
    assert all(facts == ["True", "True"] for _, *facts in children)


@pytest.mark.parametrize(
    ("module", "source", "message"),
    [
        ("absent", "", "cannot time the import of absent: ModuleNotFoundError: No module named 'absent'"),
        ("broken", "x = 1\n1 / 0", r'(?s)of broken: ZeroDivisionError: division by zero\n.*broken.py", line 2'),
        ("broken", "raise SystemExit", "of broken: Python stopped with status 0"),
        ("broken", "import os; os.kill(os.getpid(), 9)", "of broken: Python was killed by SIGKILL"),
        ("os", "", "of os: Python imports it at its own start"),
    ],
)
def test_a_module_that_cannot_be_timed_says_why(tmp_path, monkeypatch, module, source, message):
    (tmp_path / "broken.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match=message):
        ImportTimer(module).warm_up()


@pytest.mark.parametrize("name", ["json; print(1)", "", ".cart", "-c", "shop/cart.py", pytest])
def test_only_a_name_is_accepted(name):
    with pytest.raises((ValueError, TypeError), match="needs a module's"):
        ImportTimer(name)
