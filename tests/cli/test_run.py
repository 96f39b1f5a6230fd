"""`perfboard run` over a history, on real repositories."""

import signal
import subprocess
import sys

import pytest

from perfboard.cli import run_stages
from perfboard.cli.progress import ProgressMeter
from perfboard.config import load_config
from perfboard.results.runfile import read_run
from perfboard.runner import machine
from perfboard.runner.git.history import every_nth
from perfboard.runner.project.suites import built_in_suites, suite_paths
from perfboard.runner.sessions.journal import Progress
from perfboard.store import ResultStore
from tests import made
from tests.cli.histories import SUITE, History, as_json


@pytest.fixture
def history(tmp_path, monkeypatch):
    monkeypatch.setattr(run_stages, "busy_warning", lambda: "the machine is busy")
    return History(tmp_path, monkeypatch)


def stored(folder):
    with ResultStore(folder / ".perfboard" / "results.db", create=False) as store:
        return list(store.each_run())


def test_a_nightly_measures_what_is_new_and_narrows_each_alert(perfboard, history, tmp_path, monkeypatch):
    history.add(2)
    culprit = history.add(QUERIES=3)
    history.add()
    second = history.add(ROWS=6)
    made.git(tmp_path, "checkout", "-b", "topic")
    side = history.add(QUERIES=50)
    (tmp_path / "work.py").write_text("local edits")
    monkeypatch.setenv("GITHUB_REF_NAME", "main")

    outcome = perfboard("run", "--new", "--every", 4, "--bisect")
    assert history.commits_run()[:2] == [0, 4]
    assert f"The cause is {culprit[:8]}  change 2" in outcome.stdout
    assert f"The cause is {second[:8]}  change 4" in outcome.stdout  # the alert had two
    assert outcome.stderr.count("warning: the machine is busy") == 1
    assert "[2/2] about " in outcome.stderr
    assert "nothing new" in perfboard("run", "--new", "--every", 4, "--bisect").stderr
    assert history.calls() == []

    assert as_json(perfboard, "run", "topic")["commit"] == side
    alerts = as_json(perfboard, "alerts", status=1)["alerts"]  # the side branch stays out of the history
    assert [(alert["since"], alert["until"]) for alert in alerts] == [
        (history.shas[1], culprit),
        (history.shas[3], second),
    ]
    assert (tmp_path / "work.py").read_text() == "local edits"
    assert len(made.git(tmp_path, "worktree", "list").splitlines()) == 1


def test_a_commit_that_does_not_build_is_no_regression_and_is_tried_once(perfboard, history, tmp_path):
    made.git(tmp_path, "init", "--initial-branch=trunk")
    history.add(files={"conftest_py": "import work"})
    broken = history.add(code="import nowhere")
    history.add()
    said = perfboard("run", "--new", status=3).stdout
    assert f"skipped the commit {broken[:8]}: conftest.py does not import: ModuleNotFoundError" in said
    assert "0 open, in 2 measured commits of trunk" in perfboard("alerts").stdout
    assert as_json(perfboard, "run", "--new")["runs"] == []
    assert [run["commit"] for run in as_json(perfboard, "run", "HEAD~2..", status=3)["runs"]] == [broken]


def test_commits_from_before_the_suite_get_the_checkouts(perfboard, history):
    suite = history.files.pop("test_work_py")
    first = history.add()
    history.add(files={"test_work_py": suite})
    assert as_json(perfboard, "run", "--commit", first)["measured"] == 2
    assert history.commits_run() == [0]


@pytest.mark.slow
def test_a_killed_run_resumes(perfboard, history, tmp_path, monkeypatch):
    # Both processes must see the same packages, and setuptools adds its own once another test has imported it.
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if not folder.endswith("_vendor")])
    # The pause lets perfboard read the first result, which kill -9 gives it no time for.
    history.files["test_work_py"] = SUITE.replace(
        "        os.kill", "        __import__('time').sleep(2)\n        os.kill"
    )
    history.add(3)
    history.stop_at(2, "rows", signal.SIGKILL)
    stopped = subprocess.run([sys.executable, "-m", "perfboard", "run", "HEAD~2..HEAD"], capture_output=True)
    assert stopped.returncode == -signal.SIGKILL
    assert history.calls() == ["1 queries", "1 rows", "2 queries", "2 rows"]
    assert "Resuming" in perfboard("run", "HEAD~2..HEAD").stderr
    assert history.calls() == ["2 rows"]
    assert [(run.commit.sha, run.measured, run.branch) for run in stored(tmp_path)] == [
        (sha, 2, "main") for sha in history.shas[1:]
    ]


def test_an_interrupted_run_is_not_resumed_on_other_code(perfboard, history, tmp_path):
    history.add()
    history.stop_at(0, "rows", signal.SIGTERM)
    assert "Interrupted" in perfboard("run", "--output", "part.json", status=130).stderr
    assert [result.benchmark for result in read_run(tmp_path / "part.json").results] == ["test_work.py::test_queries"]
    (tmp_path / "work.py").write_text("NUMBER, QUERIES, ROWS = 7, 2, 5")
    perfboard("run")
    assert history.calls() == ["0 queries", "0 rows", "7 queries", "7 rows"]


