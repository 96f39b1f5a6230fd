"""The store: what goes in comes out, whole or not at all, once."""

import contextlib
import dataclasses
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from perfboard.analysis.alerts.updating import update_alerts
from perfboard.analysis.project import Project
from perfboard.results import Machine
from perfboard.results.run import Paired
from perfboard.results.runfile import read_run
from perfboard.store import ResultStore, StoreError, database, schema, writer
from tests import made
from tests.paths import FORMATS
from tests.results.test_runfile import RUN
from tests.store.raw import dump, query


def test_a_run_comes_back_as_it_went_in(location):
    with ResultStore(location) as store:
        assert store.add(RUN)
    with ResultStore(location, create=False) as store:
        assert list(store.each_run()) == [dataclasses.replace(RUN, ancestors=())]
        assert list(store.run(RUN.id).results[0].artifacts) == ["z", "a"]
        assert set(store.commits("p").values()) == {made.commit(2), made.commit(3)}
    assert "://" in location or query(location, "PRAGMA journal_mode") == [("wal",)]


def test_the_same_run_twice_changes_nothing(location):
    with ResultStore(location) as store:
        store.add(RUN)
        before = dump(location)
        assert not store.add(RUN)
        with pytest.raises(StoreError, match="a different run with the id"):
            store.add(dataclasses.replace(RUN, results=RUN.results[:1]))
    assert dump(location) == before


