"""Comparing two stored commits."""

import pytest

from perfboard.analysis.compare.commits import compare
from perfboard.analysis.compare.sides import find_side
from perfboard.errors import PerfboardError
from perfboard.exit_status import Exit
from perfboard.results import Machine, Status
from tests.made import exact, result, run, sha, timed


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
    found = project(run(0, result(exact(1))), edited)
    comparison = compare(found, find_side(found, sha(0)[:7]), find_side(found, edited.id[:8]))
    assert [(row.base, row.head) for row in comparison.rows] == [(1, 2)]
    assert "with local edits" in str(comparison.head)


def test_sides_that_do_not_exist(project):
    found = project(run(0, result(exact(1))))
    for name in "nonsense", "", "%":
        with pytest.raises(PerfboardError, match="is not a measured commit"):
            find_side(found, name)
    with pytest.raises(PerfboardError, match=r"HEAD \(.*\) has no run"):
        find_side(found, "HEAD", lambda name: sha(7))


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


def test_the_status_of_incomparable_sides_does_not_depend_on_their_note(project, monkeypatch):
    monkeypatch.setattr("perfboard.analysis.compare.commits.INCOMPARABLE", "")
    assert compared(project, [result(exact(1))], [result(exact(1), name="renamed")]).status == Exit.CLEAN


def test_a_comparison_that_proves_nothing_says_why(project):
    comparison = compared(project, [result(timed(1), threads=8)], [result(timed(9), threads=1)])
    assert [row.is_incomparable for row in comparison.rows] == [True]
    assert comparison.problem == "no metric of the head can be compared with the base's"
