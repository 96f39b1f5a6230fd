"""Which changes raise an alert, at which commit, and when it closes."""

import numpy as np
import pytest

from perfboard.analysis.alerts.triage import exit_status
from perfboard.analysis.compare.commits import compare
from perfboard.analysis.compare.sides import find_side
from perfboard.analysis.findings import incremental
from perfboard.analysis.findings.exact import unstable_findings
from perfboard.analysis.project import Project
from perfboard.analysis.views.history import histories
from perfboard.analysis.why.explanations import explain_alert
from perfboard.exit_status import Exit
from perfboard.results import Better, Machine, Metric, Status
from perfboard.results.alerts import Kind, State
from tests.analysis.support import NUMBERS, at, brief, counts, noisy, standing, timings
from tests.made import commit, exact, result, run, sha


def test_an_exact_change_alerts_at_once_and_closes_when_the_level_is_back(nightly):
    assert nightly.each(counts(0, 0)) == []
    assert brief(nightly(*counts(3, start=2))) == [(1, 2, "open")]
    assert exit_status(nightly.update.alerts) == Exit.REGRESSION
    assert brief(nightly(*counts(1, start=3))) == [(1, 2, "open")]
    assert nightly.update.changed == []
    (alert,) = nightly(*counts(0, start=4))
    assert (alert.state, alert.undone_by, exit_status([alert])) == ("fixed", sha(4), Exit.CLEAN)
    assert brief(nightly(*counts(3, start=5))) == [(1, 2, "fixed"), (2, 5, "open")]


def test_one_alert_holds_a_commits_series_and_closes_with_the_last_of_them(nightly):
    def both(number, a, b):
        return at(number, result(exact(a), name="a"), result(exact(b), name="b"))

    (alert,) = nightly(both(0, 10, 10), both(1, 11, 30), both(2, 11, 10))
    assert [(f.after, f.undone_by) for f in alert.findings] == [(30, sha(2)), (11, None)]
    assert alert.state == "open"
    assert nightly(both(3, 10, 10))[0].undone_by == sha(3)


def test_the_commits_that_were_not_measured_could_be_the_cause(nightly):
    (alert,) = nightly(*counts(1, 1, None, None, 2))
    assert [NUMBERS[c.sha] for c in nightly.project.between(alert.since, alert.until)] == [2, 3, 4]


@pytest.mark.parametrize(("tolerance", "expected"), [(0, [1, 2, 3]), (2, [3]), ("2%", [3]), ("5%", [])])
def test_small_exact_steps_add_up_to_more_than_the_tolerance(nightly, tolerance, expected):
    nightly.settings = {"thresholds": [{"metric": "dispatches", "tolerance": tolerance}]}
    assert [NUMBERS[alert.commit] for alert in nightly.each(counts(100, 101, 102, 103))] == expected


def test_a_change_of_thresholds_takes_effect_and_keeps_the_triage(nightly):
    nightly(*timings(noisy([[1] * 20 + [1.2] * 20, [1] * 10 + [1.03] * 30], noise=0.002)))
    nightly.triage(1, note="looking")
    nightly.settings = {"thresholds": [{"least_change": "2%"}, {"benchmark": "b0", "least_change": "25%"}]}
    assert brief(nightly()) == [(1, 20, "withdrawn"), (2, 10, "open")]
    assert Project(nightly.store, "p").policy == nightly.project.policy
    nightly.settings = {"thresholds": [{"benchmark": "b1", "least_change": "2%", "gates": False}]}
    first, second = nightly()
    assert (first.state, first.note, second.state) == ("open", "looking", "withdrawn")


def test_an_exact_metric_that_differs_between_runs_of_a_commit_is_unstable(nightly):
    (alert,) = nightly.each([*counts(3, 3, 3), *counts(4, start=2)])
    (varying,) = unstable_findings(nightly.store.alerts("p").tracks())
    assert (varying.commit, varying.levels) == (sha(2), (3, 4))
    assert (alert.certainty, exit_status([alert])) == ("unstable", Exit.CLEAN)
    assert [alert.certainty for alert in nightly(*counts(40, start=3))] == ["unstable", "confirmed"]
    project = nightly.project
    (row,) = compare(project, find_side(project, sha(1)), find_side(project, sha(2))).rows
    assert row.note.startswith("unstable")


