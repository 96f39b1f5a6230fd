"""What was not compared does not pass, and a pull request cannot excuse itself."""

import json
from pathlib import Path

import pytest

from perfboard.analysis.check.coverage import lost_metrics
from perfboard.exit_status import Exit
from perfboard.policy import Policy
from perfboard.report.comparison_text import headline
from tests import made
from tests.runner.conftest import CLOCKED, COUNTING, check_by_pytest, listing, moves

STEADY = "def test_steady(perf):\n    perf.record('rows', 1, exact=True)\n"
BASE = {"pkg/__init__.py": "CALLS = 1\n", "tests/test_it.py": COUNTING, "tests/test_steady.py": STEADY}
WORSE = {"pkg/__init__.py": "CALLS = 2\n"}


@pytest.mark.parametrize(
    "change",
    [
        {"tests/test_it.py": "import pytest\n" + COUNTING.replace("def ", "@pytest.mark.skip\ndef ")},
        {"tests/test_it.py": "import pytest\npytest.importorskip('absent')\n" + COUNTING},
        {"tests/test_it.py": "def test_calls(perf): pass"},
        {"pytest.ini": "[pytest]\naddopts = -k steady"},
    ],
    ids=["mark", "module", "measures nothing", "deselected"],
)
def test_a_benchmark_that_only_the_head_skips_is_no_pass_unless_accepted(repo, change):
    repo.propose(BASE, WORSE | change)
    check = repo.check()
    assert (check.status, listing(check)) == (Exit.FAILED, {"test_calls": "skipped"})
    assert headline(check) == "1 benchmark may have regressed, compared 1 of 2 benchmarks, 1 newly skipped"
    assert repo.check(accept=["test_calls"]).status is Exit.CLEAN


def test_a_benchmark_that_both_sides_skip_passes_and_removed_ones_stand_in_the_headline(repo):
    skipped = "import pytest\ndef test_gpu(perf): pytest.skip('no GPU')\n"
    settings = "[tool.perfboard]\nsuites = {}\nretired = {}"
    base = {"pyproject.toml": settings.format(["tests", "speed"], []), "speed/test_more.py": STEADY}
    head = {"pyproject.toml": settings.format(["tests"], ["*"]), "tests/test_it.py": None}
    repo.propose(BASE | base | {"tests/test_gpu.py": skipped}, head)
    check = repo.check()
    assert (check.status, headline(check)) == (Exit.CLEAN, "no regressions, compared 1 of 2 benchmarks, 2 removed")


def test_a_benchmark_that_fails_at_the_base_alone_is_no_pass_but_a_new_one_is(repo):
    repo.propose(BASE | {"pkg/__init__.py": ""}, WORSE)
    check = repo.check()
    assert (check.status, listing(check)) == (Exit.FAILED, {"test_calls": "not compared"})
    repo.git("branch", "--force", "main", repo.commit({}))
    repo.commit(
        {"pkg/new.py": "CALLS = 1", "tests/test_new.py": COUNTING.replace("import pkg", "import pkg.new as pkg")}
    )
    check = repo.check()
    assert (check.status, headline(check)) == (Exit.CLEAN, "no regressions, compared 2 of 3 benchmarks")


def test_a_test_id_is_one_benchmark_and_a_case_that_the_code_renames_is_no_pass(repo):
    suite = """import pkg, pytest
@pytest.mark.parametrize("calls", [pkg.CALLS], ids=["default"])
def test_named(perf, calls): perf.record("calls", calls, exact=True)
@pytest.mark.parametrize("calls", [pkg.CALLS])
def test_numbered(perf, calls): perf.record("calls", calls, exact=True)
"""
    repo.propose(BASE | {"tests/test_it.py": suite}, WORSE)
    check = repo.check(accept=["test_named"])
    assert moves(check)[0] == ("test_named[default]", 1, 2, "worse")
    assert (check.status, listing(check)["test_numbered[2]"]) == (Exit.FAILED, "not compared")


@pytest.mark.parametrize(
    ("name", "status", "listed"),
    [("test_calls", 1, {}), ("test_lookups", 3, {"test_lookups": "not compared", "test_calls": "removed"})],
)
def test_a_benchmark_that_is_moved_or_renamed_with_its_code_is_no_pass(repo, name, status, listed):
    moved = "from pkg import NEW\n" + COUNTING.replace("test_calls", name)
    repo.propose(BASE, {"pkg/__init__.py": "CALLS = NEW = 2", "tests/test_it.py": None, "bench/test_new.py": moved})
    check = repo.check()
    assert (check.status, listing(check)) == (status, listed)


