"""A long table that tables.js sorts and searches in the browser."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from perfboard.ui import markup


class Cell(NamedTuple):
    text: str = ""
    kind: str = ""  # its class
    key: float | None = None  # what it is sorted by, if not by its text
    href: str = ""
    detail: str = ""  # in smaller type, below


def searchable(noun: str, names: Sequence[str], rows: Sequence[Sequence[Cell]]) -> Any:
    """A column that is empty in every row is left out. `noun` names the rows, in the plural."""
    kept = [at for at in range(len(names)) if any(row[at].text for row in rows)]
    cells = [[(names[at], row[at]) for at in kept] for row in rows]
    return markup.component("searchable", noun=noun, names=[names[at] for at in kept], rows=cells)
