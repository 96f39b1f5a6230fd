"""A project's trend line, and the regressions along it."""

import pytest

from perfboard.analysis.compare.sides import find_side
from perfboard.analysis.project import Project, choose_project
from perfboard.analysis.views.history import regressions
from perfboard.analysis.why.artifacts import compare_artifacts
from perfboard.errors import PerfboardError
from perfboard.results import Better, Machine, Status
from tests.made import commit, exact, result, run, sha, timed


def counts(*values, **fields):
    return [run(number, result(exact(value, **fields))) for number, value in enumerate(values)]


def flagged(project):
    return [(r.commit.subject, r.undone_by and r.undone_by.subject) for r in regressions(project)]


def trend(project):
    return [int(commit.subject.split()[1]) for commit in project.trend]


def test_an_exact_change_is_flagged_at_once_even_from_zero(project):
    assert flagged(project(*counts(0, 0, 1))) == [("commit 2", None)]


def test_a_regression_is_undone_only_when_the_level_is_back(project):
    assert flagged(project(*counts(1, 5, 3, 1, 2))) == [("commit 4", None), ("commit 1", "commit 3")]


@pytest.mark.parametrize(
    ("fields", "expected"), [({"better": Better.HIGHER}, [("commit 2", None)]), ({"gates": False}, [])]
)
def test_direction_and_gating(project, fields, expected):
    assert flagged(project(*counts(1, 4, 2, **fields))) == expected


def test_one_regression_holds_all_of_a_commits_series(project):
    times = [1, 1.01, 0.99, 1, 1.02, 2, 2.02, 1.98]
    (found,) = regressions(project(*(run(k, result(timed(t), exact(round(t)))) for k, t in enumerate(times))))
    assert (found.commit.subject, [c.series.metric for c in found.changes]) == ("commit 5", ["dispatches", "time"])


def test_a_small_step_in_time_is_not_flagged(project):
    assert flagged(project(*(run(k, result(timed(t))) for k, t in enumerate([1] * 6 + [1.03] * 6)))) == []


def test_a_new_version_or_machine_starts_a_new_series(project):
    other = Machine("faster", 2, "x86_64", "Linux")
    runs = [run(k, result(timed(1), exact(1)), machine=other) for k in range(4)]
    runs += [run(k, result(timed(3), exact(1))) for k in range(4, 8)]
    assert flagged(project(*runs, run(8, result(exact(9), version=2)))) == []


def test_history_follows_parents_whatever_the_order_of_runs(project):
    runs = [run(4, ancestors=tuple(map(commit, (3, 2, 1, 0)))), run(0), run(2)]
    assert trend(project(*runs)) == [0, 2, 4]


def test_branches_edits_failures_and_runs_without_a_commit_stay_off_the_trend(project):
    worse = result(exact(9))
    others = [run(2, worse, branch="topic"), run(1, worse, dirty=True), run(None, worse, branch=None)]
    found = project(*counts(1, 1), *others, run(1, result(exact(9), status=Status.FAILED)))
    assert (trend(found), flagged(found)) == ([0, 1], [])
    assert flagged(project(branch="topic")) == [("commit 2", None)]


def test_a_commit_that_was_rebased_away_is_kept_off_the_trend(project):
    found = project(*counts(1, 1, 5), run(commit(3, parent=1), result(exact(1))))
    assert (trend(found), flagged(found)) == ([0, 1, 3], [])
    assert find_side(found, sha(2)).commit == commit(2)


def test_shallow_clones_are_joined_by_date(project):
    assert trend(project(run(9), run(0), run(5), run(6))) == [0, 5, 6, 9]


def test_why(project):
    runs = [run(k, result(exact(k), artifacts={"same": "a", "code": f"x\n{k}"}, fingerprint=str(k))) for k in range(2)]
    found = project(*runs)
    ((change,),) = (regression.changes for regression in regressions(found))
    diffs = compare_artifacts(*map(found.store.artifacts, (change.last_before.result, change.first_after.result))).diffs
    assert [(d.name, d.lines[1:]) for d in diffs] == [("code", [" x", "-0", "+1"])]
    assert change.benchmark_edited


def test_choosing_a_project(project):
    store = project(run(0)).store
    assert choose_project(store, None, "default") == "p"
    store.add(run(0, project="q"))
    assert choose_project(store, None, "q") == "q"
    with pytest.raises(PerfboardError, match="give --project one of p, q"):
        choose_project(store, None, "default")


def test_a_shallow_clone_of_a_commit_that_was_rebased_away(project):
    assert trend(project(run(0), run(2), run(commit(3, parent=0)), run(4))) == [0, 3, 4]


def test_a_fast_forward_brings_a_branchs_run_onto_the_trend(project):
    store = project(run(0), run(1, branch="topic"), run(2, branch="topic")).store
    assert trend(Project(store, "p", None, lambda branch: [sha(1), sha(0)])) == [0, 1]
