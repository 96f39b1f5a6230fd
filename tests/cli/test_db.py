"""`perfboard db`, from and to each database."""

import contextlib
import dataclasses
import json
import random
import sqlite3
import zlib
from datetime import UTC, datetime, timedelta

import pytest

from perfboard.analysis.alerts.triage import triage
from perfboard.analysis.alerts.updating import update_alerts
from perfboard.analysis.project import Project
from perfboard.results import Status
from perfboard.results.alerts import State
from perfboard.store import ResultStore, schema
from perfboard.store.database import REVISION
from perfboard.store.maintenance import copying
from perfboard.store.maintenance.integrity import problems_of
from tests import made
from tests.paths import FORMATS
from tests.store.raw import dump, query
from tests.store.test_postgres import ODD


def measured(number, dispatches, *more, **fields):
    artifacts = {"code": random.Random(number).randbytes(20_000).hex(), "same": "always"}
    result = made.result(made.timed(1), made.exact(dispatches), reason=ODD, artifacts=artifacts)
    return made.run(number, result, *more, **fields)


def filled(location):
    """With a row in every table."""
    with ResultStore(location) as store:
        store.add_all([measured(number, 1 + number, facts={ODD: ODD}) for number in range(2)])
        triage(update_alerts(Project(store, "p")).project, 1, note=ODD)
        store.tokens().create("p", True, ODD)
        store.record_sync_with("somewhere")
    assert all(dump(location).values())
    return location


def test_a_copy_there_and_back_is_whole_and_takes_more(perfboard, postgres, tmp_path):
    first, there, back = filled(str(tmp_path / "first.db")), postgres.new_database(), str(tmp_path / "back.db")
    rows = json.loads(perfboard("db", "copy", first, there, "--format=json").stdout)["rows"]
    assert rows == {name: len(dump(first)[name]) for name in schema.metadata.tables}
    assert "copied 2 runs and 4 points" in perfboard("db", "copy", back, "--db", there).stdout
    assert dump(back) == dump(first)
    assert perfboard("export", "--db", there).stdout == perfboard("export", "--db", first).stdout
    assert problems_of(there) == []
    with ResultStore(there) as store:
        assert store.add(measured(2, 5, made.result(made.exact(1), name="new")))
        assert store.tokens().create("p", False)[0].id == 2


def test_a_copy_replaces_data_only_if_told_to_and_whole_or_not_at_all(perfboard, location, tmp_path, monkeypatch):
    source = filled(str(tmp_path / "source.db"))
    with ResultStore(location) as store:
        store.add(made.run(0, made.result(made.exact(1)), project="other"))
    before = dump(location)
    assert "already holds data; give --replace" in perfboard("db", "copy", source, location, status=2).stderr
    assert "the store itself" in perfboard("db", "copy", location, location, "--replace", status=2).stderr
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(copying, "sequences", lambda connection: 1 / 0)
        perfboard("db", "copy", source, location, "--replace")
    assert dump(location) == before
    perfboard("db", "copy", source, location, "--replace")
    with ResultStore(location) as store:
        assert store.projects() == ["p"]


@pytest.mark.parametrize("number", range(1, int(REVISION) + 1))
def test_a_store_of_each_schema_is_checked_backed_up_and_copied_as_it_is(perfboard, postgres, tmp_path, number):
    old, there = str(tmp_path / "old.db"), postgres.new_database()
    with contextlib.closing(sqlite3.connect(old)) as connection:
        connection.executescript((FORMATS / f"store-{number:04}.sql").read_text(encoding="utf-8"))
    before = dump(old)
    assert "not checked: the values of" in perfboard("db", "check", "--db", old).stdout
    perfboard("db", "backup", "backup.db", "--db", old)
    perfboard("db", "copy", old, there)
    assert dump(old) == dump(tmp_path / "backup.db") == before
    with ResultStore(old) as one, ResultStore(there) as other:
        assert list(one.each_run()) == list(other.each_run()) != []
        assert one.alerts("p").alerts() == other.alerts("p").alerts()


def test_a_backup_is_of_one_moment(perfboard, location, tmp_path, monkeypatch):
    batches = copying.read_batches
    with ResultStore(filled(location)) as store:
        before = list(store.each_run())

        def while_another_writes(connection, columns):
            store.add(made.run(5, made.result(made.timed(2))))
            return batches(connection, columns)

        with store.writer() as writer:
            writer.add(measured(2, 9))
            writer.flush()
            perfboard("db", "backup", "backups/", "--db", location)
        monkeypatch.setattr(copying, "read_batches", while_another_writes)
        perfboard("db", "copy", location, "copy.db")
    (file,) = (tmp_path / "backups").iterdir()
    with ResultStore(file) as backup, ResultStore(tmp_path / "copy.db") as copy:
        assert (list(backup.each_run()), len(copy.run_ids())) == (before, 3)
    assert problems_of(file) == problems_of(tmp_path / "copy.db") == []
    assert "exists" in perfboard("db", "backup", file, "--db", location, status=2).stderr
    assert "cannot be written" in perfboard("db", "backup", file / "below", "--db", location, status=2).stderr


