"""What people decide about an alert stays with it, whatever analysis does."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import pytest

from perfboard.analysis.alerts.updating import update_alerts
from perfboard.errors import PerfboardError
from perfboard.results import Status
from perfboard.results.alerts import State
from perfboard.store import ResultStore
from tests.analysis.support import Nightly, at, brief, counts, noisy, standing, timings
from tests.made import commit, exact, result, run, sha

LINK = "https://example.org/issues/7"


@pytest.mark.parametrize("state", [State.ACKNOWLEDGED, State.ACCEPTED, State.FALSE_ALARM, State.FIXED])
def test_it_survives_new_data_and_a_full_analysis(nightly, state):
    nightly(*counts(1, 2))
    nightly.triage(1, state, "known", LINK)
    nightly(*counts(2, 3, start=2))
    first, second = nightly(full=True)
    assert (first.id, first.state, first.note, first.link) == (1, state, "known", LINK)
    assert (second.id, second.state, second.note) == (2, "open", "")


@pytest.mark.parametrize(("state", "then"), [(State.ACKNOWLEDGED, "fixed"), (State.ACCEPTED, "accepted")])
def test_only_an_alert_that_nobody_closed_closes_itself(nightly, state, then):
    nightly(*counts(1, 2))
    nightly.triage(1, state, "known")
    (alert,) = nightly(*counts(1, start=2))
    assert (alert.state, alert.note, alert.undone_by) == (then, "known", sha(2))


def test_a_decision_changes_only_what_it_names_and_all_are_kept(nightly):
    nightly(*counts(1, 2))
    nightly.triage(1, note="why?", link=LINK)
    nightly.triage(1, State.ACCEPTED)
    alert = nightly.triage(1, link="")
    assert [(t.state, t.note, t.link) for t in alert.triage] == [
        ("open", "why?", LINK),
        ("accepted", "why?", LINK),
        ("accepted", "why?", ""),
    ]


@pytest.mark.parametrize(
    ("number", "fields", "cause"),
    [
        (1, {"link": "javascript:alert(1)"}, "must be an http or https address"),
        (1, {"link": "https://example.org/\x1b[2J"}, "must be an http or https address"),
        (1, {"state": State.WITHDRAWN}, "only analysis withdraws"),
        (2, {"note": "x"}, "has no alert 2"),
    ],
)
def test_a_wrong_decision_stores_nothing(nightly, number, fields, cause):
    nightly(*counts(1, 2))
    with pytest.raises(PerfboardError, match=cause):
        nightly.triage(number, **fields)
    assert nightly()[0].triage == ()


@pytest.mark.parametrize(
    ("filled", "expected"),
    [(3, [(1, 2, "accepted")]), (1, [(1, 4, "accepted")]), (2, [(1, 4, "accepted"), (2, 2, "accepted")])],
)
def test_it_follows_the_culprit_when_a_commit_is_filled_in(nightly, filled, expected):
    nightly(*counts(1, None, None, None, 3, 3))
    nightly.triage(1, State.ACCEPTED, "known")
    alerts = nightly(*counts(filled, start=2))
    assert (brief(alerts), {alert.note for alert in alerts}) == (expected, {"known"})


def test_it_follows_the_culprit_when_a_commit_is_measured_again(nightly):
    nightly(*counts(1, 3, 3, 3))
    nightly.triage(1, State.ACCEPTED)
    assert brief(nightly(*counts(1, start=1))) == [(1, 2, "accepted")]


def test_it_follows_a_failure_to_an_earlier_commit(nightly):
    broken = result(status=Status.FAILED, reason="boom")
    nightly(*counts(1), at(4, broken))
    nightly.triage(1, State.ACKNOWLEDGED)
    assert brief(nightly(at(2, broken))) == [(1, 2, "acknowledged")]


@pytest.mark.parametrize(
    ("other", "state"),
    [(None, "open"), (State.OPEN, "open"), (State.ACKNOWLEDGED, "open"), (State.FALSE_ALARM, "accepted")],
)
def test_alerts_that_merge_stay_closed_only_if_both_were(nightly, other, state):
    a, b = ([result(exact(value), name=name) for value in (1, 2)] for name in "ab")
    assert brief(nightly(at(0, a[0], b[0]), at(2, a[1]), at(4, b[1]))) == [(1, 2, "open"), (2, 4, "open")]
    nightly.triage(1, other)
    nightly.triage(2, State.ACCEPTED, "known")
    first, second = nightly(at(2, b[1]))
    assert (first.state, first.note, len(first.findings), second.withdrawn) == (state, "known", 2, True)


def test_it_follows_a_noisy_culprit_that_moves(nightly):
    assert brief(nightly(*timings(noisy([1] * 22 + [1.5] * 20)))) == [(1, 22, "open")]
    nightly.triage(1, State.ACCEPTED)
    again = [one for seed in (1, 2) for one in timings(noisy([1.5, 1.5], seed), start=20)]
    assert brief(nightly(*again)) == [(1, 20, "accepted")]


def test_a_false_alarm_does_not_hide_a_later_regression(nightly):
    runs = timings(noisy([1] * 30 + [1.5] + [1] * 5 + [1.5] * 10))
    nightly(*runs[:31])
    nightly.triage(1, State.FALSE_ALARM)
    assert standing(nightly.each(runs[31:], at_once=2)) == [(36, "open")]


@pytest.mark.parametrize(
    ("subject", "value", "state"),
    [("commit 2", 4, "accepted"), ("other", 5, "accepted"), ("commit 2", 6, "open"), ("other", 9, "open")],
)
def test_it_follows_a_commit_that_is_rebased(nightly, subject, value, state):
    nightly(*counts(1, 1, 5))
    nightly.triage(1, State.ACCEPTED)
    assert standing(nightly(run(commit(3, parent=1, subject=subject), result(exact(value))))) == [(3, state)]
    assert sha(2) in set(nightly.project.runs["commit"])


def test_an_update_from_an_old_snapshot_loses_nothing(nightly):
    nightly(*counts(1))
    nightly.store.add(*counts(2, start=1))
    stale = nightly.project
    nightly(*counts(3, start=2))
    nightly.triage(2, State.ACCEPTED)
    assert standing(update_alerts(stale).alerts) == [(1, "open"), (2, "accepted")]


def test_jobs_that_update_at_once_raise_each_alert_once(tmp_path):
    runs = counts(1, 1, 2, 2, 2, 3)
    with ResultStore(tmp_path / "db") as store:
        Nightly(store)(*runs[:1])

        def job(one):
            with ResultStore(tmp_path / "db") as own:
                Nightly(own)(one)

        with ThreadPoolExecutor(5) as pool:
            list(pool.map(job, runs[1:]))
        assert standing(store.alerts("p").alerts()) == [(2, "open"), (5, "open")]


@pytest.mark.parametrize(
    ("later", "value", "same_date", "state"),
    [(40, 500, False, "open"), (40, 11, False, "open"), (1, 500, False, "open"), (40, 11, True, "accepted")],
)
def test_a_subject_that_recurs_is_not_enough_to_inherit_it(nightly, later, value, same_date, state):
    dropped = dataclasses.replace(commit(3, subject="Update dependencies"), sha=sha(999))
    nightly(*counts(10, 10, 10), run(dropped, result(exact(11))))
    nightly.triage(1, State.ACCEPTED)
    nightly(*counts(*[10] * later, start=3))
    again = commit(3 + later, subject=dropped.subject)
    again = dataclasses.replace(again, date=dropped.date) if same_date else again
    assert standing(nightly(run(again, result(exact(value))))) == [(3 + later, state)]


@pytest.mark.parametrize("measured", [2, 5])
def test_a_change_far_larger_than_was_accepted_is_open_again(nightly, measured):
    nightly(*counts(10, None, None, None, None, 11))
    nightly.triage(1, State.ACCEPTED, "one more is fine")
    assert brief(nightly(*counts(500, start=measured))) == [(1, measured, "open")]
    assert brief(nightly(full=True)) == [(1, measured, "open")]
    nightly.triage(1, State.ACCEPTED)
    assert brief(nightly(full=True)) == [(1, measured, "accepted")]
