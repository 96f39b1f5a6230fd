"""The collector `cpu_instructions` in real sessions."""

import os
import shutil

import pytest

from perfboard.results.runfile import read_run

SUITE = """
import os, pathlib, threading, pytest
def add(n=30_000): return sum(range(n))
@pytest.fixture(scope="session", autouse=True)
def exclusive():
    os.mkdir("lock")
    yield
    os.rmdir("lock")
@pytest.fixture(autouse=True)
def costly(benchmark):
    add(50_000)
    with open("sessions", "a") as log:
        print(os.getpid(), "valgrind" in os.environ.get("LD_PRELOAD", ""), benchmark.enabled, file=log)
def test_thread(benchmark):
    def work():
        thread = threading.Thread(target=add)
        thread.start(), thread.join()
    benchmark(work)
def test_plain(benchmark): benchmark(add)
def test_more(perf): perf(add, 30_600)
def test_mocked(benchmark, monkeypatch):
    monkeypatch.setitem(globals(), "sum", len)
    benchmark(add)
def test_set_up(benchmark): benchmark.pedantic(lambda left: add(left.pop()), setup=lambda: (([30_000],), {}))
def test_fails_there(benchmark):
    benchmark(int)
    assert benchmark.enabled
def test_no_call(perf): perf.record("rows", 1)
"""


@pytest.fixture
def record(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p benchmark -p perfboard")
    monkeypatch.setenv("PERFBOARD_COLLECTORS", "cpu_instructions")
    monkeypatch.setenv("PERFBOARD_VALGRIND", "1")
    pytester.makepyfile(test_it=SUITE)

    def run(*flags):
        outcome = pytester.runpytest_subprocess("--perfboard-output=run.json", "--benchmark-max-time=0.001", *flags)
        assert outcome.ret == 0
        return outcome, {r.benchmark.split("::test_")[1]: r for r in read_run(pytester.path / "run.json").results}

    return run


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("valgrind") or os.getenv("PERFBOARD_REQUIRE_VALGRIND")), reason="needs valgrind")
def test_valgrind_counts_only_the_call_in_one_untimed_session(record, pytester):
    _, results = record()
    metrics = {name: m for name, result in results.items() for m in result.metrics if m.exact}
    assert all(metric.name.startswith("cpu_instructions[valgrind:") for metric in metrics.values())
    shares = {name: metric.value / metrics["plain"].value for name, metric in metrics.items()}
    expected = {"plain": 1, "more": 1.02, "mocked": 0, "set_up": 1, "thread": pytest.approx(1.05, abs=0.05)}
    assert shares == pytest.approx(expected, abs=0.002)
    assert "in the counting session it failed: assert False" in results["fails_there"].reason
    assert results["no_call"].reason == ""
    sessions = set((pytester.path / "sessions").read_text().splitlines())
    assert sorted(line.split()[1:] for line in sessions) == [["False", "True"], ["True", "False"]]


def test_without_a_source_the_benchmark_is_still_timed_and_a_warning_says_why(record, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    outcome, results = record("-k", "plain")
    assert [metric.name for metric in results["plain"].metrics] == ["time"]
    assert "neither the CPU's counters (PERFBOARD_VALGRIND is set) nor valgrind (it " in results["plain"].reason
    outcome.stdout.fnmatch_lines(["warning: the collector cpu_instructions failed, first on *test_plain: it can use*"])
