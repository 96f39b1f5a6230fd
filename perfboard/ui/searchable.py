"""Makes the tables that the browser sorts and searches by itself, with assets/tables.js and no server."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from perfboard.ui import markup


class TableCell(NamedTuple):
    """Describes a cell of a searchable table."""

    text: str = ""
    kind: str = ""  # its CSS class
    key: float | None = None  # what it is sorted by, if not by its text
    href: str = ""
    detail: str = ""  # in smaller type, below


def searchable_table(
    noun: str, names: Sequence[str], rows: Sequence[Sequence[TableCell]], in_address: bool = True
) -> Any:
    """Returns a long table, without the columns that are empty in every row.

    `noun` says what the rows are, in the plural. With `in_address`, the page's address keeps the search and the order,
    which it can do for one table only.
    """
    kept = [at for at in range(len(names)) if any(row[at].text for row in rows)]
    cells = [[(names[at], row[at]) for at in kept] for row in rows]
    shown = [names[at] for at in kept]
    return markup.component("searchable", noun=noun, names=shown, rows=cells, in_address=in_address)
