"""`perfboard bisect`, and the confirming of suspected changes, on real repositories."""

import dataclasses
import math
import random
import runpy
import signal

import pytest

from perfboard.analysis.check.bisection import Mark, search
from perfboard.analysis.compare.model import MetricRow
from perfboard.analysis.series import Verdict
from perfboard.detect.two_sample import Ratio
from perfboard.report.check_file import saved_series
from perfboard.results import Metric
from perfboard.runner.check.paired_timing import PairedTiming
from perfboard.runner.git.checkout import read_checkout
from perfboard.runner.machine import this_machine
from perfboard.store import ResultStore
from tests import made
from tests.cli.histories import History, as_json

TIMED = "test_work.py::test_time"
TIMED_SUITE = "import work\ndef test_time(perf): perf.record('time', work.SECONDS, unit='s')"


@pytest.fixture
def history(tmp_path, monkeypatch):
    return History(tmp_path, monkeypatch)


@pytest.mark.slow
def test_the_planted_commit_among_64_is_found_past_a_broken_one_and_an_interruption(perfboard, history, tmp_path):
    history.add(32)
    history.add(code="def broken(")
    history.add(4)
    culprit = history.add(QUERIES=12)
    history.add(27)
    perfboard("run", history.shas[0], "HEAD")
    history.calls()

    history.stop_at(41, "queries", signal.SIGTERM)
    first = perfboard("bisect", 1, status=130)
    assert f"{history.shas[32][:8]} is skipped: test_work.py failed: SyntaxError" in first.stderr
    assert history.calls() == [f"{number} queries" for number in (64, 0, 33, 49, 41)]
    said = perfboard("bisect", 1).stdout
    assert history.commits_run() == [41, 37, 35, 36]
    assert f"The cause is {culprit[:8]}  change 37" in said
    assert "queries: worse, 1 → 12" in said
    assert "+SELECT 12 times" in said
    (alert,) = as_json(perfboard, "alerts", "--all", status=1)["alerts"]
    assert (alert["id"], alert["since"], alert["until"]) == (1, history.shas[36], culprit)
    assert made.git(tmp_path, "status", "--porcelain", "--untracked-files=no") == ""
    assert len(made.git(tmp_path, "worktree", "list").splitlines()) == 1


def test_next_to_a_commit_that_does_not_build_nobody_is_blamed(perfboard, tmp_path, monkeypatch):
    history = History(tmp_path, monkeypatch, 'setup = "! grep -q unbuildable work.py"')
    history.add()
    history.add(code="# unbuildable")
    history.add(QUERIES=2)
    found = as_json(perfboard, "bisect", "test_queries", "HEAD", "HEAD~2", status=3)
    assert (found["commit"], [commit["sha"] for commit in found["candidates"]]) == (None, history.shas[1:])
    assert "the set-up command stopped with status 1" in found["steps"][0]["why"]


def test_a_failure_is_bisected_in_a_project_without_settings(perfboard, history):
    del history.files["pyproject_toml"]
    history.add()
    culprit = history.add(ROWS=None)
    history.add()
    said = perfboard("bisect", "test_rows", "HEAD~2..").stdout
    assert f"The cause is {culprit[:8]}" in said
    assert "test_rows fails: ValueError" in said


def test_saved_answers_in_another_form_are_measured_again(perfboard, history, monkeypatch):
    history.add()
    culprit = history.add(QUERIES=2)
    monkeypatch.setattr("perfboard.runner.bisect.probes.Probes.discard", lambda probes: None)
    perfboard("bisect", "test_queries", "HEAD~1..")
    first, second = (history.folder / ".perfboard" / "resume").iterdir()
    first.write_text('{"run": {"format": "unknown"}, "ids": {}}')
    second.write_text("[]")
    history.calls()
    assert as_json(perfboard, "bisect", "test_queries", "HEAD~1..")["commit"] == culprit
    assert history.commits_run() == [1, 0]


def store_history(folder, shas, metrics, name, **fields):
    with ResultStore(folder / ".perfboard" / "results.db") as store:
        for sha, metric in zip(shas, metrics, strict=True):
            checkout = read_checkout(folder, sha=sha)
            about = {"project": "default", "machine": this_machine(), "ancestors": checkout.ancestors}
            run = made.run(checkout.commit, made.result(metric, name=name), scope=(":suites",), **about)
            store.add(dataclasses.replace(run, **{field: make(metric) for field, make in fields.items()}))


def test_a_change_that_came_with_a_package_blames_no_commit(perfboard, history, tmp_path):
    history.add(3)
    metrics = made.exact(1, "queries"), made.exact(9, "queries")
    store_history(
        *(tmp_path, history.shas[::2], metrics, "test_work.py::test_queries"),
        packages=lambda metric: {"pytest": f"0.{metric.value:.0f}"},
    )
    said = perfboard("bisect", 1, status=3).stdout
    assert "the two ends do not differ" in said
    assert "pytest 0.1 → 0.9" in said
    assert history.commits_run() == [2, 0]
    assert as_json(perfboard, "alerts", status=1)["alerts"][0]["until"] == history.shas[2]


def test_a_change_that_came_with_the_machine_blames_no_commit(perfboard, history, monkeypatch):
    history.add(3, QUERIES="int(__import__('os').environ['DRIVER'])")
    for sha, driver in zip(history.shas[::2], "19", strict=True):
        monkeypatch.setenv("DRIVER", driver)
        perfboard("run", sha)
    assert "the two ends do not differ" in perfboard("run", "--new", "--every", 2, "--bisect").stdout
    assert history.commits_run() == [0, 2]
    assert "Alert 1 has been bisected already" in perfboard("run", "--new", "--every", 2, "--bisect").stderr
    assert history.calls() == []


