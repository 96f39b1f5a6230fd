"""A store that cannot be used: one clear line, no secret in it, nothing damaged and no measurement lost."""

import os
import re
import sys
from pathlib import Path

import pytest

from perfboard.results.runfile import read_run, write_run
from perfboard.store import ResultStore, StoreError, database
from tests import made
from tests.postgres import PASSWORD
from tests.store.raw import dump, query

RUN = made.run(0, made.result(made.exact(1)))
COMMANDS = [
    *(["alerts"], ["export"], ["compare", "a", "b"], ["import", "run.json"], ["publish", "site"], ["bisect", "1"]),
    *(["serve", "--port=0"], ["token", "list"], ["token", "create"], ["run", "--new"], ["sync", "--folder=history"]),
    *(["db", "check"], ["db", "prune"], ["db", "backup", "backup.db"], ["db", "copy", "copy.db"]),
]


@pytest.fixture(params=["down", "newer", "not a database"])
def unusable(request, tmp_path):
    """Its location, and what must be said of it."""
    path = tmp_path / "store.db"
    if request.param == "down":
        pytest.importorskip("psycopg")
        return f"postgres://u:{PASSWORD}@/db?host={tmp_path}&sslpassword={PASSWORD}", "cannot be opened"
    if request.param == "newer":
        with ResultStore(path):
            query(path, "UPDATE perfboard_schema SET version_num = '9999'")
    else:
        path.write_text("not a database, but long enough to look at\n" * 9)
    return str(path), request.param


def test_every_command_says_it_in_one_line(perfboard, unusable, tmp_path):
    location, cause = unusable
    write_run(RUN, tmp_path / "run.json")
    before = {file: file.read_bytes() for file in tmp_path.glob("*.db*")}
    for command in COMMANDS:
        outcome = perfboard(*command, "--db", location, status=2)
        assert re.fullmatch(f"error: the store .*{cause}.*\n", outcome.output), command
        assert PASSWORD not in outcome.output
    assert {file: file.read_bytes() for file in tmp_path.glob("*.db*")} == before


def test_a_run_is_measured_though_the_server_is_down(perfboard, tmp_path):
    pytest.importorskip("psycopg")
    made.commit_files(tmp_path, "first", test_it_py="def test_it(perf): perf.record('n', 3, unit='count', exact=True)")
    error = perfboard("run", "test_it.py", "--db", f"postgresql://u:{PASSWORD}@/db?host={tmp_path}", status=2).stderr
    file = Path(re.search("server is running. The run is safe in (.*);", error)[1])
    assert read_run(file).measured == 1
    assert not [f for f in tmp_path.glob(".perfboard/**/*") if f.is_file() and PASSWORD.encode() in f.read_bytes()]


def test_a_full_disk_loses_nothing_that_was_stored(tmp_path):
    large = made.run(1, made.result(artifacts={"a": os.urandom(200_000).hex()}))
    with ResultStore(path := tmp_path / "store.db") as store:
        store.add(RUN)
        before = dump(path)
        with store._database.outside_transaction() as connection:  # the pool's only one
            connection.exec_driver_sql("PRAGMA max_page_count = 1")
        with pytest.raises(StoreError, match=r"cannot be written: .*the disk is full"):
            store.add(large)
    assert dump(path) == before


def test_a_read_only_store_is_read_and_left_alone(location, monkeypatch):
    with ResultStore(location) as store:
        store.add(RUN)
    monkeypatch.setattr(os, "access", lambda *given: False)  # root may write to any file
    with ResultStore(
        f"{location}&options=-cdefault_transaction_read_only%3Don" if "://" in location else location
    ) as store:
        assert store.run_ids() == [RUN.id]
        with pytest.raises(StoreError, match=r"cannot be written: .* is read-only$"):
            store.add(made.run(1))
    assert not os.path.exists(f"{location}-wal")


@pytest.mark.parametrize("revision", [None, "0001"])
def test_a_migration_that_fails_leaves_the_database_as_it_was(location, monkeypatch, revision):
    upgrade = database.upgrade
    with database.Database(location, create=True, migrate=False) as old, old.transaction(write=True) as connection:
        if revision:
            upgrade(connection, revision)
    before = dump(location)
    for step in "upgrade", "_create_tables":
        monkeypatch.setattr(database, step, lambda connection: (upgrade(connection, "0003"), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        ResultStore(location)
    assert dump(location) == before


def test_a_password_works_in_either_place_and_is_never_shown(postgres):
    plain = postgres.new_database()
    for url in plain.replace("admin", "guarded:{}"), plain.replace("admin", "guarded") + "&password={}":
        with ResultStore(url.format(PASSWORD)) as store:
            assert store.name == url.format("***")
        with pytest.raises(StoreError, match="password authentication failed") as raised:
            ResultStore(url.format("wrong-one"))
        assert "wrong-one" not in str(raised.value)


@pytest.mark.parametrize(
    "mistake",
    [
        "postgresql://u:a@secret@/db?host=FOLDER",
        "postgresql://:1/db?host=FOLDER&password=a@secret",
        "postgresql://u:secret/db",
        "postgresql:/u:secret@/db",
        "dbname=db password=secret",
    ],
)
def test_a_malformed_url_is_not_repeated_or_taken_for_a_path(perfboard, tmp_path, mistake):
    error = perfboard("token", "create", "--db", mistake.replace("FOLDER", str(tmp_path)), status=2).stderr
    assert ("URL" in error, "secret" in error, list(tmp_path.iterdir())) == (True, False, [])


def test_a_missing_driver_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(StoreError, match="install perfboard's extra `postgres`"):
        ResultStore(f"postgresql:///db?host={tmp_path}")


def test_a_database_that_is_missing_or_not_unicode(postgres):
    with pytest.raises(StoreError, match="make it with `createdb`"):
        ResultStore(postgres.url("nosuch"))
    with pytest.raises(StoreError, match="has the encoding LATIN1"):
        ResultStore(postgres.new_database("ENCODING 'LATIN1'"))


def test_a_schema_of_its_own_beside_another_program(postgres):
    query(url := postgres.new_database(), "CREATE TABLE runs (x int)", "CREATE SCHEMA own")
    with ResultStore(f"{url}&options=-csearch_path%3Down") as store:
        assert store.add(RUN)
    assert dump(url) == {"runs": []}


def test_a_store_outlives_a_restart_of_its_server(postgres):
    with ResultStore(postgres.new_database()) as store:
        store.add(RUN)
        postgres.stop()
        try:
            with pytest.raises(StoreError, match="see that the database server is running"):
                store.run_ids()
        finally:
            postgres.start()
        assert store.run_ids() == [RUN.id]
