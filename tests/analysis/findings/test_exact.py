"""No machine, unit or parameter hides a regression in an exact metric, from the alerts or from a comparison."""

from dataclasses import replace

import pytest

from perfboard.analysis.alerts.triage import exit_status
from perfboard.analysis.compare.commits import compare
from perfboard.analysis.compare.sides import find_side
from perfboard.analysis.views.history import histories
from perfboard.analysis.why.explanations import explain_alert
from perfboard.exit_status import Exit
from perfboard.results import Better, Machine, Status
from perfboard.results.alerts import Kind, State
from perfboard.results.model import MEASURED_NOTHING, TIMING_IS_OFF
from perfboard.results.scope import Scope
from tests.analysis.support import NUMBERS, at, brief, noisy, standing, timings, trailed
from tests.made import commit, exact, result, run, sha, timed

MACHINES = {name: Machine(name, 2, name, "Linux") for name in "abc"}
QUERIES, OTHER = exact(3, "queries"), exact(1, "other")


def compared(nightly, base=0, head=1):
    project = nightly.project
    return compare(project, find_side(project, sha(base)), find_side(project, sha(head)))


def on_machines(history):
    """`history` has a word for each commit, such as "a3,b5": machine a measured 3, and then machine b measured 5."""
    return [
        at(number, result(exact(int(one[1:])), artifacts={"plan": one[1:]}), machine=MACHINES[one[0]])
        for number, word in enumerate(history.split())
        for one in word.split(",")
    ]


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ("a3,b3 a9,b3 a9,b3", [(1, "open")]),
        ("b3,a3 b3,a9 b3,a9", [(1, "open")]),
        ("a3,b3 a9,b3 b3 b3", [(1, "open")]),
        ("a3,b3 a9,b3 a3,b3", [(1, "fixed")]),
        ("a3,b3 a9,b9 a9,b3", [(1, "open")]),
        ("a3 b3 a9 b3 a9 b3", [(2, "open")]),
        ("a3,b9 a4,b9", [(1, "open")]),
        ("a9,b9 a9,b3 a9,b4", [(2, "open")]),
        # Machines that always differ have not got worse.
        ("a3,b9 a3,b9 b9,a3", []),
        ("a3 b9 a3 b9 a3", []),
        ("a3 a3,b9 a3,b9", []),
        # Machines that agree share one history.
        ("a1 b2 c3 a4 b4 c4", [(1, "open"), (2, "open"), (3, "open")]),
        ("a3 a3 b9 b9", [(2, "open")]),
        ("a3 b3 a9 b9 b3", [(2, "fixed")]),
        ("a3 b3 a9 a3 b3", [(2, "fixed")]),
    ],
)
def test_each_machine_is_followed(nightly, history, expected):
    alerts = nightly.each(on_machines(history))
    assert standing(alerts) == standing(nightly(full=True)) == expected
    assert exit_status(alerts) == any(state == "open" for _, state in expected)


def test_a_change_on_one_machine_is_named_explained_charted_and_compared(nightly):
    (alert,) = nightly(*on_machines("a3,b3 a9,b3"))
    name = f"{MACHINES['a']} ({MACHINES['a'].key[:6]})"
    assert [finding.label for finding in alert.findings] == [name]
    (found,) = explain_alert(nightly.project, alert).explanations
    assert [diff.lines[1:] for diff in found.difference.diffs] == [["-3", "+9"]]
    assert [point.value for history in histories(nightly.project).values() for point in history.points] == [3, 9]
    assert [(row.base, row.head, row.note) for row in compared(nightly).rows] == [(3, 9, f"on {name}")]


@pytest.mark.parametrize(
    ("history", "verdict"),
    [("a3,b9 a4,b9", "worse"), ("a3,b9 b9,a3", "same"), ("a3 b9", "worse"), ("a3 a3,b9", "undecided")],
)
def test_a_comparison_sets_each_machine_against_itself(nightly, history, verdict):
    nightly(*on_machines(history))
    assert [row.verdict for row in compared(nightly).rows] == [verdict]


def test_the_cause_lies_after_the_last_commit_that_a_machine_with_the_change_has_cleared(nightly):
    (alert,) = nightly(*on_machines("a3 b3 a9 b3"))
    assert NUMBERS[alert.since] == 0
    (alert,) = nightly(at(3, result(exact(9)), machine=MACHINES["b"]))
    assert NUMBERS[alert.since] == 1


def full(number, *metrics, **fields):
    return at(number, result(*metrics), scope=(".",), **fields)


