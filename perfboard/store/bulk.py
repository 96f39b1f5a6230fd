"""Inserts and looks up many rows at once. SQLAlchemy takes longer to prepare a row than SQLite to insert it."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from perfboard.store import postgres

Row = dict[str, Any]
KEYS_PER_QUERY = 500
_PARAMETERS = 999  # what every SQLite takes in one statement


def append(connection: sa.Connection, table: sa.Table, columns: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> None:
    """In this order. For rows of only numbers, text and bytes."""
    if connection.dialect.name != "sqlite":
        if rows:
            postgres.copy_in(connection, table, columns, rows)
        return
    size = _PARAMETERS // len(columns)
    whole = len(rows) - len(rows) % size
    joined = [tuple(itertools.chain.from_iterable(rows[start : start + size])) for start in range(0, whole, size)]
    for count, values in (size, joined), (1, list(rows[whole:])):
        if values:
            marks = ", ".join([_marks(len(columns))] * count)
            connection.exec_driver_sql(f"INSERT INTO {table.name} ({', '.join(columns)}) VALUES {marks}", values)


def look_up(
    connection: sa.Connection,
    key: sa.Column[str],
    wanted: sa.Column[Any],
    keys: Sequence[str],
    *scope: sa.ColumnElement[bool],
) -> dict[str, Any]:
    """`wanted` holds numbers or text."""
    found: dict[str, Any] = {}
    for start in range(0, len(keys), KEYS_PER_QUERY):
        part = tuple(keys[start : start + KEYS_PER_QUERY])
        if connection.dialect.name == "sqlite" and not scope:
            text = f"SELECT {key.name}, {wanted.name} FROM {key.table.name} WHERE {key.name} IN {_marks(len(part))}"
            rows = connection.exec_driver_sql(text, part)
        else:
            rows = connection.execute(sa.select(key, wanted).where(key.in_(part), *scope))
        found.update(map(tuple, rows.all()))
    return found


def ids(
    connection: sa.Connection, key: sa.Column[str], given: Iterable[Row], *scope: sa.ColumnElement[bool]
) -> list[int]:
    """The id of each row, which is inserted unless its key is there already."""
    rows, table = list(given), key.table
    unique = {row[key.name]: row for row in rows}
    found = look_up(connection, key, table.c.id, list(unique), *scope)
    if missing := [name for name in unique if name not in found]:
        # Asking SQLite to return the ids in order would take a statement for each row.
        connection.execute(table.insert(), [unique[name] for name in missing])
        found |= look_up(connection, key, table.c.id, missing, *scope)
    return [found[row[key.name]] for row in rows]


def _marks(count: int) -> str:
    return f"({', '.join('?' * count)})"
