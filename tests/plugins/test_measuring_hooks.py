"""Plugins' suites, collectors, machine facts and executors, in real runs."""

import signal

import pytest

from perfboard.results.runfile import read_run
from tests.cli.histories import SUITE, as_json
from tests.made import git

CALLED = """
import pytest
def leaf(): pass
def three(): leaf(), leaf()
def test_calls(benchmark): benchmark(three)
def test_memory(benchmark): benchmark.pedantic(bytearray, (1_000_000,))
def test_set_up(benchmark): benchmark.pedantic(three, setup=leaf)
def test_once(benchmark): benchmark.pedantic([1].pop)
def test_own(perf): perf.record("good", 5)
def test_fails(benchmark): assert benchmark(three)
def test_idle(perf): pass
"""
COLLECTORS = """
from perfboard.results import Metric
def good(benchmark): return [Metric("good", len(benchmark.metrics), "", "lower", True)]
def half(benchmark):
    yield Metric("half", 1, "", "lower", True)
    sys.exit(1)
"""


def test_collectors_and_facts_add_to_a_run_and_broken_ones_are_named_once(perfboard, install, history, monkeypatch):
    offers = "[Offer('good', good), Offer('unasked', half, optional=True)]"
    install("fine", COLLECTORS, collectors=offers, machine_facts="[Offer('rack', lambda: ' B\\n7 ')]")
    install("late", COLLECTORS, collectors="[Offer('half', half)]")
    install("odd", collectors="[Offer('odd', lambda _: [3])]", machine_facts="[Offer('list', list)]")
    install("dead", "raise OSError")
    settings = '[tool.perfboard]\ncollectors = ["good", "half", "odd", "python_calls", "peak_memory", "of_dead"]'
    history.add(files={"test_work_py": CALLED, "pyproject_toml": settings})
    outcome = perfboard("run", "--output=run.json", "--pytest=--benchmark-max-time=0.001", status=3)
    named = [line.split()[2] for line in outcome.stderr.splitlines() if line.startswith("warning: plugin")]
    assert sorted(named) == ["dead", "late", "odd"]
    run = read_run(history.folder / "run.json")
    found = {r.benchmark.split("test_")[-1]: {m.name: m.value for m in r.metrics} for r in run.results}
    assert (found["calls"]["python_calls"], found["calls"]["good"]) == (3, 1)
    assert 1_000_000 <= found["memory"]["peak_memory"] < 1_010_000
    assert (found["set_up"]["python_calls"], set(found["once"])) == (3, {"time", "good"})
    assert (found["own"], set(found["fails"]), found["idle"]) == ({"good": 5}, {"time"}, {})
    assert (run.facts["rack"], "kernel" in run.facts, "list" in run.facts) == ("B 7", True, False)


