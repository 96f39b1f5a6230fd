"""Copies a snapshot of a store into another database, or into a backup file."""

import contextlib
import os
import sqlite3
import stat
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from perfboard.atomic_files import move_into_place
from perfboard.store import postgres, sqlite, writer
from perfboard.store.database import VERSION_TABLE, Database, parse_location, upgrade
from perfboard.store.errors import StoreError
from perfboard.store.maintenance.tables import existing_tables, read_batches, sequences, stored_revision
from perfboard.store.schema import runs

_NATIVE_TYPES = sa.Integer, sa.Double, sa.Text, sa.LargeBinary  # SQLite's driver takes these as they are


def copy(source: Database, target: str, replace: bool = False) -> dict[str, int]:
    """Copies a store to a path or URL, and returns each table's number of rows.

    The copy is migrated to the current schema, and is there whole or not at all. The source is only read.
    """
    _require_store(source)
    file = sqlite.file_of(parse_location(target))
    if file and not os.path.lexists(file):
        with _new_file(file, source, replace=False) as written:
            return _copy_rows(source, written, migrate=True)
    with Database(target, create=True, migrate=False) as written:
        if written.name == source.name or _is_same_file(source.file, written.file):
            raise StoreError(f"{written.name} is the store itself; name another")
        return _copy_rows(source, written, migrate=True, replace=replace)


def back_up(source: Database, file: Path, replace: bool = False) -> int:
    """Writes a store to an SQLite file, which appears whole or not at all. Returns its number of runs."""
    _require_store(source)
    if _is_same_file(source.file, file):
        raise StoreError(f"{file} is the store itself; name another file")
    if os.path.lexists(file) and not replace:
        raise StoreError(f"{file} exists; name another file, or give --replace")
    with _new_file(file, source, replace) as written:
        if source.is_sqlite:
            with source.transaction() as reading, written.outside_transaction() as writing:
                _sqlite3_connection(reading).backup(_sqlite3_connection(writing))  # in one step, so it is a snapshot
        else:
            _copy_rows(source, written, migrate=False)
        with written.outside_transaction() as connection:
            if not _passes_quick_check(connection):
                raise StoreError(f"the store {source.name} is damaged; run `perfboard db check`")
            return connection.execute(sa.select(sa.func.count()).select_from(runs)).scalar_one()


def _require_store(source: Database) -> None:
    """Raises unless the source is a store. It is called before anything is made for the target."""
    with source.transaction() as reading:
        stored_revision(source, reading)


@contextlib.contextmanager
def _new_file(file: Path, source: Database, replace: bool) -> Iterator[Database]:
    """Gives an empty SQLite database, which becomes `file` only if the block ends without an error."""
    if os.path.exists(f"{file}-wal"):  # SQLite would apply that log to the new file
        raise StoreError(f"{file} is in use as a store, since {file.name}-wal is there; name another file")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".perfboard-backup-", dir=file.parent) as folder:
            partial = Path(folder, "partial.db")
            with Database(str(partial), create=True, migrate=False, label=str(file)) as written:
                yield written
                with written.outside_transaction() as connection:
                    connection.exec_driver_sql(
                        "PRAGMA wal_checkpoint(TRUNCATE)"
                    )  # unlike closing, it reports a full disk
            if source.file:  # the copy gets the store's permissions, and its owner can write to it
                partial.chmod(stat.S_IMODE(source.file.stat().st_mode) | stat.S_IWUSR)
            _fsync(partial)
            if not move_into_place(partial, file, replace=replace):
                raise StoreError(f"another process has made {file} meanwhile; name another file, or give --replace")
        _fsync(file.parent)
    except OSError as error:
        raise StoreError(f"{file} cannot be written: {error.strerror}") from None


def _copy_rows(source: Database, target: Database, *, migrate: bool, replace: bool = False) -> dict[str, int]:
    """Copies every table in one transaction of the target, and returns each table's number of rows."""
    # The source is read in a generator. A `with` block of its transaction would report the target's errors as its own.
    with target.transaction(write=True) as writing, contextlib.closing(_read_contents(source)) as contents:
        _reset_tables(target, writing, next(contents), replace)
        counts = dict.fromkeys((table.name for table in existing_tables(writing)), 0)
        for columns, rows in contents:
            _insert(writing, columns, rows)
            counts[columns[0].table.name] += len(rows)
        for _, sequence, highest in sequences(writing):  # only forward, since a rollback would not undo it
            forward = "SELECT setval(:name, greatest(:least, nextval(:name)), false)"
            writing.execute(sa.text(forward), {"name": sequence, "least": highest + 1})
        if migrate:
            upgrade(writing)
        if not target.is_sqlite:
            writing.exec_driver_sql(f"ANALYZE {', '.join(counts)}")
    return counts


def _passes_quick_check(connection: sa.Connection) -> bool:
    try:
        return _sqlite3_connection(connection).execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]
    except sqlite3.DatabaseError:
        return False


def _read_contents(source: Database) -> Generator[Any, None, None]:
    """Yields the store's revision, and then pairs of a table's columns and a batch of its rows."""
    with source.transaction() as connection:
        yield stored_revision(source, connection)
        for columns in existing_tables(connection).values():
            with contextlib.closing(read_batches(connection, columns)) as parts:
                yield from ((columns, rows) for rows in parts)


def _reset_tables(target: Database, connection: sa.Connection, revision: str, replace: bool) -> None:
    """Leaves the target with the empty tables of `revision`.

    If it has that revision already, its tables are emptied instead of dropped, so the grants on them stay.
    """
    own = target.revision(connection)
    tables = list(reversed(existing_tables(connection)))
    if not replace and any(connection.scalar(sa.select(1).select_from(table).limit(1)) for table in tables):
        raise StoreError(f"{target.name} already holds data; give --replace to delete that, or name an empty database")
    for table in tables:
        connection.execute(table.delete() if own == revision else sa.schema.DropTable(table))
    if own not in (None, revision):
        connection.exec_driver_sql(f"DROP TABLE {VERSION_TABLE}")
    upgrade(connection, revision)


def _insert(connection: sa.Connection, columns: list[sa.Column[Any]], rows: list[Any]) -> None:
    table, names = columns[0].table, [column.name for column in columns]
    if connection.dialect.name == "postgresql":
        postgres.copy_in(connection, table, names, rows)
    elif all(isinstance(getattr(column.type, "impl", column.type), _NATIVE_TYPES) for column in columns):
        writer.insert_rows(connection, table, names, list(map(tuple, rows)))
    else:
        connection.execute(table.insert(), [dict(zip(names, row, strict=True)) for row in rows])


def _sqlite3_connection(connection: sa.Connection) -> sqlite3.Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver


def _is_same_file(one: Path | None, other: Path | None) -> bool:
    return one is not None and other is not None and os.path.exists(other) and one.samefile(other)


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
