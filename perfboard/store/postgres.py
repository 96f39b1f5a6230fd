"""Makes PostgreSQL behave as SQLite does: one writer at a time, a snapshot for each reader, and NaN in JSON."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from perfboard.exit_status import is_interrupt
from perfboard.store.errors import StoreError

CONNECT_SECONDS = 10
_WRITE_LOCK = int.from_bytes(b"perfbord")  # the key of the advisory lock that every writer takes
# Python writes NaN and Infinity in JSON, which PostgreSQL refuses. They are stored as numbers that Python never writes,
# which works because a `json` column keeps a number's spelling.
_SUBSTITUTES = {"NaN": "0E999", "Infinity": "1E999"}
_ORIGINALS = {number: word for word, number in _SUBSTITUTES.items()}
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|NaN|Infinity|[01]E999')
_DATA_CORRUPTED = "XX001"
_ADVICE = {  # by SQLSTATE
    "25006": "the server or the role is read-only",
    "53100": "the server's disk is full",
    "55P03": "another process has been writing to it for too long; try again",
    _DATA_CORRUPTED: "it is damaged: restore a backup",
}


def engine_for(url: sa.URL, busy_seconds: float) -> sa.Engine:
    """Returns an engine for a PostgreSQL URL, whose writers wait up to `busy_seconds` for their turn."""
    options: dict[str, Any] = {"client_encoding": "utf8", "fallback_application_name": "perfboard"}
    if "connect_timeout" not in url.query and "PGCONNECT_TIMEOUT" not in os.environ:
        options["connect_timeout"] = CONNECT_SECONDS
    if url.get_driver_name() == "psycopg":
        options["prepare_threshold"] = None  # a query plan made for empty tables would be kept as they grow
    engine = sa.create_engine(
        url,
        connect_args=options,
        pool_pre_ping=True,  # the database may have restarted under a server that runs for months
        pool_size=2,
        max_overflow=-1,
        json_serializer=_to_json,
        json_deserializer=_from_json,
    )
    sa.event.listen(engine, "connect", _require_unicode)
    sa.event.listen(engine, "begin", lambda connection: _begin(connection, busy_seconds))
    sa.event.listen(engine, "handle_error", _keep_interrupt)
    return engine


def advice(error: Any) -> str:
    """Returns what to do about an error of the driver, or an empty string if that is not known."""
    # libpq gives no SQLSTATE for a failure to connect, so only its message tells the causes apart.
    if re.search(r'database ".*" does not exist', str(error)):
        return "make it with `createdb`"
    if re.search("refused|No such file|timeout expired|closed the connection|shutting down", str(error)):
        return "see that the database server is running"
    return _ADVICE.get(getattr(error, "sqlstate", ""), "")


def is_damage(error: Any) -> bool:
    """Says whether an error of the driver means that the server's data is damaged."""
    return getattr(error, "sqlstate", "") == _DATA_CORRUPTED


def copy_in(connection: sa.Connection, table: sa.Table, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Inserts rows in the order given. With psycopg it uses COPY, which is several times as fast as INSERT."""
    dialect, quote = connection.dialect, connection.dialect.identifier_preparer.quote
    if dialect.driver != "psycopg":
        if named := [dict(zip(columns, row, strict=True)) for row in rows]:
            connection.execute(table.insert(), named)
        return
    encoders = [table.c[name].type.dialect_impl(dialect).bind_processor(dialect) for name in columns]
    statement = f"COPY {quote(table.name)} ({', '.join(map(quote, columns))}) FROM STDIN"
    driver: Any = connection.connection.driver_connection
    try:
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row([_encode(value, encode) for value, encode in zip(row, encoders, strict=True)])
    except BaseException as error:
        if not is_interrupt(error):
            raise
        connection.invalidate()  # for the reason that `_keep_interrupt` gives; SQLAlchemy does not see these calls
        raise KeyboardInterrupt from None


def _keep_interrupt(context: sa.engine.ExceptionContext) -> BaseException | None:
    """Drops a connection that fails after Ctrl-C, and raises the interrupt in place of the failure.

    Ctrl-C can leave the driver in the middle of a command, where it cannot even roll back. The server does that once
    the connection is closed. A caller would take the failure for trouble with the store, and might carry on.
    """
    if isinstance(context.original_exception, Exception) and is_interrupt(context.original_exception):
        context.is_disconnect = True
        return KeyboardInterrupt()
    return None


def _encode(value: Any, encode: Any) -> Any:
    return value if encode is None or isinstance(value, bytes) else encode(value)


def _require_unicode(connection: Any, record: Any) -> None:
    if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
        raise StoreError(f"the store's database has the encoding {encoding}; make one with `createdb -E UTF8`")


def _begin(connection: sa.Connection, busy_seconds: float) -> None:
    """Sets up a new transaction, and makes a writer wait for the write lock. The settings last one transaction.

    A writer gets no snapshot, since that would date from before it had the lock.
    """
    options = connection.get_execution_options()
    if options.get("isolation_level") == "AUTOCOMMIT":
        return
    level = "READ COMMITTED" if options.get("write") else "REPEATABLE READ"
    settings = "extra_float_digits = 3", "jit = off", f"lock_timeout = {round(busy_seconds * 1000)}"
    statements = [f"SET TRANSACTION ISOLATION LEVEL {level}", *(f"SET LOCAL {setting}" for setting in settings)]
    if options.get("write"):
        statements.append(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
    connection.exec_driver_sql("; ".join(statements))


def _to_json(value: object) -> str:
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        return _JSON_TOKEN.sub(lambda word: _SUBSTITUTES.get(word[0], word[0]), json.dumps(value))


def _from_json(data: str | bytes) -> Any:
    text = data if isinstance(data, str) else data.decode()
    if "E999" in text:
        text = _JSON_TOKEN.sub(lambda word: _ORIGINALS.get(word[0], word[0]), text)
    return json.loads(text)
