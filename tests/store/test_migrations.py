"""Every schema and every version of the run file has a sample in tests/formats, and each sample opens."""

import contextlib
import sqlite3
from dataclasses import replace

import pytest

from perfboard.analysis.alerts.updating import update_alerts
from perfboard.analysis.project import Project
from perfboard.results.runfile import VERSION, read_run
from perfboard.store import ResultStore
from perfboard.store.database import REVISION
from tests.analysis.support import Nightly, counts
from tests.paths import FORMATS


def restore(path, schema, change=""):
    """Makes a store of a sample, and returns its number of points."""
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript((FORMATS / f"store-{schema:04}.sql").read_text(encoding="utf-8") + change)
        return connection.execute("SELECT count(*) FROM points").fetchone()[0]


@pytest.mark.parametrize("schema", range(1, int(REVISION) + 1))
def test_a_store_of_each_schema_knows_its_runs_and_takes_a_run_file_of_each_version(tmp_path, schema):
    points = restore(tmp_path / "db", schema)
    with ResultStore(tmp_path / "db") as store:
        runs = list(store.each_run())
        assert sum(len(result.metrics) for run in runs for result in run.results) == points > 0
        assert store.add_all(runs) == []
        for version in range(1, VERSION + 1):
            store.add(run := replace(read_run(FORMATS / f"run-v{version}.json"), id=f"v{version}"))
            assert store.run(run.id).results == run.results
        assert all(update_alerts(Project(store, name), full=True).analysed for name in store.projects())


def test_an_old_decision_covers_what_its_alert_held_and_no_more(tmp_path):
    restore(
        tmp_path / "db", 7, "INSERT INTO triage VALUES (1, 1, 1, '2026-01-02 00:00:00.000000', 'accepted', '', '');"
    )
    with ResultStore(tmp_path / "db") as store:
        nightly = Nightly(store)
        assert [alert.state for alert in nightly()] == ["accepted"]
        (again,) = counts(3, start=1)
        assert [alert.state for alert in nightly(replace(again, started=again.started.replace(year=2099)))] == ["open"]


def test_an_old_series_that_does_not_gate_goes_on(tmp_path):
    restore(tmp_path / "db", 7, "UPDATE series SET gates = 0;")
    with ResultStore(tmp_path / "db") as store:
        store.add(*counts(3, start=2, gates=False))
        assert store.series("p")["gates"].tolist() == [False]
