"""Odd values come back the same from SQLite and from PostgreSQL."""

import dataclasses
import math
import random
from datetime import datetime, timedelta, timezone

import pytest

from perfboard.analysis.alerts.triage import triage
from perfboard.analysis.alerts.updating import update_alerts
from perfboard.analysis.project import Project
from perfboard.results import Machine, Status
from perfboard.results.model import MAX_NUMBER
from perfboard.store import Checkpoint, ResultStore, StoreError, Track
from tests import made

ODD = "a\0b\1\2c\1\3 \\N\t\n%s ' \" é 𝄞 NaN 0E999"
LONG = random.Random(0).randbytes(6000).hex()  # which no index could compress to fit


@pytest.mark.parametrize("text", [ODD, LONG], ids=["odd", "long"])
def test_any_text_in_any_field(location, text):
    def run(number):
        about = {"reason": text, "params": {text: text}, "compiler": text, "target": text, "artifacts": {text: text}}
        result = made.result(dataclasses.replace(made.exact(number + 1, text), unit=text), name=text, **about)
        fields = {"project": text, "variant": text, "branch": text, "packages": {text: text}, "facts": {text: text}}
        return made.run(made.commit(number, subject=text), result, machine=Machine(text, 1, text, text), **fields)

    runs = [run(0), run(1)]
    with ResultStore(location) as store:
        assert store.add_all(runs) == runs
        assert (store.projects(), list(store.each_run(text)), store.add(runs[0])) == ([text], runs, False)
        (alert,) = update_alerts(Project(store, text)).alerts
        assert triage(Project(store, text), alert.id, note=text).note == text


def test_numbers_at_their_limits(location):
    values = 0.1 + 0.2, 5e-324, 1.7976931348623157e308, -(2.0**70)
    metrics = [made.exact(value, f"m{place}") for place, value in enumerate(values)]
    run = made.run(0, made.result(*metrics, params={"n": 10**30}, version=MAX_NUMBER, threads=MAX_NUMBER))
    summary = [math.inf, -math.inf, 10**30, ODD, math.nan]
    with ResultStore(location) as store:
        store.add(run)
        assert store.run(run.id) == run
        store.alerts("p").save(Checkpoint(1, {}, {}), {"key": Track((), summary)}, (), lambda alerts: alerts)
        assert repr(store.alerts("p").tracks()["key"].summary) == repr(summary)
        for number in 2**31, 10**30:
            assert store.artifacts(number) == {}
            with pytest.raises(StoreError, match=f"has no alert {number}"):
                store.alerts("p").add_triage(number, lambda alert: None)


def test_names_sort_by_code_point_and_differ_by_case(location):
    names = ["a", "B", "_z", "A", "é", "a b", "ab", "a\0", "a\1"]
    with ResultStore(location) as store:
        runs = [made.run(0, made.result(*(made.exact(1, name) for name in names)), project=name) for name in names]
        store.add_all(runs)
        assert store.projects() == sorted(names)
        assert [metric.name for metric in store.run(runs[0].id).results[0].metrics] == sorted(names)


def test_times_keep_their_instant(location):
    east, west = timezone(timedelta(hours=14)), timezone(-timedelta(hours=9, minutes=30))
    times = [datetime(2, 1, 2, tzinfo=east), datetime(2026, 3, 9, 2, 30, 0, 999999, east)]
    times += [datetime(2026, 3, 8, 12, tzinfo=west), datetime(9998, 12, 30, tzinfo=west)]
    with ResultStore(location) as store:
        store.add_all([made.run(0, made.result(status=Status.SKIPPED), started=time) for time in reversed(times)])
        assert [run.started for run in store.each_run()] == times