def test_a_module_that_stops_importing_is_narrowed_and_found_by_a_part_of_a_name(perfboard, history):
    history.add(2)
    culprit = history.add(code="import nowhere")
    assert as_json(perfboard, "bisect", "rows", "HEAD~1..")["commit"] == culprit
    store = history.folder / "another.db"
    perfboard("run", "HEAD~2", "HEAD", "--bisect", "--db", store, status=3)
    (alert,) = as_json(perfboard, "alerts", "--db", store, status=3)["alerts"]
    assert (alert["since"], alert["until"]) == (history.shas[1], culprit)


def test_mistakes(perfboard, history):
    history.add(2)
    for arguments, said in [
        (["test_rows", "HEAD"], "give an alert, or a benchmark and two commits"),
        (["1"], "there is no store"),
        (["test_rows", "HEAD", "main"], "both ends are"),
        (["test_typo", "HEAD~1", "HEAD", "--current-benchmarks"], "no benchmark at"),
    ]:
        (line,) = perfboard("bisect", *arguments, status=2).stderr.splitlines()
        assert said in line


@pytest.fixture
def timed(tmp_path, monkeypatch):
    """Its paired comparisons read each side's time from that side's files, which saves dozens of processes."""

    def compare(pairing):
        base, head = (runpy.run_path(str(side.root / "work.py"))["SECONDS"] for side in pairing._tests[0].sides)
        if None in (base, head):
            return []
        verdict = Verdict.WORSE if head > 1.05 * base else Verdict.SAME
        ratio = Ratio(head / base, 0.99 * head / base, 1.01 * head / base)
        return [MetricRow(saved_series(TIMED, "", "time", "s", False), base, head, verdict, ratio, pairs=6)]

    monkeypatch.setattr(PairedTiming, "compare", compare)
    return History(tmp_path, monkeypatch, suite=TIMED_SUITE)


def quiet_past(history, *last):
    """Twenty commits at about a second, and what the store says of those that follow."""
    chance = random.Random(1)
    times = [*(chance.gauss(1, 0.01) for _ in range(20)), *last]
    metrics = [Metric.sampled("time", [time], "s", made.Better.LOWER) for time in times]
    store_history(history.folder, history.shas[: len(times)], metrics, TIMED)


@pytest.mark.slow
def test_a_nightly_confirms_a_slowdown_and_narrows_it(perfboard, timed):
    timed.add(22, SECONDS=1.0)
    culprit = timed.add(SECONDS=1.5)
    timed.add(code="SECONDS = None")
    timed.add(3)
    quiet_past(timed)
    (alert,) = as_json(perfboard, "run", "--no-confirm")["alerts"]
    assert (alert["certainty"], len(alert["candidates"])) == ("suspected", 7)
    report = as_json(perfboard, "run", "--new", "--every", 10, "--bisect")
    assert [found["commit"] for found in report["bisections"]] == [culprit]
    assert [step["mark"] for step in report["bisections"][0]["steps"]].count("skipped") == 1
    (alert,) = as_json(perfboard, "alerts", "--reanalyse", status=1)["alerts"]
    assert (alert["id"], alert["certainty"], alert["since"], alert["until"]) == (
        1,
        "confirmed",
        timed.shas[21],
        culprit,
    )


def test_a_nightly_withdraws_a_spike(perfboard, timed):
    timed.add(21, SECONDS=1.0)
    quiet_past(timed, 3.0)
    assert as_json(perfboard, "alerts")["alerts"][0]["certainty"] == "suspected"
    assert [alert["state"] for alert in as_json(perfboard, "run", "--new")["alerts"]] == ["withdrawn"]


def test_a_run_under_any_filter_follows_up_only_on_what_it_measured(perfboard, timed, monkeypatch):
    asked = []
    monkeypatch.setattr("perfboard.runner.nightly.follow_up.confirm", lambda task, update, names: asked.append(names))
    timed.add(SECONDS=1.0)
    perfboard("run", "--pytest=-m", "--pytest=not slow")
    assert asked == [{TIMED}]


def test_a_gradual_slowdown_blames_no_commit(perfboard, timed):
    for number in range(3):
        timed.add(SECONDS=1.04**number)
    assert "a direct comparison does not confirm it" in perfboard("bisect", TIMED, "HEAD~2", "HEAD", status=3).stdout


def test_ends_that_were_never_timed_are_not_called_the_same(perfboard, timed, monkeypatch):
    timed.add(2, SECONDS=1.0)
    monkeypatch.setattr(PairedTiming, "compare", lambda *arguments: [])
    assert "not one pair of times" in perfboard("bisect", TIMED, "HEAD~1..", status=3).stdout


@pytest.mark.parametrize("broken", [set(), {32}, set(range(20, 45))])
def test_the_search_takes_few_steps_and_claims_no_more_than_it_knows(broken):
    for culprit in range(1, 65):
        asked = []

        def mark(index, left, culprit=culprit, asked=asked):
            asked.append(index)
            return Mark.SKIPPED if index in broken else Mark.BAD if index >= culprit else Mark.GOOD

        good, bad = search(65, mark)
        assert good < culprit <= bad
        assert set(range(good + 1, bad)) <= broken
        assert len(set(asked)) == len(asked)
        if not broken & {culprit - 1, culprit}:
            assert len(set(asked) - broken) <= math.log2(64) + len(broken).bit_length()
