"""Walks a store's tables, of this release's schema or an earlier one, in bounded memory."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from perfboard.store import schema
from perfboard.store.database import Database, StoreError, table_names

_NARROW_ROWS, _WIDE_ROWS = 5000, 32


def stored_revision(database: Database, connection: sa.Connection) -> str:
    if (revision := database.revision(connection)) is None:
        raise StoreError(f"there is no store in {database.name}: it has no tables")
    return revision


def existing_tables(connection: sa.Connection) -> dict[sa.Table, list[sa.Column[Any]]]:
    """The schema's tables and columns that are there, each table after those that it refers to."""
    names, inspector, found = table_names(connection), sa.inspect(connection), {}
    for table in schema.metadata.sorted_tables:
        if table.name in names:
            stored = {column["name"] for column in inspector.get_columns(table.name)}
            found[table] = [column for column in table.c if column.name in stored]
    return found


def read_batches(connection: sa.Connection, columns: Sequence[sa.Column[Any]]) -> Generator[Sequence[Any], None, None]:
    """Of one table, in the order of its key."""
    is_wide = any(isinstance(column.type, sa.LargeBinary | sa.JSON) for column in columns)
    query = sa.select(*columns).order_by(*columns[0].table.primary_key)
    with connection.execute(query.execution_options(yield_per=_WIDE_ROWS if is_wide else _NARROW_ROWS)) as result:
        yield from result.partitions()


def sequences(connection: sa.Connection) -> Iterator[tuple[sa.Table, str, int]]:
    """On PostgreSQL, each table that numbers its rows, with its sequence and its highest number."""
    for table in existing_tables(connection) if connection.dialect.name == "postgresql" else ():
        if (column := table.autoincrement_column) is not None:
            name = sa.func.pg_get_serial_sequence(table.name, column.name)
            sequence, highest = connection.execute(sa.select(name, sa.func.max(column))).one()
            if sequence and highest:
                yield table, sequence, highest
