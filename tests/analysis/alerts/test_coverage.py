"""A decision covers the series and sizes that were in the alert, and a note or a link decides nothing."""

import numpy as np
import pytest

from perfboard.analysis.alerts.triage import AlertChangedError, exit_status
from perfboard.exit_status import Exit
from perfboard.report import alert_text
from perfboard.results import Better, Machine, Status
from perfboard.results.alerts import State
from tests.analysis.support import at, brief, counts, noisy, pair, standing, timings, trailed
from tests.made import commit, exact, result, run

DECISIONS = [State.ACKNOWLEDGED, State.ACCEPTED, State.FALSE_ALARM, State.FIXED]


def amended(*results):
    return run(commit(9, parent=0, subject="commit 1"), *results)


@pytest.mark.parametrize("state", DECISIONS)
@pytest.mark.parametrize(
    ("joining", "status"),
    [(result(exact(100), name="b"), Exit.REGRESSION), (result(name="b", status=Status.FAILED), Exit.FAILED)],
)
def test_what_an_amended_commit_adds_is_open(nightly, state, joining, status):
    nightly(pair(0, 3, 1), pair(1, 4, 1))
    nightly.triage(1, state)
    (alert,) = nightly(amended(result(exact(4), name="a"), joining))
    assert (alert_text.status(alert), exit_status([alert])) == ("open again", status)
    assert [alert_text.cells(nightly.project, finding).benchmark for finding in alert.relevant_findings] == ["b"]
    assert nightly.triage(1, note="hm").state == "open"
    assert nightly.triage(1, state).state == nightly(full=True)[0].state == state


@pytest.mark.parametrize(("better", "sign"), [(Better.LOWER, 1), (Better.HIGHER, -1)])
def test_growth_counts_from_the_decision_however_slowly_it_comes(nightly, better, sign):
    nightly.settings = {"thresholds": [{"tolerance": 2}]}
    nightly(*counts(100, 100 + sign * 10, better=better))
    nightly.triage(1, State.ACCEPTED)
    states = [nightly(*counts(100 + sign * size, start=1, better=better))[0].state for size in (11, 12, 13, 9)]
    assert states == ["accepted", "accepted", "open", "accepted"]


def test_the_parts_of_a_split_share_the_size_that_was_accepted(nightly):
    nightly(*counts(1, None, None, None, 3))
    nightly.triage(1, State.ACCEPTED)
    assert standing(nightly(*counts(3, None, 5, start=2))) == [(2, "accepted"), (4, "open")]


def test_a_rebase_onto_another_level_keeps_a_change_of_the_same_size(nightly):
    nightly(*counts(10, 11))
    nightly.triage(1, State.ACCEPTED)
    base, again = commit(8, parent=0), commit(9, subject="commit 1")
    assert standing(nightly(run(base, result(exact(20))), run(again, result(exact(21))))) == [
        (8, "open"),
        (9, "accepted"),
    ]


def test_the_same_difference_from_a_lower_level_is_a_larger_change(nightly):
    nightly(*counts(1000, 1100))
    nightly.triage(1, State.ACCEPTED)
    assert brief(nightly(*counts(1, 100))) == [(1, 1, "open")]


@pytest.mark.parametrize(("seen", "state"), [(3, "open"), (4, "accepted")])
def test_a_decision_on_one_machines_change_covers_no_other_machine(nightly, seen, state):
    other = Machine("another CPU", 2, "arm64", "Linux")
    nightly(*counts(3, 4), *(at(n, result(exact(value)), machine=other) for n, value in enumerate([3, seen])))
    nightly.triage(1, State.ACCEPTED)
    assert brief(nightly(at(1, result(exact(4)), machine=other))) == [(1, 1, state)]


def test_a_finding_that_joins_is_closed_again_once_it_is_undone(nightly):
    nightly(pair(0, 1, 1), at(1, result(exact(2), name="a")))
    nightly.triage(1, State.ACCEPTED)
    assert brief(nightly(pair(1, 2, 5))) == [(1, 1, "open")]
    assert brief(nightly(pair(2, 2, 1))) == [(1, 1, "accepted")]


def test_a_trailer_covers_what_joins_an_accepted_alert(nightly):
    nightly(*trailed([pair(0, 1, 1), pair(1, 2, 1)], 1, "b"))
    nightly.triage(1, State.ACCEPTED)
    assert brief(nightly(pair(1, 2, 5))) == [(1, 1, "accepted")]


def test_a_note_neither_keeps_a_trailer_out_nor_extends_one(nightly):
    nightly(pair(0, 1, 1), pair(1, 2, 1))
    nightly.triage(1, note="why?")
    assert brief(nightly(*trailed([pair(1, 2, 1)], 1, "a"))) == [(1, 1, "accepted")]
    nightly.triage(1, link="https://example.org/1")
    assert brief(nightly(pair(1, 2, 5))) == [(1, 1, "open")]


@pytest.mark.parametrize(("seed", "series"), [(0, 1), (1, 1), (2, 12)])
def test_noise_does_not_reopen_an_alert(nightly, seed, series):
    runs = timings(noisy(np.tile([1] * 25 + [1.5] * 35, (series, 1)), seed, noise=0.1))
    nightly(*runs[:30])
    nightly.triage(1, State.ACCEPTED)
    assert {nightly(*runs[start : start + 5])[0].state for start in range(30, 60, 5)} == {"accepted"}


def test_a_time_that_turns_out_larger_is_open_again(nightly):
    nightly(*timings(noisy([1] * 20 + [1.2] * 5)))
    nightly.triage(1, State.ACCEPTED)
    again = [one for seed in (1, 2) for one in timings(noisy([1.4] * 5, seed), start=20)]
    assert brief(nightly(*again)) == [(1, 20, "open")]


@pytest.mark.parametrize(("factor", "state"), [(1.3, "accepted"), (2, "open")])
def test_a_shift_covers_a_series_that_shows_it_later(nightly, factor, state):
    values = noisy(np.tile([1] * 20 + [1.3] * 20, (12, 1)))
    values[0, 20:] *= factor / 1.3
    early = values.copy()
    early[0, 20:] = np.nan
    nightly(*timings(early))
    nightly.triage(1, State.ACCEPTED)
    (alert,) = nightly(*timings(values[:, 20:], start=20))
    assert (len(alert.findings), alert.state) == (13, state)


def test_a_decision_about_an_alert_that_has_since_changed_is_refused(nightly):
    (seen,) = nightly(pair(0, 1, 1), pair(1, 2, 1))
    (now,) = nightly(pair(1, 2, 5))
    with pytest.raises(AlertChangedError):
        nightly.triage(1, State.ACCEPTED, seen=seen.fingerprint)
    assert nightly.triage(1, note="a note may be late", seen=seen.fingerprint).state == "open"
    assert nightly.triage(1, State.ACCEPTED, seen=now.fingerprint).state == "accepted"


def test_a_decision_on_one_machine_does_not_cover_another_whatever_they_are_called(nightly):
    one, other, steady = (Machine(cpu, 2, "x86_64", "Linux") for cpu in ("this and that", "that", "steady"))

    def night(number, *values):
        machines = zip((one, other, steady), values, strict=True)
        return [at(number, result(exact(value)), machine=machine) for machine, value in machines]

    nightly(*night(0, 1, 1, 1), *night(1, 2, 1, 1))
    nightly.triage(1, State.ACCEPTED)
    assert brief(nightly(full=True)) == [(1, 1, "accepted")]
    assert brief(nightly(*night(1, 2, 2, 1))) == [(1, 1, "open")]
