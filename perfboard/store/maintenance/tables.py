"""Walks a store's tables, of this release's schema or an earlier one, in bounded memory."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from perfboard.store import schema
from perfboard.store.database import Database, table_names
from perfboard.store.errors import StoreError

_NARROW_ROWS, _WIDE_ROWS = 5000, 32  # in one batch; a wide row has a blob or a JSON document


def stored_revision(database: Database, connection: sa.Connection) -> str:
    """Returns the store's schema revision. Raises if the database is empty."""
    if (revision := database.revision(connection)) is None:
        raise StoreError(f"there is no store in {database.name}: it has no tables")
    return revision


def existing_tables(connection: sa.Connection) -> dict[sa.Table, list[sa.Column[Any]]]:
    """Returns the schema's tables and columns that the database has, each table after those that it refers to."""
    names, inspector, found = table_names(connection), sa.inspect(connection), {}
    for table in schema.metadata.sorted_tables:
        if table.name in names:
            stored = {column["name"] for column in inspector.get_columns(table.name)}
            found[table] = [column for column in table.c if column.name in stored]
    return found


def read_batches(connection: sa.Connection, columns: Sequence[sa.Column[Any]]) -> Generator[Sequence[Any], None, None]:
    """Yields some columns of one table in batches of rows, in the order of its primary key."""
    is_wide = any(isinstance(column.type, sa.LargeBinary | sa.JSON) for column in columns)
    query = sa.select(*columns).order_by(*columns[0].table.primary_key)
    with connection.execute(query.execution_options(yield_per=_WIDE_ROWS if is_wide else _NARROW_ROWS)) as result:
        yield from result.partitions()


def sequences(connection: sa.Connection) -> Iterator[tuple[sa.Table, str, int]]:
    """Yields each PostgreSQL table that has rows with generated ids, with its sequence's name and its highest id."""
    if connection.dialect.name != "postgresql":
        return
    for table in existing_tables(connection):
        if (column := table.autoincrement_column) is not None:
            name = sa.func.pg_get_serial_sequence(table.name, column.name)
            sequence, highest = connection.execute(sa.select(name, sa.func.max(column))).one()
            if sequence and highest:
                yield table, sequence, highest
