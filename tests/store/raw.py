"""Reads and changes a store behind perfboard's back, on either database."""

import sqlalchemy as sa

from perfboard.store.database import Database, table_names


def query(location, *statements):
    """The rows of the last."""
    with Database(str(location), create=True, migrate=False) as opened, opened.outside_transaction() as connection:
        for statement in statements:
            result = connection.exec_driver_sql(statement)
        return [tuple(row) for row in result] if result.returns_rows else None


def dump(location):
    """The rows of each table."""
    with Database(str(location), create=True, migrate=False) as opened, opened.transaction() as connection:
        every = {name: sa.select(sa.text("*")).select_from(sa.table(name)) for name in table_names(connection)}
        return {name: sorted(map(repr, connection.execute(rows))) for name, rows in every.items()}