def test_a_plain_pytest_session_names_a_broken_plugin_and_refuses_a_wrong_name(install, pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p benchmark -p perfboard")
    install("late", COLLECTORS, collectors="[Offer('half', half), Offer('good', good)]")
    pytester.makepyfile(test_a="def test_a(perf): perf.record('n', 1)\ndef test_b(perf): perf.record('n', 1)")
    outcome = pytester.runpytest_subprocess("--perfboard-output=run.json")
    assert (outcome.ret, "\n".join(outcome.outlines + outcome.errlines).count("plugin late")) == (0, 1)
    assert [metric.name for metric in read_run(pytester.path / "run.json").results[0].metrics] == ["n", "good"]
    monkeypatch.setenv("PERFBOARD_COLLECTORS", "good,python_call")
    outcome = pytester.runpytest_subprocess("--perfboard-output=run.json")
    assert "there is no collector python_call; there are python_calls" in outcome.stderr.str()


def test_a_plugins_suite_is_run_by_name(perfboard, install, history, site):
    (site / "theirs").mkdir()
    (site / "theirs" / "pytest.ini").write_text("[pytest]")
    (site / "theirs" / "test_theirs.py").write_text(
        "import work\ndef test_a(perf): perf.record('n', work.ROWS, exact=True)"
    )
    install("suite", "import pathlib", suites="[Offer('theirs', pathlib.Path(__file__).parent / 'theirs')]")
    history.add(files={"pyproject_toml": '[tool.perfboard]\nsuites = ["@theirs"]'})
    assert as_json(perfboard, "run")["measured"] == 1
    history.add(ROWS=6)
    (worse,) = as_json(perfboard, "check", "@theirs", "--base=HEAD~", "--exact-only", status=1)["measures"]
    assert (worse["benchmark"], worse["base"], worse["head"]) == ("test_theirs.py::test_a", 5, 6)
    assert "there is no suite theis; there are built-in, " in perfboard("run", "@theis", status=2).stderr


# Each of two commits waits for the other to start.
MEETING = """
import time
def test_meet(perf):
    note("meet")
    while len({line.split()[0] for line in open(os.environ["CALLS"])}) < 2: time.sleep(0.01)
    perf.record("seconds", 0.5)
"""


def test_commits_are_measured_at_once_only_if_nothing_is_timed(perfboard, history):
    history.add(files={"test_work_py": SUITE + MEETING})
    history.add(), history.add(QUERIES=2)
    found = as_json(perfboard, "run", "HEAD~2..HEAD", "--exact-only", "--executor=local://2")
    assert [(run["commit"], run["measured"]) for run in found["runs"]] == [(sha, 2) for sha in history.shas[1:]]
    assert found["runs"][0]["skipped"] == [{"benchmark": "test_work.py::test_meet", "reason": "timing is switched off"}]
    assert [alert["commit"]["sha"] for alert in found["alerts"]] == history.shas[2:]
    assert as_json(perfboard, "run", "HEAD~2..HEAD", "--exact-only")["runs"] == []
    history.calls()
    assert len(as_json(perfboard, "run", "HEAD~2..HEAD", "--executor=local://2", "-k", "not meet")["runs"]) == 2
    assert history.calls() == ["1 queries", "1 rows", "2 queries", "2 rows"]
    assert len(git(history.folder, "worktree", "list").splitlines()) == 1


def test_an_interruption_ends_every_parallel_job_and_the_run_resumes(perfboard, history):
    history.add(3)
    history.stop_at(1, "rows", signal.SIGTERM)
    perfboard("run", "HEAD~2..HEAD", "--exact-only", "--executor=local://2", status=130)
    assert len(git(history.folder, "worktree", "list").splitlines()) == 1
    history.calls()
    assert len(as_json(perfboard, "run", "HEAD~2..HEAD", "--exact-only")["runs"]) == 2
    assert [call for call in history.calls() if call.startswith("1")] == ["1 rows"]


EXECUTORS = """
import pickle
def twice(jobs, address):
    assert address == "me:s3cret@there"
    for job in reversed(jobs):
        assert [name for name in dir(job) if not name.startswith("_")] == ["commit", "is_timed"]
        assert b"results.db" not in (sent := pickle.dumps(job))
        yield from [pickle.loads(pickle.dumps(pickle.loads(sent)()))] * 2
def lost(jobs, address):
    raise OSError(address)
"""


def test_a_plugins_executor_gets_jobs_that_travel_and_each_is_stored_once(perfboard, install, history):
    install("far", EXECUTORS, executors="[Offer('twice', twice), Offer('lost', lost)]")
    history.add(3)
    said = perfboard("run", "HEAD~2..HEAD", "--executor=lost://me:s3cret@there", status=3).stderr
    assert "plugin far (far-package) is broken: in its executor lost: OSError\n" in said
    assert "error: the executor lost left 2 of 2 commits unmeasured" in said
    (history.folder / "pyproject.toml").write_text('[tool.perfboard]\nexecutor = "twice://me:s3cret@there"')
    assert [run["commit"] for run in as_json(perfboard, "run", "HEAD~2..HEAD")["runs"]] == history.shas[:0:-1]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["HEAD", "--executor=dusk://me:s3cret@there"], "there is no executor dusk; there are local"),
        (["HEAD", "--executor=me:s3cret@there"], "an executor is NAME or NAME://ADDRESS"),
        (["HEAD", "--executor=local://0"], "local:// takes a number of processes"),
        (["--executor=local"], "--executor runs commits"),
    ],
)
def test_a_wrong_executor_is_one_line(perfboard, site, history, arguments, said):
    history.add()
    (line,) = perfboard("run", *arguments, status=2).stderr.splitlines()
    assert said in line
    assert "s3cret" not in line