@pytest.mark.parametrize(("later", "state", "status"), [(1.5, "open", Exit.REGRESSION), (1, "withdrawn", Exit.CLEAN)])
def test_a_large_noisy_change_is_suspected_at_once_then_confirmed_or_withdrawn(nightly, later, state, status):
    runs = timings(noisy([1] * 30 + [1.5] + [later] * 6))
    assert standing(nightly(*runs[:30])) == []
    (alert,) = nightly(runs[30])
    assert (alert.commit, alert.certainty, exit_status([alert])) == (sha(30), "suspected", Exit.CLEAN)
    alerts = nightly.each(runs[31:])
    assert (brief(alerts), exit_status(alerts)) == ([(1, 30, state)], status)


def test_measuring_a_spike_again_withdraws_it(nightly):
    assert standing(nightly(*timings(noisy([1] * 30 + [1.5])))) == [(30, "open")]
    assert standing(nightly(*timings(noisy([1]), start=30), *timings(noisy([1], seed=1), start=30))) == []


def test_a_noisy_regression_closes_itself(nightly):
    (alert,) = nightly.each(timings(noisy([1] * 15 + [1.4] * 12 + [1.01] * 12)), at_once=5)
    assert (alert.commit, alert.state, alert.undone_by) == (sha(15), "fixed", sha(27))


def test_a_throughput_regresses_by_falling(nightly):
    values = noisy([[100] * 15 + [70] * 15, [100] * 10 + [150] * 20])
    assert standing(nightly(*timings(values, better=Better.HIGHER))) == [(15, "open")]


def test_a_time_joins_the_exact_change_of_its_benchmark(nightly):
    times = noisy([1] * 16 + [1.5] * 14)[0]
    runs = [
        at(n, result(exact(1 + (n >= 15)), Metric("time", t, "s", Better.LOWER, False))) for n, t in enumerate(times)
    ]
    (alert,) = nightly(*runs)
    assert (alert.commit, len(alert.findings)) == (sha(15), 2)


def test_drift_is_one_alert_that_names_no_culprit(nightly):
    ramp = np.concatenate([np.ones(40), np.linspace(1, 1.4, 100)])
    (alert,) = nightly(*timings(noisy([ramp, 2 * ramp], noise=0.02)))
    assert (alert.kinds, len(alert.findings)) == ([Kind.DRIFT], 2)
    assert len(nightly.project.between(alert.since, alert.until)) > 70


def test_a_slow_machine_is_cancelled_and_a_small_change_shows_through_it(nightly):
    levels = np.ones((12, 60))
    levels[0, 40:] = 1.1
    machine = np.exp(np.random.default_rng(1).normal(0, 0.15, 60))
    machine[-3:] = 1
    (alert,) = nightly(*timings(noisy(levels) * machine))
    assert (alert.commit, [nightly.project.series[f.series].benchmark for f in alert.findings]) == (sha(40), ["b0"])


@pytest.mark.parametrize(("better", "factor"), [(Better.LOWER, 1.3), (Better.HIGHER, 1 / 1.3)])
def test_a_shift_of_the_whole_suite_is_one_alert_that_names_the_packages(nightly, better, factor):
    values = noisy(np.tile([1] * 20 + [factor] * 12 + [1] * 12, (10, 1)))
    old, new = ({"torch": version, "numpy": "2"} for version in ("2.11", "2.12"))
    nightly(*timings(values[:, :20], better=better, packages=old))
    (alert,) = nightly.each(timings(values[:, 20:32], 20, better, packages=new), at_once=4)
    assert (alert.commit, alert.certainty, alert.kinds) == (sha(20), "confirmed", [Kind.STEP, Kind.SHIFT])
    assert (len(alert.findings), alert.findings[0].after) == (11, pytest.approx(1.3, rel=0.02))
    assert explain_alert(nightly.project, alert).suspects.packages == {"torch": ("2.11", "2.12")}
    assert standing(nightly.each(timings(values[:, 32:], 32, better, packages=old), at_once=6)) == [(20, "fixed")]