def test_shards_merge_and_together_show_what_is_gone(perfboard, history):
    history.add()
    perfboard("run")
    history.add(files={"test_work_py": SUITE.partition("def test_rows")[0]})
    assert as_json(perfboard, "run", "--new", "--shard", "2/2")["alerts"] == []
    (alert,) = as_json(perfboard, "run", "--new", "--shard", "1/2")["alerts"]
    assert [(found["kind"], found["benchmark"]) for found in alert["findings"]] == [
        ("missing", "test_work.py::test_rows")
    ]
    perfboard("run", "--new")
    assert history.calls() == ["0 queries", "0 rows", "1 queries"]


def test_a_filtered_run_stands_neither_for_another_shard_nor_for_the_whole(perfboard, history):
    history.add(files={"test_work_py": SUITE + "def test_slow(perf): perf.record('n', 1)"})
    for shard in "1/2", "2/2", "2/2":
        perfboard("run", "--new", "-k", "not slow", "--shard", shard)
    assert sorted(history.calls()) == ["0 queries", "0 rows"]
    assert as_json(perfboard, "run", "--new")["measured"] == 3


@pytest.mark.parametrize(
    ("settings", "said"),
    [("[broken", "pyproject.toml: "), ("[tool.pytest.ini_options]\naddopts = '--gone'", "pytest does not know --gone")],
)
def test_a_commit_whose_settings_do_not_load_is_skipped(perfboard, history, settings, said):
    sound = history.files["pyproject_toml"]
    broken = history.add(files={"pyproject_toml": settings})
    history.add(files={"pyproject_toml": sound})
    assert as_json(perfboard, "run", broken, status=3)["problem"].startswith(said)


def test_a_project_without_settings_has_its_own_benchmarks_measured(perfboard, history):
    del history.files["pyproject_toml"]
    history.add()
    assert "Measuring the project's own benchmarks" in perfboard("run").stderr
    assert history.calls() == ["0 queries", "0 rows"]


def test_the_built_in_suites_are_the_last_resort(tmp_path):
    def chosen(settings=""):
        (tmp_path / "pyproject.toml").write_text(f"[tool.perfboard]\n{settings}")
        return suite_paths(load_config(tmp_path))

    commands = "commands = [{ name = 'a', run = 'true' }]"
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv" / "test_theirs.py").write_text("def test_a(benchmark): pass")
    (tmp_path / "test_plain.py").write_text("def test_perf(benchmark_data): 'no benchmark, this'")
    assert (chosen(), chosen(commands)) == ([str(built_in_suites())], [str(tmp_path / "pyproject.toml")])
    (tmp_path / "test_timed.py").write_text("def test_a(\r\n    size: int,\r\n    benchmark,\r\n): pass")
    assert chosen() == chosen(commands) == [str(tmp_path)]


def test_a_shallow_clone_is_noticed(perfboard, history, tmp_path, monkeypatch):
    first = history.add()
    history.add(2)
    made.git(tmp_path, "clone", "--depth=1", tmp_path.as_uri(), "clone")
    monkeypatch.chdir(tmp_path / "clone")
    for arguments in ["run", f"{first}..HEAD"], ["run", "HEAD~1"], ["bisect", "test_rows", first, "HEAD"]:
        assert "git fetch --unshallow" in perfboard(*arguments, status=2).stderr


def test_a_mistake_is_one_line(perfboard, history):
    history.add(3)
    for arguments, said in [
        (["nothing"], "there is no suite at nothing, and no such commit"),
        (["HEAD..nothing"], "nothing is not a commit"),
        (["HEAD..HEAD~1"], "has no commits"),
        (["HEAD~1...HEAD"], "two dots"),
        (["--commit=--all"], "--all is not a commit"),
        (["--every", 2], "give a range"),
        (["--shard", "3/2"], "--shard takes i/n"),
        (["--timeout", "nan"], "--timeout takes a number of seconds"),
        (["HEAD~2..HEAD", "--output", "run.json"], "--output names one file"),
    ]:
        (line,) = perfboard("run", *arguments, status=2).stderr.splitlines()
        assert said in line


def test_every_nth_commit_counts_from_the_newest_and_from_those_that_are_measured():
    assert every_nth("abcdefgh", 3) == list("beh")
    assert every_nth("abcdefghi", 3, done="beh") == ["i"]
    assert every_nth("abcd", 1, done="bd") == ["a", "c"]


def test_the_time_left_follows_the_pace_of_benchmarks_and_of_commits():
    times, lines = iter([0, 0, 100, 110, 140, 150]), []
    meter = ProgressMeter(3, lambda share, line: lines.append(line), lambda: next(times))
    meter.start_commit(0, "first")
    meter(Progress(0, 4, "a"))
    meter(Progress(1, 4, "b"))
    meter.start_commit(1, "second")
    assert lines == [
        "[1/3] first",
        "[1/3] benchmark 1 of 4: a",
        "[1/3] about 5 min left; benchmark 2 of 4: b",  # 30 s of this commit, and two more of 140 s
        "[2/3] about 5 min left; second",
    ]


@pytest.mark.parametrize(("working", "said"), [(2, None), (90, "the machine is busy: other work takes 0.9 of 2 cores")])
def test_a_busy_machine(monkeypatch, working, said):
    later = {"cpu0": [working, 0, 0, 100 - working, 0, 0, 0, 0], "cpu1": [0, 0, 0, 100, 0, 0, 0, 0]}
    monkeypatch.setattr(machine, "_read_ticks", iter([dict.fromkeys(later, [0] * 8), later]).__next__)
    warning = machine.busy_warning()
    assert (warning and warning.partition(",")[0]) == said
