"""Handles what is particular to SQLite: its file, its write-ahead log, its locks and its errors."""

import os
import shutil
import sqlite3
import time
from pathlib import Path
from typing import Any

import sqlalchemy as sa

_NEARLY_FULL = 1 << 20  # free bytes


def file_of(url: sa.URL) -> Path | None:
    """Returns the SQLite file that a URL names, or None for a database on a server, in memory or given as a URI."""
    is_file = url.get_backend_name() == "sqlite" and url.database != ":memory:" and "uri" not in url.query
    return Path(url.database) if is_file and url.database else None


def engine_for(url: sa.URL, busy_seconds: float) -> sa.Engine:
    """Returns an engine for an SQLite URL, whose writers wait up to `busy_seconds` for their turn."""
    file = file_of(url)
    if file and os.path.isfile(file) and not _is_writable(file):
        engine = sa.create_engine(url, creator=lambda: _connect_read_only(file, busy_seconds), poolclass=sa.NullPool)
    else:
        engine = sa.create_engine(url, connect_args={"timeout": busy_seconds})
    sa.event.listen(engine, "connect", lambda connection, record: _configure(connection, busy_seconds))
    sa.event.listen(engine, "begin", _begin)
    return engine


def advice(error: Any, file: Path | None) -> str:
    """Returns what to do about an error of the driver, or an empty string if that is not known."""
    code = _primary_code(error)
    if code == sqlite3.SQLITE_CORRUPT:
        return "it is damaged: run `perfboard db check`, and restore a backup"
    if code == sqlite3.SQLITE_NOTADB:
        return "it is damaged, or not a store"
    if code == sqlite3.SQLITE_BUSY:
        return "another process has been writing to it for too long; try again"
    if code == sqlite3.SQLITE_READONLY:
        return "the file or its folder is read-only"
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN) and file:
        is_full = os.path.isdir(file.parent) and shutil.disk_usage(file.parent).free < _NEARLY_FULL
        if is_full or code == sqlite3.SQLITE_FULL:
            return "the disk is full: make room on it"
        if code == sqlite3.SQLITE_IOERR:
            return "the disk may be full or failing"
    return ""


def is_damage(error: Any) -> bool:
    """Says whether an error of the driver means that the file is damaged."""
    return _primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _primary_code(error: Any) -> int:
    extended: int = getattr(error, "sqlite_errorcode", 0)
    return extended & 0xFF


def _is_writable(file: Path) -> bool:
    return os.access(file, os.W_OK) and os.access(file.resolve().parent, os.W_OK)


def _connect_read_only(file: Path, busy_seconds: float) -> sqlite3.Connection:
    """Opens a file that cannot be written, for one transaction.

    SQLite would make its write-ahead log even to read, and would fail, or leave a read-only log behind. So the file is
    opened as immutable, unless a log shows that another process is using it.
    """
    is_in_use = any(os.path.exists(f"{file.resolve()}-{kind}") for kind in ("wal", "journal"))
    address = f"{file.resolve().as_uri()}?mode=ro&immutable={int(not is_in_use)}"
    return sqlite3.connect(address, timeout=busy_seconds, uri=True, check_same_thread=False)


def _configure(connection: sqlite3.Connection, busy_seconds: float) -> None:
    """Sets up a new connection, and switches a new file to write-ahead logging."""
    connection.isolation_level = None  # the driver would begin transactions late, and not at all for DDL
    connection.execute("PRAGMA foreign_keys = ON")
    # The mode is kept in the file, so only a new one needs it. SQLite does not wait for the lock that this takes.
    deadline = time.monotonic() + busy_seconds
    while connection.execute("PRAGMA page_count").fetchone()[0] == 0:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _begin(connection: sa.Connection) -> None:
    """Begins a transaction, and takes the write lock at once if it is going to write.

    A transaction that read first and asked for the lock later would fail, instead of waiting, if another process had
    written meanwhile.
    """
    options = connection.get_execution_options()
    is_transaction = options.get("isolation_level") != "AUTOCOMMIT"
    # A statement that inserts many rows copies each page that it changes, which would go to a temporary file.
    temp_store = "MEMORY" if is_transaction and options.get("write") else "DEFAULT"
    if connection.info.get("temp_store", "DEFAULT") != temp_store:
        connection.exec_driver_sql(f"PRAGMA temp_store = {temp_store}")
        connection.info["temp_store"] = temp_store
    if is_transaction:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if options.get("write") else "BEGIN")