def test_a_suite_that_gets_faster_raises_nothing_for_the_series_that_do_not(nightly):
    levels = np.ones((10, 40))
    levels[:7, 20:] = 0.7
    assert nightly(*timings(noisy(levels))) == []


def test_machines_are_followed_apart_and_share_an_alert(nightly):
    values = noisy([1] * 30 + [1.5] * 30)
    slower = timings(3 * values, machine=Machine("slower", 2, "x86_64", "Linux"))
    (alert,) = nightly(*timings(values)[::2], *slower[1::2])
    assert (alert.commit, len(alert.findings)) == (sha(30), 2)


def test_only_the_trend_line_and_one_version_count(nightly):
    worse = result(exact(9))
    others = run(commit(5, parent=1), worse, branch="topic"), at(1, worse, dirty=True), run(None, worse, branch=None)
    assert nightly.each([*counts(1, 1), *others, at(2, result(exact(9), version=2))]) == []


def test_an_alias_joins_a_renamed_benchmark_to_its_history(nightly):
    names = ["old.py::test[1]"] * 2 + ["new.py::test[1]"] * 2
    runs = [at(n, result(exact(1 + (n > 1)), name=name), scope=(".",)) for n, name in enumerate(names)]
    assert [alert.kinds for alert in nightly(*runs)] == [[Kind.MISSING]]
    nightly.settings = {"aliases": {"old.py": "new.py"}}
    assert [(alert.commit, alert.kinds) for alert in nightly()] == [(sha(2), [Kind.STEP])]
    project = nightly.project
    (history,) = histories(project).values()
    assert (history.series.benchmark, [point.value for point in history.points]) == (names[-1], [1, 1, 2, 2])
    assert [row.verdict for row in compare(project, find_side(project, sha(1)), find_side(project, sha(2))).rows] == [
        "worse"
    ]


def test_alerts_are_ranked_by_state_then_certainty_then_size(nightly):
    levels = np.ones((4, 40))
    levels[0, 10:], levels[1, 15:], levels[2, 20:], levels[3, 39:] = 1.2, 2, 3, 5
    nightly(*timings(noisy(levels)))
    assert [NUMBERS[alert.commit] for alert in nightly.update.alerts] == [20, 15, 10, 39]
    nightly.triage(nightly.update.alerts[0].id, State.ACKNOWLEDGED)
    nightly()
    assert [NUMBERS[alert.commit] for alert in nightly.update.alerts] == [15, 10, 39, 20]


def suite(number, *names, scope=(".",), failed=(), skipped=(), **fields):
    results = [result(exact(1), name=name) for name in names]
    results += [result(name=name, status=Status.FAILED, reason="boom") for name in failed]
    results += [result(name=name, status=Status.SKIPPED) for name in skipped]
    return at(number, *results, scope=scope, **fields)


def absences(alerts):
    found = (finding for alert in alerts if not alert.withdrawn for finding in alert.findings)
    return sorted((f.kind, f.label, NUMBERS[f.commit], NUMBERS.get(f.undone_by)) for f in found)