@pytest.mark.parametrize(
    ("imported", "status"),
    [("pkg.new", 3), ("new_helper", 0), ("pkg.new, pytest; pytestmark = pytest.mark.perf(version=2)", 0)],
    ids=["new code", "new helper", "new version"],
)
def test_the_bases_own_benchmark_is_no_baseline_for_one_of_another_size(repo, imported, status):
    suite = COUNTING.replace("pkg.CALLS,", "pkg.CALLS * {},")
    head = {"tests/test_it.py": f"import {imported}\n" + suite.format(5), "tests/new_helper.py": "", "pkg/new.py": ""}
    repo.propose(BASE | {"tests/test_it.py": suite.format(100)}, head)
    assert repo.check().status == status


def test_an_edit_that_turns_a_metric_round_is_no_pass(repo):
    repo.propose(BASE, WORSE | {"tests/test_it.py": COUNTING.replace("exact=True", "exact=True, better='higher'")})
    assert repo.check().status is Exit.FAILED


def test_a_benchmark_that_only_the_base_skips_is_no_pass(repo):
    suite = "import pytest\n" + COUNTING.replace("def ", "@pytest.mark.skipif(pkg.CALLS == 1, reason='')\ndef ")
    repo.propose(BASE | {"tests/test_it.py": suite}, WORSE)
    assert repo.check().status is Exit.FAILED


def test_a_metric_that_the_head_no_longer_gives_is_no_pass(repo):
    suite = "import pkg\ndef test_calls(perf):\n    for name in pkg.COUNTERS: perf.record(name, 1, exact=True)"
    repo.propose({"pkg.py": "COUNTERS = 'ab'", "test_it.py": suite}, {"pkg.py": "COUNTERS = 'ac'"})
    check = repo.check()
    assert (check.status, check.comparison.events[0].reason) == (
        Exit.FAILED,
        "the head does not record b as the base does",
    )


def test_a_compiled_function_may_rename_an_argument():
    old, new = (
        made.result(made.exact(4, "vector_factor"), made.exact(4, f"vector_factor[{name}]"), compiler="perfboard")
        for name in "xy"
    )
    assert list(lost_metrics("b", old, new, Policy())) == []
    assert len(list(lost_metrics("b", old, made.result(), Policy()))) == 1


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ("", "thresholds = [{tolerance = 9}]", 1),
        ("", "thresholds = [{gates = false}]", 1),
        ("", "aliases = {'tests/test_it.py::test_calls' = 'tests/test_steady.py::test_steady'}", 1),
        ("thresholds = [{tolerance = 9}]", "", 1),
        ("thresholds = [{tolerance = 9}]", "thresholds = [{tolerance = '500%'}]", 0),
    ],
)
def test_the_stricter_of_the_two_sides_settings_judges(repo, before, after, status):
    table = "[tool.perfboard]\n"
    repo.propose(BASE | {"pyproject.toml": table + before}, WORSE | {"pyproject.toml": table + after})
    assert repo.check().status == status


def test_a_collector_that_the_head_drops_still_judges_it_within_its_tolerance(repo):
    suite = "import pkg\ndef work(calls):\n    for _ in range(calls): abs(0)\n"
    suite += "def test_more(perf): perf(work, 1000 * pkg.CALLS)\ndef test_little(perf): perf(work, 1000 + pkg.CALLS)"
    settings = "[tool.perfboard]\ncollectors = ['python_calls']"
    repo.propose({"pkg.py": "CALLS = 1", "test_it.py": suite, "pyproject.toml": settings}, {"pkg.py": "CALLS = 2"})
    repo.commit({"pyproject.toml": ""})
    assert moves(repo.check(exact_only=True)) == [
        ("test_more", 1001, 2001, "worse"),
        ("test_little", 1002, 1003, "same"),
    ]


def test_both_sides_have_one_hash_seed_and_one_order(repo, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "random")
    suite = """import pytest
seen = []
@pytest.mark.parametrize("number", range(20))
def test_it(perf, number):
    seen.append(number)
    perf.record("place", len(seen), exact=True)
    perf.record("hash", hash(str(number)) % 1000, exact=True)
"""
    shuffle = "import random\ndef pytest_collection_modifyitems(items): random.shuffle(items)"
    repo.propose({"test_it.py": suite, "conftest.py": shuffle}, {"README": ""})
    assert {word for *_, word in moves(repo.check())} == {"same"}


