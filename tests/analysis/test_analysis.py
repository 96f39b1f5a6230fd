"""The trend line, regressions along it, and comparisons."""

import pytest

from perfboard.analysis.compare.commits import compare
from perfboard.analysis.compare.sides import find_side
from perfboard.analysis.project import Project, choose_project
from perfboard.analysis.views.history import regressions
from perfboard.analysis.why.artifacts import compare_results
from perfboard.errors import PerfboardError
from perfboard.exit_status import Exit
from perfboard.results import Better, Machine, Status
from perfboard.store import ResultStore
from tests.made import commit, exact, result, run, sha, timed


@pytest.fixture
def project(tmp_path):
    with ResultStore(tmp_path / "db") as store:

        def holding(*runs, branch=None):
            for one in runs:
                store.add(one)
            return Project(store, "p", branch)

        yield holding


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
    diffs = compare_results(found.store, change.last_before.result, change.first_after.result).diffs
    assert [(d.name, d.lines[1:]) for d in diffs] == [("code", [" x", "-0", "+1"])]
    assert change.benchmark_edited


def compared(project, base, head):
    found = project(run(0, *base), run(1, *head))
    return compare(found, find_side(found, sha(0)), find_side(found, "main"))


@pytest.mark.parametrize(
    ("base", "head", "verdicts", "status"),
    [
        (result(exact(1)), result(exact(2)), ["worse"], Exit.REGRESSION),
        (result(exact(2)), result(exact(1)), ["better"], Exit.CLEAN),
        (result(exact(1, gates=False)), result(exact(2, gates=False)), ["changed"], Exit.CLEAN),
        (result(timed(1)), result(timed(1.02)), ["same"], Exit.CLEAN),
        (result(timed(1)), result(timed(1.3)), ["undecided"], Exit.CLEAN),
        (result(timed(1)), result(timed(2)), ["worse"], Exit.REGRESSION),
        (result(exact(1)), result(exact(2), version=2), ["new"], Exit.CLEAN),
        (result(timed(1), threads=8), result(timed(9), threads=1), ["new"], Exit.FAILED),
        (result(exact(1)), result(exact(1), name="renamed"), ["new", "removed"], Exit.CLEAN),
        (result(exact(1)), result(exact(1), status=Status.FAILED), [], Exit.FAILED),
        (result(exact(1)), result(status=Status.SKIPPED), [], Exit.FAILED),
        (result(status=Status.FAILED), result(exact(1)), ["new"], Exit.CLEAN),
    ],
)
def test_comparison(project, base, head, verdicts, status):
    comparison = compared(project, [base], [head])
    assert ([row.verdict for row in comparison.rows], comparison.status) == (verdicts, status)


@pytest.mark.parametrize("failing", ["a.py::test", "a.py"])
@pytest.mark.parametrize("fails_first", [True, False])
def test_a_pass_on_one_machine_hides_no_failure_on_another(project, failing, fails_first):
    def passing(commit, value, **fields):
        return run(commit, result(exact(value), name="a.py::test"), **fields)

    def failure():
        return run(1, result(name=failing, status=Status.FAILED, reason="boom"), machine=other)

    other = Machine("another CPU", 2, "x86_64", "Linux")
    found = project(passing(0, 1), *([failure(), passing(1, 2)] if fails_first else [passing(1, 2), failure()]))
    comparison = compare(found, find_side(found, sha(0)), find_side(found, sha(1)))
    assert [(o.benchmark, o.reason) for o in comparison.events] == [(failing, f"on {other} ({other.key[:6]}): boom")]
    assert ([row.verdict for row in comparison.rows], comparison.status) == (["worse"], Exit.FAILED)
    found = project(passing(1, 2, machine=other))
    assert compare(found, find_side(found, sha(0)), find_side(found, sha(1))).status == Exit.REGRESSION


def test_a_side_prefers_clean_runs_and_can_be_one_run(project):
    edited = run(0, result(exact(2)), dirty=True)
    found = project(*counts(1), edited)
    comparison = compare(found, find_side(found, sha(0)[:7]), find_side(found, edited.id[:8]))
    assert [(row.base, row.head) for row in comparison.rows] == [(1, 2)]
    assert "with local edits" in str(comparison.head)


def test_sides_that_do_not_exist(project):
    found = project(*counts(1))
    for name in "nonsense", "", "%":
        with pytest.raises(PerfboardError, match="is not a measured commit"):
            find_side(found, name)
    with pytest.raises(PerfboardError, match=r"HEAD \(.*\) has no run"):
        find_side(found, "HEAD", lambda name: sha(7))


def test_choosing_a_project(project):
    store = project(run(0)).store
    assert choose_project(store, None, "default") == "p"
    store.add(run(0, project="q"))
    assert choose_project(store, None, "q") == "q"
    with pytest.raises(PerfboardError, match="give --project one of p, q"):
        choose_project(store, None, "default")


@pytest.mark.parametrize(
    ("times", "base"), [([1, 1, 1, 1, 10, 10], 3), ([1, 1, 1, 3, 1, 1, 1, 1, 1, 1, 3], 9), ([0] * 9 + [500], 8)]
)
def test_neither_spikes_nor_zeros_in_a_history_hide_a_large_change(project, times, base):
    found = project(*(run(k, result(timed(t))) for k, t in enumerate(times)))
    assert compare(found, find_side(found, sha(base)), find_side(found, sha(base + 1))).status == Exit.REGRESSION


def test_a_modules_status_stands_for_its_benchmarks_until_it_runs_again(project):
    measured = result(exact(1), name="a.py::test")
    skipped = compared(project, [measured], [result(name="a.py", status=Status.SKIPPED, reason="no numpy")])
    assert ([(o.benchmark, o.reason) for o in skipped.events], skipped.rows) == ([("a.py::test", "no numpy")], [])
    project(run(1, result(name="a.py", status=Status.FAILED)), run(1, measured))
    again = compared(project, [], [result(name="a.py::test", status=Status.SKIPPED)])
    assert (again.events, again.status) == ([], Exit.CLEAN)


def test_a_shallow_clone_of_a_commit_that_was_rebased_away(project):
    assert trend(project(run(0), run(2), run(commit(3, parent=0)), run(4))) == [0, 3, 4]


def test_a_fast_forward_brings_a_branchs_run_onto_the_trend(project):
    store = project(run(0), run(1, branch="topic"), run(2, branch="topic")).store
    assert trend(Project(store, "p", None, lambda branch: [sha(1), sha(0)])) == [0, 1]
