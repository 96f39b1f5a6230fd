"""A nightly analyses little, and finds what an analysis of whole histories does."""

import random

import numpy as np
import pytest

from perfboard.analysis.findings import noisy as following
from perfboard.analysis.matrix import SeriesMatrix
from perfboard.results import Machine, Status
from tests.analysis.support import NUMBERS, at, counts, noisy, standing, timings
from tests.made import commit, exact, result, run


def essence(alerts):
    """Levels are left out: a window estimates them from fewer values."""
    return sorted(
        (NUMBERS[a.commit], a.state, a.certainty, a.undone_by, sorted((f.track, f.kind, f.commit) for f in a.findings))
        for a in alerts
        if not a.withdrawn
    )


@pytest.mark.parametrize("seed", range(2))
def test_exact_metrics_and_failures_measured_in_any_order(nightly, seed):
    chance = random.Random(seed)
    levels = np.cumsum([[chance.choice([0] * 9 + [1, -1, 3]) for _ in range(70)] for _ in range(4)], axis=1)
    nightly.settings = {"thresholds": [{"benchmark": "b0", "tolerance": 1}]}

    def measured(number):
        results = [
            result(exact(level[number] + (chance.random() < 0.05)), name=f"b{row}")
            if chance.random() < 0.95
            else result(name=f"b{row}", status=Status.FAILED)
            for row, level in enumerate(levels)
            if chance.random() < (0.9 if row else 0.2)
        ]
        return at(number, *results, scope=chance.choice([(".",), (".",), (), None]))

    nightly(*map(measured, range(0, 50, 2)))
    for number in range(50, 70):
        nightly(measured(number), *[measured(chance.randrange(30, number + 1))] * (chance.random() < 0.4))
    found = {key: track.findings for key, track in nightly.store.alerts("p").tracks().items()}
    assert essence(nightly()) == essence(nightly(full=True)) != []
    assert {key: track.findings for key, track in nightly.store.alerts("p").tracks().items()} == found


@pytest.mark.parametrize("seed", [19, 26])
def test_machines_that_differ_and_metrics_that_are_renamed(nightly, seed):
    chance, levels, name, history = random.Random(seed), np.full(3, 10), "one", []

    def measured(number):
        machine, (values, metric) = chance.randrange(3), history[number]
        one = result(exact(values[machine], metric), params={"n": number // 7})
        return at(number, one, machine=Machine(str(machine), 2, "", ""), scope=chance.choice([(".",), (".",), ()]))

    for number in range(25):
        levels = levels + chance.choice([0] * 8 + [1, -1, np.eye(3)[chance.randrange(3)]])
        history.append((levels, name := chance.choice([name] * 12 + ["one", "two"])))
        nightly(measured(number), *[measured(chance.randrange(number + 1))] * (chance.random() < 0.3))
    found = nightly.store.alerts("p").findings()
    assert essence(nightly()) == essence(nightly(full=True)) != []
    assert nightly.store.alerts("p").findings() == found


def test_noisy_series_with_a_window_far_shorter_than_their_history(nightly, monkeypatch):
    monkeypatch.setattr(following, "WINDOW", 60)
    monkeypatch.setattr(following, "MIN_WINDOW_VALUES", 20)
    levels = np.ones((10, 170))
    levels[0, 20:], levels[1, 60:140], levels[2, 95:], levels[3, 135:], levels[4, 150:] = 1.3, 1.3, 1.2, 1.5, 0.7
    levels[0, 160:], levels[5, 169:], levels[6, 140] = 1, 2, 2
    levels[7, np.arange(170) % 8 > 0], levels[7, 128::8] = np.nan, 1.6
    runs = timings(noisy(levels) * noisy(np.ones(170), seed=1, noise=0.05))
    nightly(*runs[:125])
    alerts = nightly.each(runs[125:], at_once=3)
    expected = [(20, "fixed"), (60, "fixed"), (95, "open"), (128, "open"), (135, "open"), (169, "open")]
    assert standing(alerts) == expected
    assert essence(alerts) == essence(nightly(full=True))


def test_a_nightly_reads_a_window_and_analyses_only_what_moved(nightly, monkeypatch):
    monkeypatch.setattr(following, "WINDOW", 40)
    monkeypatch.setattr(following, "MIN_WINDOW_VALUES", 10)
    levels = np.ones((50, 81))
    levels[7, 80] = 2
    *earlier, newest = timings(noisy(levels))
    nightly(*earlier)
    assert nightly.update.analysed == 50
    widths, read = [], SeriesMatrix.read
    monkeypatch.setattr(
        SeriesMatrix, "read", lambda *given: widths.append(len(given[2]) * bool(given[1])) or read(*given)
    )
    assert standing(nightly(newest)) == [(80, "open")]
    assert (max(widths), nightly.update.analysed < 8) == (41, True)
    nightly()
    assert nightly.update.analysed == 0


def test_an_exact_series_that_stays_put_is_not_analysed(nightly):
    nightly(*counts(1, 2, 2))
    nightly(*counts(2, start=3))
    assert nightly.update.analysed == 0


def test_a_rebase_takes_its_commits_changes_away(nightly):
    assert standing(nightly(*timings(noisy([1] * 20 + [2] * 8)), *counts(1, 1, 5, start=18))) == [(20, "open")]
    assert standing(nightly(run(commit(50, parent=19), result(exact(1), name="other")))) == []