A, B, C = "a.py::one", "a.py::two", "sub/c.py::one"
OTHER = Machine("another", 2, "x86_64", "Linux")


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([suite(1, A, C, failed=[B]), suite(2, A, C, failed=[B])], [("failing", B, 1, None)]),
        ([suite(1, A, C, failed=[B]), suite(2, A, C, skipped=[B]), suite(3, A, B, C)], [("failing", B, 1, 3)]),
        ([suite(1, A, C, failed=[B]), suite(1, B, scope=())], []),
        ([suite(1, A, C, failed=[B]), suite(1, A, B, C, machine=OTHER)], [("failing", B, 1, None)]),
        ([suite(1, A, C, failed=[B]), suite(2, A, C)], [("failing", B, 1, 2), ("missing", B, 2, None)]),
        ([suite(1, C, failed=["a.py"]), suite(2, A, C)], [("failing", "a.py", 1, 2), ("missing", B, 2, None)]),
        ([suite(1, C, skipped=["a.py"]), suite(2, A, C, skipped=[B])], []),
        ([suite(1, A, C), suite(2, A, C), suite(3, A, B, C)], [("missing", B, 1, 3)]),
        ([suite(1, A, C), suite(1, B, scope=())], []),
        ([suite(n, A, scope=()) for n in range(1, 6)], []),
        ([suite(n, C, scope=("sub",)) for n in range(1, 6)], []),
        ([suite(1, A, scope=(".", "--keyword=one"))], []),
        ([suite(1, "bench.py::one", scope=("bench.py",)), suite(2, A, B, C)], []),
        (
            [suite(1, A, B, C, scope=(":suites", "a.py", "sub")), suite(2, A, B, scope=(":suites", "a.py"))],
            [("missing", C, 2, None)],
        ),
        ([suite(1, A, machine=OTHER), suite(2, A, variant="nightly")], []),
        ([suite(1, A, B, scope=("a.py",)), suite(2, A, scope=("a.py",))], [("missing", B, 2, None)]),
    ],
)
def test_failures_and_disappearances(nightly, runs, expected):
    assert absences(nightly.each([suite(0, A, B, C), *runs])) == expected
    assert absences(nightly(full=True)) == expected


def test_runs_of_unknown_scope_must_lack_a_benchmark_three_times(nightly):
    assert nightly.each([suite(0, A, B, C, scope=None), *(suite(n, A, scope=None) for n in (1, 2, 3))]) == []
    assert nightly.each([suite(4, A, B, C, scope=None), *(suite(n, A, C, scope=None) for n in (5, 6))]) == []
    assert absences(nightly(suite(7, A, C, scope=None))) == [("missing", B, 5, None)]
    assert brief(nightly(suite(8, A, B, C, scope=None))) == [(1, 5, "withdrawn")]


@pytest.mark.parametrize(("scope", "state"), [(None, "withdrawn"), ((".",), "fixed")])
def test_only_a_presumed_absence_is_withdrawn_however_late_the_benchmark_returns(nightly, scope, state):
    nightly.each([suite(0, A, B, C, scope=scope), *(suite(n, A, C, scope=scope) for n in range(1, 7))])
    assert brief(nightly(suite(7, A, B, C, scope=scope))) == [(1, 1, state)]
    assert brief(nightly(suite(8, A, B, C, scope=scope))) == [(1, 1, state)]
    assert brief(nightly(full=True)) == [(1, 1, state)]