def test_check_names_each_kind_of_damage(perfboard, location):
    assert perfboard("db", "check", "--db", filled(location)).stdout.endswith("has 2 runs and 3 artifacts\n")
    is_file = "://" not in location
    other = f"x'{zlib.compress(b'other').hex()}'" if is_file else f"'\\x{zlib.compress(b'other').hex()}'"
    unchecked = "PRAGMA foreign_keys = OFF" if is_file else "SET session_replication_role = replica"
    damages = [
        (["UPDATE points SET value = 7 WHERE result_id = 1"], "is not whole"),
        (["DELETE FROM points WHERE result_id = 2"], "samples without a point: 1"),
        ([f"UPDATE artifacts SET data = {other} WHERE id = 1"], "does not have its hash"),
        (["UPDATE samples SET data = substr(data, 1, 9)"], "cannot be read"),
        ([unchecked, "DELETE FROM artifacts WHERE id = 2"], "result_artifacts that refer to missing artifacts: 2"),
        (["UPDATE tracks SET summary = '{'"], "tracks.summary cannot be read")
        if is_file
        else (["SELECT setval('runs_id_seq', 1)"], "new runs would get numbers that are taken"),
        (["DROP INDEX ix_points_result_id"], "the table points lacks ix_points_result_id"),
        (["DROP TABLE places"], "the table places is missing"),
    ]
    for statements, problem in damages:
        assert problem not in " ".join(problems_of(location))
        query(location, *statements)
        assert problem in perfboard("db", "check", "--db", location, status=2).stdout


def test_a_damaged_file_is_found_and_replaces_no_backup(perfboard, tmp_path):
    filled(str(path := tmp_path / "store.db"))
    perfboard("db", "backup", "backup.db", "--db", path)
    before = (tmp_path / "backup.db").read_bytes()
    ((page, size),) = query(
        path, "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = 'points'"
    )
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    assert not json.loads(perfboard("db", "check", "--db", path, "--format=json", status=2).stdout)["ok"]
    for command in ["db", "backup", "backup.db", "--replace"], ["db", "copy", "copy.db"], ["export"]:
        error = perfboard(*command, "--db", path, status=2).stderr
        assert error.startswith(f"error: the store {path} ")
        assert "damaged" in error
    assert (tmp_path / "backup.db").read_bytes() == before
    assert [*tmp_path.glob("copy.db*"), *tmp_path.glob(".perfboard-*")] == []


def test_prune_keeps_values_and_what_alerts_and_baselines_need(perfboard, location):
    gone, broken = made.result(made.exact(1), name="other"), made.result(name="other", status=Status.SKIPPED)
    runs = [measured(n, 1 + (n >= 2) + (n >= 5), gone if n <= 7 else broken) for n in range(11)]
    runs += [measured(20, 1, branch="release", commit=made.commit(20, parent=0))]
    runs = [dataclasses.replace(run, started=run.started - timedelta(days=3650)) for run in runs]
    runs[9] = dataclasses.replace(runs[9], started=datetime.now(UTC))
    with ResultStore(location) as store:
        store.add_all(runs[:4])
        triage(update_alerts(Project(store, "p")).project, 1, State.ACCEPTED)
        store.add_all(runs[4:])  # not analysed yet
    before, values = dump(location), perfboard("export", "--db", location).stdout

    def prune(*flags):
        return json.loads(perfboard("db", "prune", "--older-than=1d", "--db", location, "--format=json", *flags).stdout)

    foreseen = prune("--dry-run")
    assert prune("--dry-run", "--only=samples")["artifacts"] == 0
    assert dump(location) == before
    done = prune()
    assert [(told["samples"], told["artifacts"], told["kept_runs"]) for told in (foreseen, done)] == [(6, 6, 5)] * 2
    assert done["size_before"] - done["size_after"] > 0.8 * done["bytes"] > 80_000
    with ResultStore(location) as store:
        stored = [store.run(run.id).results[0] for run in runs]
    for has in (lambda result: len(result.artifacts) == 2), (lambda result: result.metrics[1].samples):
        assert [place for place, result in enumerate(stored) if has(result)] == [4, 5, 7, 9, 10, 11]
    assert [row.split(",")[:8] for row in perfboard("export", "--db", location).stdout.splitlines()] == [
        row.split(",")[:8] for row in values.splitlines()
    ]
    assert (problems_of(location), prune()["bytes"]) == ([], 0)
    assert "takes an age" in perfboard("db", "prune", "--older-than=soon", status=2).stderr
