"""Parses the fields that several formats share: names of cases, commits, counts, and numbers in JSON and in cells."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from perfboard.plugins.importers.interface import LineError, Source
from perfboard.plugins.importers.units import is_unit
from perfboard.results import Metric, Result, Status
from perfboard.results.memory_budget import RESULT

COMMIT_KEYS = (
    *("commit", "commit_hash", "commit_id", "commit_sha", "git_commit", "git_commit_hash", "git_sha", "git_hash"),
    *("git_revision", "git_rev", "sha", "revision"),
)
NO_NUMBER = "the file has no finite number for it"

_MISSING = re.compile(r"|-+|[+-]?(nan|inf|infinity)|n/?a|null|none|#[\w/]+[!?]?", re.I)
_NUMBER = re.compile(r"([+-]?(?:\d(?:[\d.,]|[ '](?=\d{3}))*|[.,]\d+)(?:e[+-]?\d+)?) ?(\D.*)?", re.I)
_WITH_POINT = re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([, ']\d{3})+)(\.\d*)?(e[+-]?\d+)?", re.I)
_PLAIN = re.compile(r"-?[0-9]{1,99}+(?:\.[0-9]{0,99}+)?(?:[eE][+-]?[0-9]{1,3})?")
_SWAPPED = str.maketrans(".,", ",.")
_GROUPING = str.maketrans("", "", ", '")


def case_name(source: Source, benchmark: str, labels: Iterable[str] = ()) -> str:
    """Returns the name of one *case* of a benchmark, which is the benchmark with one set of parameters.

    The labels are in brackets, as pytest has them, so that a threshold or an alias for the benchmark covers all its
    cases. The case is charged to the file's memory budget, since a few bytes of a file can stand for a whole grid of
    cases, each with a copy of a long name.
    """
    inside = ", ".join(labels)
    source._budget.spend(RESULT + 4 * (len(benchmark) + len(inside)))
    return f"{benchmark}[{inside}]" if inside else benchmark


def result_with(name: str, metrics: Iterable[Metric], **fields: Any) -> Result:
    """Returns a result with these metrics, which is skipped if there are none."""
    found = tuple(metrics)
    return Result(name, Status.OK if found else Status.SKIPPED, "" if found else NO_NUMBER, metrics=found, **fields)


def text_of(value: object) -> str:
    return "" if value is None else str(value).strip()


def find_commit(context: Mapping[str, Any]) -> str | None:
    """Returns the commit among the free-form keys that a tool lets its users add, or None."""
    given = {key.lower().replace("-", "_"): value for key, value in context.items()}
    return next((text_of(given[key]) for key in COMMIT_KEYS if given.get(key)), None)


def count_of(value: object) -> int:
    """Returns a whole number such as a count of cores, or 0 if the value is not one."""
    found = re.fullmatch(r"(\d{1,9})(\.0*)?", text_of(value))
    return int(found[1]) if found else 0


def finite_numbers(*given: Any) -> list[float]:
    """Returns the values as floats, without those that are null, NaN or infinite. Some tools write them as strings."""
    if any(isinstance(value, bool) for value in given):
        raise ValueError("true or false stands where a number belongs")
    present = (value for value in given if value is not None and not (isinstance(value, str) and is_missing(value)))
    return list(filter(math.isfinite, map(float, present)))


def is_missing(cell: str) -> bool:
    """Says whether a cell stands for no number, as do an empty one, `-`, `n/a`, `NaN` and `#DIV/0!`."""
    return bool(_MISSING.fullmatch(cell))


def split_number(cell: str) -> tuple[str, str] | None:
    """Splits a cell such as "1,234.5 ms" into its number as written and its unit. Returns None for other text."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    found = _NUMBER.fullmatch(cell) if len(cell) < 400 else None
    if not found or (found[2] and not is_unit(found[2])):
        return None
    is_number = _is_well_formed(found[1], decimal_comma=False) or _is_well_formed(found[1], decimal_comma=True)
    return (found[1], found[2] or "") if is_number else None


def _is_well_formed(number: str, decimal_comma: bool) -> bool:
    return bool(_WITH_POINT.fullmatch(number.translate(_SWAPPED) if decimal_comma else number))


def has_decimal_comma(cells: Iterable[tuple[int, str]], separator: str) -> bool:
    """Says whether a table's numbers have a decimal comma, by the first that can be read in only one way.

    `cells` gives each with its line. 1,234 and 1.234 can be read in both ways. If only such a comma occurs, it is
    decimal in a table with semicolons, and otherwise a LineError asks the user.
    """
    doubtful = None
    for line, cell in cells:
        if ("," in cell or "." in cell) and (parts := split_number(cell)):
            if (comma := _is_well_formed(parts[0], True)) != _is_well_formed(parts[0], False):
                return comma
            doubtful = doubtful or ((line, cell) if "," in parts[0] else None)
    if doubtful and separator != ";":  # spreadsheets separate by semicolons where the comma marks decimals
        problem = f"the comma in {doubtful[1]} may mark decimals or thousands; give --decimal-comma or --decimal-point"
        raise LineError(doubtful[0], problem)
    return bool(doubtful)


def plain_numbers(cells: Sequence[str]) -> list[float] | None:
    """Parses cells that are all bare numbers with a decimal point, faster than `read_number`. Else returns None."""
    return list(map(float, cells)) if all(map(_PLAIN.fullmatch, cells)) else None


def read_number(cell: str, decimal_comma: bool) -> tuple[float, str] | None:
    """Returns a cell's number and the unit that follows it, or None if the cell stands for no number."""
    if not decimal_comma and _PLAIN.fullmatch(cell):  # nearly every cell
        return float(cell), ""
    if is_missing(cell):
        return None
    if not (parts := split_number(cell)):
        raise ValueError(f"{cell[:60]!r} is not a number")
    if not _is_well_formed(parts[0], decimal_comma):
        raise ValueError(
            f"{cell} does not have the decimal {'comma' if decimal_comma else 'point'} of the other numbers"
        )
    return float((parts[0].translate(_SWAPPED) if decimal_comma else parts[0]).translate(_GROUPING)), parts[1]
