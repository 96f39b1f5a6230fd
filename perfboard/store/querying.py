"""What the store's queries share."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from perfboard.store.database import Database

if TYPE_CHECKING:
    import pandas as pd

_ROWS_A_FETCH = 200  # so few that they are freed before the garbage collector looks at them


class Queries:
    """Each in a transaction of its own."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def _rows(self, query: sa.Select[*tuple[Any, ...]]) -> list[Any]:
        with self._database.transaction() as connection:
            return list(connection.execute(query).all())

    def _numbers(self, query: sa.Select[*tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        """The driver's own rows, in two thirds of the time. Other types than numbers need SQLAlchemy to decode them."""
        with self._database.transaction() as connection, connection.execute(query) as result:
            return list(result.cursor.fetchall())

    def _frame(self, query: sa.Select[*tuple[Any, ...]]) -> pd.DataFrame:
        import pandas as pd

        with self._database.transaction() as connection:
            result = connection.execute(query)
            # pandas probes each of SQLAlchemy's rows for attributes, which takes several times as long as the query.
            rows = [tuple(row) for part in result.partitions(_ROWS_A_FETCH) for row in part]
            return pd.DataFrame(rows, columns=list(result.keys()))


def among(column: sa.ColumnElement[int], numbers: Collection[int]) -> sa.ColumnElement[bool]:
    """Written into the statement: there may be more numbers than a database takes parameters."""
    return column.in_(sa.bindparam(None, [int(n) for n in numbers], sa.Integer, expanding=True, literal_execute=True))