@pytest.mark.parametrize(
    ("head", "reason"),
    [
        (result(OTHER), "it is no longer recorded"),
        (result(OTHER, exact(7, "shown", gates=False)), "it is no longer recorded"),
        (result(OTHER, exact(300, "sql")), "it is no longer recorded; new: sql = 300"),
        (result(OTHER, replace(QUERIES, unit="", value=300)), "its unit changed from count to none, and it is 300"),
        (result(OTHER, replace(QUERIES, exact=False)), "it is no longer exact"),
        (result(OTHER, replace(QUERIES, gates=False, value=300)), "it no longer gates, and it is 300"),
        (result(OTHER, replace(QUERIES, better=Better.NEITHER)), "it no longer gates, and it is 3"),
        (result(OTHER, replace(QUERIES, better=Better.HIGHER)), "higher is now better, and it is 3"),
        (result(OTHER, QUERIES, target="avx2"), "it is now recorded for another compiler or target"),
        (result(status=Status.SKIPPED, reason=MEASURED_NOTHING), "it is no longer recorded"),
        (result(status=Status.SKIPPED, reason=TIMING_IS_OFF), "it is no longer recorded"),
    ],
)
def test_a_metric_that_can_no_longer_regress_is_missing_until_it_is_back(nightly, head, reason):
    (alert,) = nightly.each([full(0, QUERIES, OTHER), at(1, head, scope=(".",)), at(2, head, scope=(".",))])
    assert {f.metric: (f.kind, f.label, f.reason) for f in alert.findings}["queries"] == ("missing", "bench", reason)
    comparison = compared(nightly)
    assert {row.series.metric: row.note for row in comparison.rows if row.is_lost}["queries"] == reason
    assert exit_status([alert]) == comparison.status == Exit.REGRESSION
    assert standing(nightly(full(3, QUERIES, OTHER))) == standing(nightly(full=True)) == [(1, "fixed")]


@pytest.mark.parametrize(
    ("base", "head", "settings"),
    [
        (QUERIES, result(OTHER, version=2), {}),
        (QUERIES, result(status=Status.SKIPPED, reason="no GPU"), {}),
        (QUERIES, result(OTHER), {"retired": ["bench"]}),
        (QUERIES, result(OTHER), {"thresholds": [{"metric": "queries", "gates": False}]}),
        (QUERIES, result(OTHER, replace(QUERIES, gates=False)), {"thresholds": [{"gates": True}]}),
        (replace(QUERIES, gates=False), result(OTHER), {}),
        (timed(1), result(OTHER), {}),
    ],
)
def test_what_may_go_without_an_alert(nightly, base, head, settings):
    nightly.settings = settings
    assert nightly(full(0, base, OTHER), at(1, head, scope=(".",))) == []
    assert not any(row.is_lost for row in compared(nightly).rows)


@pytest.mark.parametrize(
    ("history", "expected"),
    [("aq,bq a,bq a,bq", [(1, "open")]), ("aq,b aq,b b", []), ("aq b b", [(1, "open")]), ("aq b aq b", [(1, "fixed")])],
)
def test_a_metric_is_expected_on_the_machines_that_had_it(nightly, history, expected):
    runs = [
        full(number, OTHER, *[QUERIES] * ("q" in one), machine=MACHINES[one[0]])
        for number, word in enumerate(history.split())
        for one in word.split(",")
    ]
    assert standing(nightly.each(runs)) == standing(nightly(full=True)) == expected


def test_a_trailer_accepts_a_lost_metric_and_a_decision_only_the_value_that_replaced_it(nightly):
    nightly(full(0, QUERIES), full(1, exact(3, "sql")))
    nightly.triage(1, State.ACCEPTED)
    assert brief(nightly(full=True)) == [(1, 1, "accepted")]
    amended = run(commit(9, parent=0), result(exact(300, "sql")), scope=(".",))
    assert brief(nightly(amended)) == [(1, 9, "open")]
    assert brief(nightly(*trailed([replace(amended, id="again")], 9, "bench"))) == [(1, 9, "accepted")]


def test_a_run_off_the_trend_line_does_not_stop_a_metric_from_gating(nightly):
    elsewhere = run(commit(9, parent=1), result(exact(2, gates=False)), branch="topic")
    assert brief(nightly(full(0, exact(1)), full(1, exact(2)), elsewhere)) == [(1, 1, "open")]


