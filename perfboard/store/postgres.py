"""Makes PostgreSQL behave as SQLite does: one writer at a time, readers with a snapshot, and any JSON."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from perfboard.exit_status import is_interrupt
from perfboard.store.location import StoreError

CONNECT_SECONDS = 10
_WRITE_LOCK = int.from_bytes(b"perfbord")
# Python writes NaN and Infinity, which PostgreSQL refuses. It keeps numbers as written, and Python never writes these.
_STAND_INS = {"NaN": "0E999", "Infinity": "1E999"}
_MEANINGS = {number: word for word, number in _STAND_INS.items()}
_JSON_WORD = re.compile(r'"(?:[^"\\]|\\.)*"|NaN|Infinity|[01]E999')
_ADVICE = {
    "25006": "the server or the role is read-only",
    "53100": "the server's disk is full",
    "55P03": "another process has been writing to it for too long; try again",
    "XX001": "it is damaged: restore a backup",
}


def engine_for(url: sa.URL, patience: float) -> sa.Engine:
    options: dict[str, Any] = {"client_encoding": "utf8", "fallback_application_name": "perfboard"}
    if "connect_timeout" not in url.query and "PGCONNECT_TIMEOUT" not in os.environ:
        options["connect_timeout"] = CONNECT_SECONDS
    if url.get_driver_name() == "psycopg":
        options["prepare_threshold"] = None  # a plan from when the tables were empty would outlive that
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
    sa.event.listen(engine, "begin", lambda connection: _begin(connection, patience))
    sa.event.listen(engine, "handle_error", _keep_interrupt)
    return engine


def advice(error: Any) -> str:
    """What to do about an error of the driver's, if that is known."""
    if re.search(r'database ".*" does not exist', str(error)):
        return "make it with `createdb`"
    if re.search("refused|No such file|timeout expired|closed the connection|shutting down", str(error)):
        return "see that the database server is running"
    return _ADVICE.get(getattr(error, "sqlstate", ""), "")


def copy_in(connection: sa.Connection, table: sa.Table, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Inserts in this order, several times as fast as INSERT does."""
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
                copy.write_row([_encoded(value, encode) for value, encode in zip(row, encoders, strict=True)])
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


def _encoded(value: Any, encode: Any) -> Any:
    return value if encode is None or isinstance(value, bytes) else encode(value)


def _require_unicode(connection: Any, record: Any) -> None:
    if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
        raise StoreError(f"the store's database has the encoding {encoding}; make one with `createdb -E UTF8`")


def _begin(connection: sa.Connection, patience: float) -> None:
    """A writer has no snapshot, since that would date from before it got the lock. Settings last one transaction."""
    options = connection.get_execution_options()
    if options.get("isolation_level") == "AUTOCOMMIT":
        return
    level = "READ COMMITTED" if options.get("write") else "REPEATABLE READ"
    settings = "extra_float_digits = 3", "jit = off", f"lock_timeout = {round(patience * 1000)}"
    statements = [f"SET TRANSACTION ISOLATION LEVEL {level}", *(f"SET LOCAL {setting}" for setting in settings)]
    if options.get("write"):
        statements.append(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
    connection.exec_driver_sql("; ".join(statements))


def _to_json(value: object) -> str:
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        return _JSON_WORD.sub(lambda word: _STAND_INS.get(word[0], word[0]), json.dumps(value))


def _from_json(data: str | bytes) -> Any:
    text = data if isinstance(data, str) else data.decode()
    return json.loads(_JSON_WORD.sub(lambda word: _MEANINGS.get(word[0], word[0]), text) if "E999" in text else text)