def test_a_new_method_analyses_again_and_keeps_numbers_and_triage(nightly, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(incremental, "METHOD", incremental.METHOD - 1)
        nightly.each(counts(1, 1, 2, 2, 3))
        nightly.triage(2, State.ACCEPTED)
    assert brief(nightly()) == [(1, 2, "open"), (2, 4, "accepted")]
    assert nightly.update.analysed == 1


def test_a_module_that_does_not_import_may_hold_a_benchmark_that_has_an_id(nightly):
    assert absences(nightly(suite(0, "sorting", C), suite(1, C, failed=["a.py"]))) == [("failing", "a.py", 1, None)]


def test_a_failure_exits_with_3_and_retiring_it_withdraws_the_alert(nightly):
    assert exit_status(nightly(suite(0, A, B, C), suite(1, C, failed=[B]))) == Exit.FAILED
    nightly.settings = {"retired": ["a.py"]}
    assert brief(nightly()) == [(1, 1, "withdrawn")]


def test_git_decides_between_rival_histories(nightly):
    nightly(*counts(1, 1, 1), run(commit(7, parent=0), result(exact(5))))
    assert [NUMBERS[c.sha] for c in nightly.project.trend] == [0, 7]
    for known in [2, 1, 0], [1, 0]:
        project = Project(nightly.store, "p", None, lambda branch, known=known: list(map(sha, known)))
        assert [NUMBERS[c.sha] for c in project.trend] == [0, 1, 2]


@pytest.mark.parametrize(("left", "state"), [(4, "open"), (0, "fixed")])
def test_a_shift_stays_open_while_some_of_its_series_are_still_slower(nightly, left, state):
    levels = np.ones((20, 90))
    levels[:, 30:60] = levels[:left, 30:] = 1.3
    assert standing(nightly(*timings(noisy(levels)))) == [(30, state)]


def test_a_series_too_noisy_to_show_its_return_does_not_hold_a_shift_open(nightly):
    levels = np.ones((12, 68))
    levels[:, 30:60] = 1.3
    values = noisy(levels)
    values[0, 60:] = [1.3, 0.9, 1.35, 1, 1.3, 0.95, 1, 1.3]
    assert standing(nightly(*timings(values))) == [(30, "fixed")]


@pytest.mark.parametrize("failed", [B, "a.py"])
def test_a_failure_closes_only_with_a_pass_on_the_machine_where_it_failed(nightly, failed):
    runs = [
        suite(n, C, *[A] * (failed == B), failed=[failed], machine=OTHER) if n % 2 else suite(n, A, B, C)
        for n in range(2, 9)
    ]
    assert brief(nightly.each([suite(1, A, B, C, machine=OTHER), *runs])) == [(1, 3, "open")]
    assert absences(nightly(suite(9, A, B, C, machine=OTHER))) == [("failing", failed, 3, 9)]
    assert absences(nightly(full=True)) == [("failing", failed, 3, 9)]


def test_a_rerun_that_disagrees_casts_doubt_only_on_nearby_commits(nightly):
    nightly(*counts(10, 10), *counts(*[20] * 31, start=1))
    alerts = nightly.each(counts(25, 30, start=32))
    assert [alert.certainty for alert in alerts] == ["unstable", "confirmed", "confirmed"]


def test_a_rerun_with_other_packages_is_not_instability(nightly):
    (alert,) = nightly(*counts(10, 10), at(1, result(exact(20)), packages={"torch": "3"}))
    assert (alert.certainty, unstable_findings(nightly.store.alerts("p").tracks())) == ("confirmed", [])


@pytest.mark.parametrize("at_once", [180, 15])
def test_small_noisy_steps_add_up(nightly, at_once):
    alerts = nightly.each(timings(noisy(np.repeat(1.04 ** np.arange(10), 20), noise=0.005)), at_once)
    found = [finding for alert in alerts if alert.state == "open" for finding in alert.findings]
    assert np.prod([finding.after / finding.before for finding in found]) == pytest.approx(1.04**9, rel=0.05)


def test_small_noisy_steps_that_cancel_raise_nothing(nightly):
    assert nightly(*timings(noisy(np.repeat([1, 1.04] * 4, 20), noise=0.005))) == []


@pytest.mark.parametrize(("better", "sign"), [(Better.LOWER, 1), (Better.HIGHER, -1)])
def test_an_exact_metric_that_creeps_back_within_its_tolerance_is_fixed(nightly, better, sign):
    nightly.settings = {"thresholds": [{"tolerance": 5}]}
    runs = counts(*(100 + sign * excess for excess in (0, 6, 4, 2, 6)), better=better)
    (alert,) = nightly.each(runs[:4])
    assert (alert.state, alert.undone_by) == ("fixed", sha(2))
    assert brief(nightly(runs[4])) == [(1, 1, "fixed"), (2, 4, "open")]


@pytest.mark.parametrize(("old", "new"), [("bench/", "benchmarks/"), ("./bench", "benchmarks/")])
def test_an_alias_may_spell_a_folder_with_slashes(nightly, old, new):
    nightly.settings = {"aliases": {old: new}}
    assert nightly(suite(0, f"bench/{A}"), suite(1, f"benchmarks/{A}")) == []
