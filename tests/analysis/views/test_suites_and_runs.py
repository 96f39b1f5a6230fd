"""The figures behind the overview and the list of runs."""

import dataclasses

import numpy as np
import pytest

from perfboard.analysis.recent_values import RecentValues
from perfboard.analysis.views import suites
from perfboard.analysis.views.runs import environment_changes, find_run, last_nightly, run_before
from perfboard.analysis.views.suites import suite_of, trend_metrics, trends
from perfboard.errors import PerfboardError
from perfboard.results import Status
from perfboard.results.alerts import State
from tests.analysis.support import at
from tests.made import MACHINE, exact, result, timed

OTHER = dataclasses.replace(MACHINE, cpu="another CPU")


def times(number, version=1, machine=MACHINE, **seconds):
    results = (result(timed(value), name=f"a.py::{name}", version=version) for name, value in seconds.items())
    return at(number, *results, machine=machine)


def levels(nightly, *runs, metric="time"):
    nightly(*runs)
    project = nightly.project
    return trends(project, metric, RecentValues(project))["a.py"].levels


@pytest.mark.parametrize(
    ("name", "suite"),
    [
        ("dir/a.py::Class::test[x/y.z]", "dir/a.py"),
        ("dir/a.py", "dir/a.py"),
        ("frame.Sort.time_sort", "frame.Sort"),
        ("sort/1024[a::b]", "sort"),
        ("startup", "other benchmarks"),
    ],
)
def test_a_benchmarks_suite(name, suite):
    assert suite_of(name) == suite


def test_a_trend_is_the_geometric_mean(nightly):
    assert levels(nightly, times(0, a=1, b=5), times(1, a=4, b=5), times(2, a=1, b=1.25)) == pytest.approx([1, 2, 0.5])


def test_what_comes_or_goes_does_not_move_a_trend(nightly):
    runs = times(0, a=1), times(1, a=1, slow=900), times(2, slow=900), times(3, version=2, slow=3)
    later = times(4, version=2, machine=OTHER, slow=70), times(5, version=2, slow=3)
    assert levels(nightly, *runs, *later) == pytest.approx([1] * 6)


def test_a_partial_run_does_not_speak_for_the_whole_suite(nightly):
    runs = times(0, a=1, b=1), times(1, a=4), times(2, a=1, b=1), times(3, a=4)
    assert levels(nightly, *runs) == pytest.approx([1, 2, 1, 2])


def test_a_benchmark_that_has_gone_does_not_dilute_a_change(nightly):
    renamed = [times(0, old=1, kept=1), *(times(n, kept=1) for n in range(1, 8)), times(8, kept=2)]
    assert levels(nightly, *renamed)[-1] == pytest.approx(2)


def test_an_exact_trend_passes_over_zeros(nightly):
    runs = [
        at(n, result(exact(a), name="a.py::a"), result(exact(b), exact(1, "dispatches[x]"), name="a.py::b"))
        for n, (a, b) in enumerate([(1, 0), (0, 0), (4, 3)])
    ]
    assert np.allclose(levels(nightly, *runs, metric="dispatches"), [1, 4])
    assert trend_metrics(nightly.project) == ["dispatches"]


def test_the_heat_map_holds_what_was_detected(nightly):
    def rows():
        project, alerts = nightly.project, nightly()
        findings = (f for found in nightly.store.alerts("p").findings().values() for f in found)
        return {
            row.suite: {place: (len(cell.worse), len(cell.better), cell.alert) for place, cell in row.cells.items()}
            for row in suites.heat_rows(project, suites.positions_run(project), alerts, findings)
            if not row.test
        }

    late = [None, result(exact(500), name="a.py::t"), result(name="a.py::t", status=Status.SKIPPED)]
    nightly(*(at(n, result(exact(v), name="z.py::t"), *filter(None, [late[n]])) for n, v in enumerate([1, 3, 2])))
    assert list(rows().items()) == [
        ("z.py", {0: (0, 0, None), 1: (1, 0, 1), 2: (0, 1, None)}),
        ("a.py", {1: (0, 0, None)}),
    ]
    nightly.triage(1, State.FALSE_ALARM)
    assert rows()["z.py"][1] == (0, 0, None)


def test_the_last_nightly_is_the_newest_commits_latest_runs(nightly):
    broken, fine = result(status=Status.FAILED), result(exact(1))
    again, elsewhere = at(1, fine), at(1, broken, machine=OTHER)
    first = dataclasses.replace(at(1, broken), started=again.started.replace(year=2025))
    nightly(first, again, elsewhere, at(0, broken), at(2, broken, branch="topic"))
    assert [(run.id, run.tally) for run in last_nightly(nightly.project)] == [
        (again.id, {Status.OK: 1}),
        (elsewhere.id, {Status.FAILED: 1}),
    ]


def test_a_bisection_is_not_the_last_nightly_but_a_broken_build_is(nightly):
    whole, broken = at(2, result(exact(1)), scope=("a.py",)), at(3, problem="make failed")
    nightly(at(0, result(exact(1))), whole, at(2, result(exact(1))), at(1, problem="an old one"))
    assert [run.id for run in last_nightly(nightly.project)] == [whole.id]
    nightly(broken)
    assert [(run.id, run.problem) for run in last_nightly(nightly.project)] == [(broken.id, "make failed")]


def test_a_shard_that_left_benchmarks_out_is_partial_like_any_other_run(nightly):
    whole, filtered = (at(0, result(exact(1)), scope=scope) for scope in [("a.py",), ("--shard=1/2",)])
    nightly(whole, filtered)
    assert [find_run(nightly.project, run.id).is_partial for run in (whole, filtered)] == [False, True]
    assert [run.id for run in last_nightly(nightly.project)] == [whole.id]


def test_a_run_is_set_beside_the_last_one_like_it(nightly):
    settings = [(MACHINE, "1"), (OTHER, "1"), (MACHINE, "2")]
    runs = [at(n, machine=machine, packages={"torch": v}, id=f"run{n}") for n, (machine, v) in enumerate(settings)]
    nightly(*runs)
    project = nightly.project
    found = [find_run(project, run.id) for run in runs]
    assert [run_before(project, run) for run in found] == [None, "run0", "run0"]
    changes = [environment_changes(project, run) for run in found]
    assert [(c.machines, c.packages) for c in changes] == [
        ([], {}),
        ([(MACHINE, OTHER)], {}),
        ([], {"torch": ("1", "2")}),
    ]
    with pytest.raises(PerfboardError, match="Several runs"):
        find_run(project, "run")
