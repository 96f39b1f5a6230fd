"""What the dashboard's comparisons and charts are worked out from."""

import numpy as np
import pytest

from perfboard.analysis import recent_values as recent
from perfboard.analysis.alerts.updating import update_alerts
from perfboard.analysis.compare.commits import compare
from perfboard.analysis.compare.machines import compare_machines, on_machine
from perfboard.analysis.compare.sides import find_side
from perfboard.analysis.project import Project
from perfboard.analysis.recent_values import RecentValues
from perfboard.analysis.views import history
from perfboard.analysis.views.history import HistoryPoint, SeriesHistory, fit_levels, newest_values
from perfboard.report import comparison_text, text
from perfboard.results import Better, Machine, Metric
from perfboard.results.alerts import Finding, Kind
from perfboard.store import ResultStore
from tests.made import commit, exact, result, run, sha, timed

OTHER = Machine("another CPU", 8, "aarch64", "Linux")


@pytest.fixture
def store(tmp_path):
    with ResultStore(tmp_path / "db") as store:
        yield store


def added(store, *runs):
    for each in runs:
        store.add(each)
    return Project(store, "p")


def test_only_new_runs_are_read_and_the_values_are_those_of_a_fresh_read(store, monkeypatch):
    first = RecentValues(added(store, *(run(k, result(timed(k + 1))) for k in (0, 1, 3))))
    later = added(store, run(2, result(timed(3))), run(3, result(timed(6)), result(timed(9), name="new")))
    read, values = [], store.values
    monkeypatch.setattr(store, "values", lambda series, runs: read.extend(runs) or values(series, runs))
    np.testing.assert_array_equal(RecentValues(later, first).matrix.values, [[1, 2, 3, 5], [np.nan] * 3 + [9]])
    assert sorted(read) == [4, 5]


def test_a_series_that_is_no_longer_measured_keeps_its_past(store, monkeypatch):
    monkeypatch.setattr(recent, "RECENT_COMMITS", 3)
    runs = (run(k, result(timed(1)), *[result(timed(k + 1), name="old")] * (k < 3)) for k in range(9))
    project = added(store, *runs)
    old = project.series[2]
    assert RecentValues(project).past_values([old], without=commit(1))[old.id].values.tolist() == [1, 3]
    assert newest_values(project, [old, project.series[1]], 4) == [[1, 2, 3], [1] * 4]


def test_stored_changes_give_the_interval_that_a_search_gives(store):
    noise = np.random.default_rng(0).normal(1, 0.01, 40)
    project = added(store, *(run(k, result(timed((1 + (k >= 20)) * noise[k]))) for k in range(40)))
    analysed = update_alerts(project).project.reloaded()
    assert [RecentValues(p).past_values(p.series.values(), None)[1].edges for p in (project, analysed)] == [None, [20]]
    searched, stored = (compare(p, find_side(p, sha(0)), find_side(p, "main")).rows for p in (project, analysed))
    assert searched == stored
    assert 1.7 < stored[0].ratio.low < 2


def test_machines_pair_across_threads_and_host_targets_and_only_code_regresses(store):
    here = result(timed(1), exact(1), target="v3", threads=2), result(exact(1), name="gpu", target="sm_90")
    there = result(timed(9), exact(2), target="n1", threads=8), result(exact(2), name="gpu", target="sm_90")
    project = added(store, run(0, *here), run(0, *there, machine=OTHER), run(1, *there, machine=OTHER))

    def verdicts(head):
        sides = (
            on_machine(project, find_side(project, "main"), 1, True),
            on_machine(project, find_side(project, head), 2),
        )
        return {(r.series.benchmark, r.series.metric): r.verdict for r in compare_machines(project, *sides).rows}

    changed = {("bench", "time"): "changed", ("bench", "dispatches"): "changed"}
    assert verdicts(sha(0)) == changed | {("gpu", "dispatches"): "changed"}
    assert verdicts(sha(1)) == changed | {("gpu", "dispatches"): "worse"}


def test_an_interval_that_says_nothing_is_not_printed(store):
    wild = Metric.sampled("time", [1, 1, 1, 500, 500], "s", Better.LOWER)
    project = added(store, run(0, result(wild)), run(1, result(timed(2))))
    (row,) = compare(project, find_side(project, sha(0)), find_side(project, sha(1))).rows
    assert comparison_text.marked_change(row) == "? +100% (too noisy to tell)"


def test_a_case_is_overlaid_only_with_itself(store):
    def case(shape, asked, target):
        return result(exact(1), name=f"t[{asked}-{shape}]", params={"target": asked, "x": "<Tensor>"}, target=target)

    project = added(store, run(0, case("x0", "host", "v3"), case("x0", "sm_90", "sm_90"), case("x1", "sm_90", "sm_90")))
    assert [series.benchmark for series in history.counterparts(project, project.series[1])] == ["t[sm_90-x0]"]


def test_a_drift_has_a_sloping_level(store):
    series = added(store, run(0, result(timed(1)))).series[1]
    values = [1] * 10 + [1 + k / 10 for k in range(1, 11)] + [2] * 10
    points = [HistoryPoint(commit(k), value, value, value, 0, "") for k, value in enumerate(values)]
    drift = Finding(Kind.DRIFT, "", sha(10), sha(9), sha(19), 1, 1, 2)
    fit = fit_levels(SeriesHistory(series, points, [drift]), {sha(k): k for k in range(30)})
    ends = [end for level in fit.levels for end in (level.start, level.end)]
    assert ends == pytest.approx([1, 1, 1.1, 2, 2, 2], abs=0.06)
    assert fit.noise < 0.02


@pytest.mark.parametrize(
    ("value", "unit", "said"),
    [
        (1.25e-5, "s", "12.5 µs"),
        (1500, "us", "1.5 ms"),
        (0.5, "ms", "500 µs"),
        (3.2e11, "B/s", "320 GB/s"),
        (1900, "GB/s", "1.9 TB/s"),
        (0, "GB/s", "0 GB/s"),
        (2048, "bytes", "2 KiB"),
        (1500, "widgets", "1,500 widgets"),
    ],
)
def test_units(value, unit, said):
    assert text.quantity(value, unit) == said