def test_an_exact_metric_that_does_not_repeat_is_named_and_fails_only_beyond_its_spread(repo, tmp_path):
    """The side's own counter gives its n-th value. `test_cached` is stable, but only after `test_fills`."""
    suite = f"""import pathlib, pkg, pytest
cache = []
@pytest.mark.parametrize("name", pkg.VALUES)
def test_varies(perf, name):
    count = pathlib.Path({str(tmp_path)!r}, name + pkg.SIDE)
    with count.open("a") as file: file.write(".")
    perf.record("n", pkg.VALUES[name][count.stat().st_size - 1], exact=True)
def test_fills(perf): perf.record("n", len(cache.append(1) or cache), exact=True)
def test_cached(perf): perf.record("n", pkg.CALLS + (0 if cache else 50), exact=True)
"""
    base = {"noise": [1, 9, 9, 9, 9, 9], "far": [1, 2, 1, 2, 1, 2], "near": [1, 5, 1, 5, 1, 5]}
    head = {"noise": [5, 5, 5, 5, 5, 5], "far": [90, 91, 90, 91, 90, 91], "near": [6, 7, 6, 7, 6, 7]}
    code = "SIDE, VALUES, CALLS = {!r}, {}, {}"
    repo.propose(
        {"pkg.py": code.format("base", base, 1), "test_it.py": suite}, {"pkg.py": code.format("head", head, 2)}
    )
    check = repo.check()
    found = {
        m.benchmark.partition("::")[2]: (str(m.verdict), m.note.startswith("unstable")) for m in check.comparison.rows
    }
    assert found == {
        "test_varies[far]": ("worse", True),
        "test_varies[near]": ("undecided", True),
        "test_varies[noise]": ("undecided", True),
        "test_cached": ("worse", False),
        "test_fills": ("same", False),
    }
    assert [entry.benchmark for entry in check.comparison.events if entry.blocks] == ["test_it.py::test_varies[near]"]


def test_a_frozen_clock_does_not_hang_a_check(repo):
    conftest = """import pytest, sys, time
@pytest.fixture(autouse=True)
def frozen(monkeypatch):
    real = time.perf_counter
    for name, module in list(sys.modules.items()):
        if not name.startswith("_pytest") and getattr(module, "__dict__", {}).get("perf_counter") is real:
            monkeypatch.setattr(module, "perf_counter", lambda: 1.0)
"""
    suite = f"{CLOCKED}\ndef test_it(benchmark): benchmark(work, pkg.CALLS)"
    settings = "[tool.perfboard]\ntimeout = 20"
    repo.propose({"pkg.py": "CALLS = 1", "test_it.py": suite, "conftest.py": conftest, "pyproject.toml": settings}, {})
    assert moves(repo.check()) == [("test_it", 1, 1, "same")]


def test_a_head_that_hangs_only_in_a_pair_fails_and_spares_the_others(repo, monkeypatch):
    monkeypatch.setattr("perfboard.runner.check.paired_timing.HUNG_MARGIN", 3)
    suite = f"{CLOCKED}\ndef test_a(perf): perf(lambda: work(pkg.run()))\ndef test_b(perf): perf(work, pkg.COST)"
    hanging = "import sys, time\nCOST = 1.1\n"
    hanging += "run = lambda: sys.modules['perfboard_boot.turns']._TURNS and time.sleep(999) or 1"
    repo.propose({"pkg.py": "COST = 1\nrun = lambda: 1", "test_it.py": suite}, {"pkg.py": hanging})
    check = repo.check()
    assert (listing(check), "timed out" in check.comparison.events[0].reason) == ({"test_a": "failing"}, True)
    assert moves(check)[0] == ("test_b", 1, pytest.approx(1.1), "slower")


def test_the_time_limit_holds_under_the_pytest_flag(repo):
    suite = "import pkg, time\ndef test_it(perf): perf.record('n', time.sleep(pkg.WAIT) or 1, exact=True)"
    settings = "[tool.perfboard]\ntimeout = 2"
    repo.propose({"pkg.py": "WAIT = 0", "test_it.py": suite, "pyproject.toml": settings}, {"pkg.py": "WAIT = 999"})
    done = check_by_pytest("--perfboard-json=report.json")
    (entry,) = json.loads(Path("report.json").read_text())["listed"]
    assert (done.returncode, entry["reason"]) == (3, "Failed: timed out after 2 s"), done.stdout