def test_a_run_that_fails_halfway_leaves_nothing(location, monkeypatch):
    with ResultStore(location) as store:
        before = dump(location)
        monkeypatch.setattr(writer, "_add_artifacts", lambda *given: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            store.add(RUN)
    assert dump(location) == before


def test_an_artifact_is_stored_once_and_compressed(location):
    with ResultStore(location) as store:
        for number in range(3):
            store.add(made.run(number, made.result(made.exact(1), artifacts={"a": "x" * 10_000, "b": "x" * 10_000})))
    ((count, size),) = query(location, "SELECT count(*), sum(length(data)) FROM artifacts")
    assert count == 1
    assert size < 100


def test_only_noisy_series_depend_on_the_machine_and_threads(location):
    with ResultStore(location) as store:
        for fields, threads in ({}, 2), ({"machine": Machine("another", 2, "x86_64", "Linux")}, 2), ({}, 1):
            store.add(made.run(0, made.result(made.exact(1), made.timed(1), threads=threads), **fields))
        store.add(made.run(0, made.result(made.exact(1)), variant="nightly"))
        store.add(made.run(0, made.result(made.exact(1), version=2)))
        assert store.series("p")["metric"].value_counts().to_dict() == {"time": 3, "dispatches": 3}


def test_a_large_run(location):
    results = [made.result(made.exact(number), name=f"b{number}") for number in range(1200)]
    with ResultStore(location) as store:
        store.add(made.run(0, *results))
        store.add(made.run(1, *results))
        assert len(store.series("p")) == 1200
        assert len(store.points("p", range(50_000))) == 2400


def test_writers_that_start_together_on_an_empty_database(location):
    runs = [made.run(number, made.result(made.exact(number))) for number in range(8)]

    def write(run):
        with ResultStore(location) as store:
            return store.add(run), store.add(RUN)

    with ThreadPoolExecutor(8) as pool:
        own, shared = zip(*pool.map(write, runs), strict=True)
    assert (sum(own), sum(shared), query(location, "SELECT count(*) FROM runs")) == (8, 1, [(9,)])


def test_the_migrations_give_the_schema(location):
    with database.Database(location, create=True) as opened, opened.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": database.VERSION_TABLE})
        differing = [(change, subject.name) for change, subject in compare_metadata(context, schema.metadata)]
        assert context.get_current_revision() == database.REVISION
    hashed = [("add_constraint", "uq_projects_name"), ("remove_index", "ix_tracks_key")]
    assert sorted(differing) == ([] if opened.is_sqlite else hashed)


def test_a_new_file_has_the_tables_that_the_migrations_make(tmp_path):
    def described(path):
        """Each table and index by its lines of SQL; only the columns among them have an order."""
        found = {}
        for name, text in query(path, "SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL"):
            parts = [" ".join(part.replace('"', "").split()) for part in re.split(r",\s|\n", text)]
            constraints = sorted(part for part in parts if part.startswith("CONSTRAINT"))
            found[name] = [part for part in parts if part and part not in constraints], constraints
        return found, dump(path)

    migrated = database.Database(str(tmp_path / "migrated"), create=True, migrate=False)
    with migrated, migrated.transaction(write=True) as connection:
        database.upgrade(connection)
    with ResultStore(tmp_path / "new"):
        assert described(tmp_path / "new") == described(tmp_path / "migrated")


def test_a_store_of_schema_1_still_opens_and_knows_its_run(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((FORMATS / "store-0001.sql").read_text(encoding="utf-8"))
    run = read_run(FORMATS / "run-v1.json")
    with ResultStore(tmp_path / "old.db") as store:
        assert list(store.each_run()) == [dataclasses.replace(run, ancestors=())]
        assert not store.add(run)
        store.add(dataclasses.replace(run, id="again"))
        assert len(store.series("p")) == 2
        metrics = dataclasses.replace(run.results[0].metrics[0], value=3.0), *run.results[0].metrics[1:]
        store.add(made.run(4, dataclasses.replace(run.results[0], metrics=metrics)))
        assert [alert.commit for alert in update_alerts(Project(store, "p")).alerts] == [made.sha(4)]
    assert query(tmp_path / "old.db", "PRAGMA foreign_key_check") == []


def test_a_store_of_schema_2_still_opens_and_knows_its_triage(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((FORMATS / "store-0002.sql").read_text(encoding="utf-8"))
    with ResultStore(tmp_path / "old.db") as store:
        assert [run.scope.to_entries() for run in store.each_run()] == [["."]] * 2
        store.add(made.run(2, made.result(made.exact(2))))
        (alert,) = update_alerts(Project(store, "p")).alerts
        assert (alert.id, alert.commit, alert.state, alert.note) == (1, made.sha(1), "accepted", "known")


def test_a_store_of_schema_3_still_opens_and_knows_its_trailers_and_who_was_told(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((FORMATS / "store-0003.sql").read_text(encoding="utf-8"))
    with ResultStore(tmp_path / "old.db") as store:
        told, accepted = update_alerts(Project(store, "p"), full=True).alerts
        assert (told.notified, accepted.note) == (("PERFBOARD_SLACK_URL",), "Perf-Accept: bench")
        assert store.has_synced_with("0123456789abcdef")


def test_a_store_of_schema_4_still_opens_and_knows_its_pairings_and_unbuilt_commits(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((FORMATS / "store-0004.sql").read_text(encoding="utf-8"))
    with ResultStore(tmp_path / "old.db") as store:
        _, unbuilt, paired = store.each_run()
        assert unbuilt.problem == "it does not build"
        assert paired.paired == (Paired(made.sha(0), "bench", "", "time", "worse"),)
        assert [commit.sha for commit in Project(store, "p").trend] == [made.sha(0), made.sha(2)]


def test_a_store_of_schema_5_still_opens_and_knows_its_machines_facts(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((FORMATS / "store-0005.sql").read_text(encoding="utf-8"))
    with ResultStore(tmp_path / "old.db") as store:
        assert [run.facts for run in store.each_run()] == [{"kernel": "6.1"}, {"kernel": "6.8"}]


def test_a_run_that_has_been_through_a_store_is_the_same_run(location):
    run = made.run(0, made.result(made.timed(1), made.exact(1)))
    with ResultStore(location) as store:
        assert (store.add(run), store.add(store.run(run.id))) == (True, False)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE perfboard_schema SET version_num = '9999'", "from a newer perfboard .*; upgrade perfboard"),
        ("DROP TABLE perfboard_schema", "another program's database"),
    ],
)
def test_a_database_that_is_not_ours_is_left_alone(location, statement, cause):
    with ResultStore(location):
        query(location, statement)
    before = dump(location)
    with pytest.raises(StoreError, match=cause):
        ResultStore(location)
    assert dump(location) == before


def test_wrong_locations(tmp_path):
    (tmp_path / "text").write_text("not a database, but long enough to look at\n" * 9)
    for location, cause in [
        (tmp_path / "text", "file is not a database"),
        (tmp_path, "unable to open"),
        (tmp_path / "text" / "below", "cannot be created"),
        ("nosuch://user:secret@/db", "neither a path nor a database URL"),
    ]:
        with pytest.raises(StoreError, match=cause) as raised:
            ResultStore(location)
        assert "secret" not in str(raised.value)
    with pytest.raises(StoreError, match="there is no store at"):
        ResultStore(tmp_path / "missing", create=False)
    assert not (tmp_path / "missing").exists()