@pytest.mark.parametrize("scope", [(".",), None])
def test_a_test_id_keeps_its_history_when_a_parameter_changes(nightly, scope):
    runs = [
        at(n, result(exact(300 // batch), params={"batch": batch}), scope=scope) for n, batch in enumerate([100, 1, 1])
    ]
    (alert,) = nightly.each(runs)
    assert (alert.kinds, alert.findings[0].levels) == ([Kind.STEP], (3, 300))
    (row,) = compared(nightly).rows
    assert (row.verdict, row.series.params, row.note) == ("worse", '{"batch":1}', "its parameters changed")
    assert standing(nightly(at(3, result(exact(3), params={"batch": 100}), scope=scope))) == [(1, "fixed")]


def test_a_time_goes_on_when_a_parameter_is_masked_even_at_one_commit(nightly):
    def with_url(one, url):
        return replace(one, results=(replace(one.results[0], params={"url": url}),), scope=Scope((".",)))

    runs = timings(noisy([1] * 20 + [1.5] * 5))
    before, after = [with_url(r, "secret") for r in runs[:20]], [with_url(r, "***") for r in runs[19:]]
    (alert,) = nightly(*before, replace(after[0], id="again"), *after[1:])
    assert (NUMBERS[alert.commit], alert.kinds) == (20, [Kind.STEP])
    assert {series.params for series in nightly.project.series.values()} == {'{"url":"***"}'}


@pytest.mark.parametrize(("compiler", "expected"), [("perfboard", []), ("", [(1, "open")])])
def test_a_compiled_functions_argument_may_be_renamed(nightly, compiler, expected):
    programs = (result(exact(4, "factor"), exact(4, f"factor[{name}]"), compiler=compiler) for name in "xy")
    assert standing(nightly(*(at(n, one, scope=(".",)) for n, one in enumerate(programs)))) == expected
    assert any(row.is_lost for row in compared(nightly).rows) == bool(expected)


@pytest.mark.parametrize(
    ("old", "new", "labels"),
    [
        (["t[db://me:made-up@db]"], ["t[db://me:<secret>@db]"], []),
        (["t[made-up]", "t[plain]"], ["t[<PERFBOARD_TOKEN>]", "t[plain]"], []),
        (["t[one]", "t[other]"], ["t[<secret>]"], ["t[one]", "t[other]"]),
    ],
)
def test_a_name_that_is_now_masked_keeps_its_history(nightly, old, new, labels):
    def measured(number, names):
        return at(number, *(result(exact(1), name=name) for name in names), scope=(".",))

    alerts = nightly.each([measured(0, old), measured(1, new)])
    assert sorted(finding.label for alert in alerts for finding in alert.findings) == labels
    assert len(compared(nightly).rows) == len(new) + len(labels)
    assert {series.benchmark for series in nightly.project.series.values()} == {*new, *labels}


@pytest.mark.parametrize("in_one_run", [True, False])
def test_parameter_sets_that_are_measured_together_stay_apart(nightly, in_one_run):
    small, large = (result(exact(n), params={"n": n}) for n in (1, 100))
    nightly(at(0, small, scope=None), at(1, large, scope=None))
    together = [at(2, small, large, scope=(".",))] if in_one_run else [at(2, r, scope=None) for r in (small, large)]
    assert standing(nightly(*together)) == []
    assert len(set(nightly.project.series.values())) == 2


def test_counts_of_instructions_are_compared_only_within_one_method(nightly):
    def counted(method, count):
        return exact(count, f"cpu_instructions[{method}]")

    history = [("valgrind:a", 10e6), ("valgrind:a", 10.05e6), ("cpu:b", 13e6), ("cpu:b", 13.6e6), ("valgrind:c", 15e6)]
    assert nightly.each([full(number, counted(*count), OTHER) for number, count in enumerate(history)]) == []
    assert compared(nightly, 0, 4).status == Exit.CLEAN
    (alert,) = nightly(full(5, counted("valgrind:c", 15.3e6), OTHER))
    assert [finding.kind for finding in alert.findings] == [Kind.STEP]
    lost = [finding.metric for alert in nightly(full(6, OTHER)) for finding in alert.findings if finding.metric]
    assert lost == ["cpu_instructions[valgrind:c]"]


def test_installing_or_removing_memray_raises_no_alert(nightly):
    plain, native = (
        replace(timed(size), name=name, unit="B") for name, size in [("peak_memory", 1e3), ("peak_memory[memray]", 1e9)]
    )
    assert nightly.each([full(n, plain, OTHER, *[native] * (5 <= n < 10)) for n in range(12)]) == []
    assert compared(nightly, 4, 5).status == compared(nightly, 9, 10).status == Exit.CLEAN
