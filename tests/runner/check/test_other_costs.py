"""A check and a bisection compare and explain memory, import time and counts of instructions."""

import pytest

from perfboard.analysis.check.coverage import lost_metrics
from perfboard.plugins.import_time.timer import ImportTimer
from perfboard.policy import Policy
from perfboard.results.profile import Cost
from perfboard.runner.bisect.request import BisectRequest
from tests.made import exact, result
from tests.runner.conftest import moves


@pytest.mark.parametrize(
    ("base", "head", "is_lost"),
    [
        (["peak_memory", "peak_memory[memray]"], ["peak_memory"], False),
        (["cpu_instructions[cpu:a]"], ["cpu_instructions[valgrind:b]"], False),
        (["cpu_instructions[cpu:a]"], ["peak_memory"], True),
        (["queries[a]"], ["queries[b]"], True),
    ],
)
def test_a_metric_that_the_head_takes_by_another_method_is_not_lost(base, head, is_lost):
    old, new = (result(*(exact(1, name) for name in names)) for names in (base, head))
    assert bool(list(lost_metrics("bench", old, new, Policy()))) == is_lost


def test_a_bisection_follows_a_metric_by_whichever_method_this_machine_has():
    request = BisectRequest("a", "b", ("bench",), (("bench", "cpu_instructions[cpu:a]"),))
    assert (request.rank("bench", "cpu_instructions[valgrind:b]"), request.rank("bench", "time")) == (0, None)


SHOP = """import mmap
def rows():
    mmap.mmap(-1, 50_000_000).close()
    kept = bytes(100_000)
    {}
    return len(kept)
def mapped():
    {}
    return rows()
"""
SUITE = """import shop
def test_rows(benchmark): benchmark.pedantic(shop.rows)
def test_mapped(benchmark): benchmark.pedantic(shop.mapped)
"""


@pytest.mark.slow
def test_a_rise_in_memory_names_its_line_whichever_peak_rose(repo, monkeypatch):
    monkeypatch.delenv("PERFBOARD_PROFILE_SECONDS")
    pytest.importorskip("memray")
    settings = (
        "[tool.perfboard]\ncollectors = ['peak_memory']\n[[tool.perfboard.thresholds]]\nmetric = 'time'\ngates = false"
    )
    base = {"shop.py": SHOP.format("pass", "pass"), "test_it.py": SUITE, "pyproject.toml": settings}
    repo.propose(base, {"shop.py": SHOP.format("more = bytes(1_000_000)", "held = mmap.mmap(-1, 30_000_000)")})
    found = {}
    for cause in repo.check().causes:
        (blame,) = (blame for blame in cause.difference.blames if blame.cost is Cost.MEMORY)
        first = blame.culprits[0]
        found[cause.benchmark] = first.function, first.hunk.line, round((first.after - first.before) / 1e6)
    assert found == {"test_it.py::test_rows": ("rows", 5, 1), "test_it.py::test_mapped": ("mapped", 8, 30)}


def test_an_import_on_a_side_loads_that_sides_code_and_no_fewer_modules(repo):
    suite = """from perfboard.plugins.import_time.timer import ImportTimer
def test_it(perf): perf.record("modules", len(ImportTimer("shop").run(is_traced=True).files), exact=True)
"""
    repo.propose({"shop.py": "", "test_it.py": suite}, {"shop.py": "import json, typing"})
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(repo.root)
        outside = len(ImportTimer("shop").run(is_traced=True).files)
    assert outside > 5
    assert moves(repo.check(exact_only=True, accept=["*"]))[0][:3] == ("test_it", 1, outside)
