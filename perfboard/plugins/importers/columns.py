"""Gives each column of a table its role: a fact about the run, a name, a parameter or a measurement.

`--column` decides first, then the column's name, then its cells. In this table, `commit` and `test` are known by their
names. `n` is a parameter, since it holds whole numbers that tell one commit's rows apart, and `ms` is a measurement:

    commit,test,n,ms
    abcd,sort,10,5.5
    abcd,sort,20,9.5
"""

import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from perfboard.plugins.importers import column_names
from perfboard.plugins.importers.column_names import IGNORE, MEASURE, PARAM
from perfboard.plugins.importers.dates import SPREADSHEET_DAYS
from perfboard.plugins.importers.fields import is_missing, split_number
from perfboard.plugins.importers.interface import LineError, Source
from perfboard.plugins.importers.tables import TableHeader, TableRows, key_getter
from perfboard.plugins.importers.units import in_base_unit, infer_direction, is_unit, split_unit

CLOCK = "clock"  # the time of day, beside a column of dates
RUN_ROLES = "commit", "date", CLOCK, "started", "branch", "machine", "variant"
_SAMPLE = 200  # how many cells a column's type is judged by


@dataclass(eq=False)
class Column:
    """Describes one column of a table."""

    position: int
    title: str  # as in the header
    key: str  # see `column_names.key_of`
    name: str  # for a metric or parameter: in lower case, without a unit in brackets
    unit: str
    sample: list[str]  # its first cells that are not empty
    role: str = ""
    is_declared: bool = False  # whether the role comes from --column

    @property
    def numbers(self) -> list[str]:
        return [parts[0] for parts in map(split_number, self.sample) if parts]

    @property
    def is_numeric(self) -> bool:
        """Says whether at least half of the cells are numbers. A stray word among those is then reported as a fault."""
        return 2 * len(self.numbers) >= len(self.sample)

    @property
    def is_integer(self) -> bool:
        return bool(self.sample) and all(re.fullmatch(r"-?\d+((,\d{3})*\.0+|,0+)?", cell) for cell in self.sample)

    @functools.cached_property
    def written(self) -> str:
        """Returns the name in its own letter case, which may show where its words begin."""
        return split_unit(self.title)[0]

    @property
    def is_named_like_metric(self) -> bool:
        is_statistic = column_names.is_spread(self.written) or self.key in column_names.STATISTICS
        return bool(self.unit or infer_direction(self.written, "") or is_statistic)


def classify_columns(source: Source, header: TableHeader, rows: TableRows) -> list[Column]:
    """Returns the table's columns, each with its role. Raises LineError if none holds measurements.

    It removes a row of units below the header, and a row of totals at the end, from `rows`.
    """
    has_units = len(rows) > 1 and all(cell in ("", "-") or is_unit(cell.strip("()[]")) for cell in rows[0][1])
    units = [cell.strip("()[]-") for cell in rows.pop(0)[1]] if has_units else [""] * len(header.names)
    if (
        len(rows) > 1
        and rows[-1][1][0].lower() in ("total", "sum")
        and header.keys[0] not in column_names.NAMES["benchmark"]
    ):
        source.notes.append(f"line {rows.pop()[0]} is a total, and is left out")
    columns = list(_make_columns(header, rows, units))
    _assign_from_hints(source, header, columns)
    for role, names in column_names.NAMES.items():
        named = (column for name in names for column in columns if column.key == name and not column.role)
        if all(column.role != role for column in columns):
            for column in itertools.islice((c for c in named if _suits(c, role, columns, header)), 1):
                column.role = CLOCK if role == "started" and _is_clock(column) else role
    _assign_from_content(columns, rows)
    measures = [column for column in columns if column.role in (MEASURE, "value")]
    if not measures:
        raise LineError(header.line, "no column holds numbers; name one with --column NAME=measure")
    counts = Counter(column.name for column in measures)
    for column in measures:
        if counts[column.name] > 1 and column.unit:  # `copy (ms)` beside `copy (GB/s)`
            column.name += f" ({in_base_unit(column.unit)[0]})"
    name, count = Counter(column.name for column in measures).most_common(1)[0]
    if count > 1:
        raise LineError(header.line, f"{count} columns are called {name}")
    return columns


def _make_columns(header: TableHeader, rows: TableRows, units: list[str]) -> Iterator[Column]:
    spellings = Counter(name.lower() for name in set(header.names))
    for position, written in enumerate(header.names):
        title = " ".join(unicodedata.normalize("NFKC", written).split())
        name, unit = split_unit(title)
        cells = (cell for cell in rows.columns[position] if cell and not is_missing(cell))
        sample = list(itertools.islice(cells, _SAMPLE))
        folded = name if spellings[written.lower()] > 1 else name.lower()  # `N` beside `n`
        yield Column(position, title, column_names.key_of(name), folded, unit or units[position], sample)


def _assign_from_hints(source: Source, header: TableHeader, columns: list[Column]) -> None:
    for name, role in source.hints.columns.items():
        named = [
            column for column in columns if column_names.key_of(name) in (column.key, column_names.key_of(column.title))
        ]
        if not named:
            raise LineError(header.line, f"there is no column {name}; there are {', '.join(header.names)[:300]}")
        for column in named:
            column.role, column.is_declared = role, True


def _suits(column: Column, role: str, columns: list[Column], header: TableHeader) -> bool:
    """Says whether a column that is named for a role also has the cells for it."""
    if role in ("status", "better"):
        keywords = column_names.STATUSES if role == "status" else column_names.DIRECTIONS
        return any(cell.lower().partition(" ")[0] in keywords for cell in column.sample)
    if role in ("date", "started") and column.key == "time" and column.is_numeric:
        return role == "date" and _holds_timestamps(column, columns, header)
    if role in ("metric", "unit"):
        return not (column.sample and column.is_numeric)
    return True


def _holds_timestamps(column: Column, columns: list[Column], header: TableHeader) -> bool:
    """Says whether a column of numbers called `time` holds dates, as in Apache Otava's tables, and not durations."""
    others = [other for other in columns if other is not column and other.key not in column_names.NAMES["commit"]]
    if column.unit or not column.sample or not any(other.sample and other.is_numeric for other in others):
        return False
    wholes = [re.split(r"[.,]", cell)[0] for cell in column.sample]
    if all(re.fullmatch(r"1\d{9}(\d{3}){0,3}", whole) for whole in wholes):
        keys = {other.key for other in others}
        # A second or two, in nanoseconds, looks like a Unix time too. A unit column without a value column shows that.
        return "value" in keys or keys.isdisjoint(column_names.NAMES["unit"])
    are_days = all(re.fullmatch(r"\d{5}", whole) and int(whole) in SPREADSHEET_DAYS for whole in wholes)
    if are_days and wholes == sorted(wholes):
        advice = f"give --column {column.title}=date or --column {column.title}=measure"
        raise LineError(header.line, f"{column.title} may hold durations or a spreadsheet's dates; {advice}")
    return False


def _is_clock(column: Column) -> bool:
    return all(re.match(r"\d\d?:\d\d", cell) for cell in column.sample)


def _assign_from_content(columns: list[Column], rows: TableRows) -> None:
    """Makes each column that has no role yet a parameter or a measurement, or ignores it.

    A parameter tells rows apart that would otherwise be the same benchmark at the same commit. A *history* has commits
    or dates. A *sweep*, such as a table of Triton's, has neither those nor benchmarks' names.
    """
    found = {column.role for column in columns}
    for column in columns:
        is_remark = column.key in column_names.REMARKS or (column.key in column_names.NUMBERINGS and column.is_numeric)
        if not column.role and (is_remark or not column.sample):
            column.role = IGNORE
    undecided = [column for column in columns if not column.role]
    is_history = not found.isdisjoint(("commit", "date", "started"))
    is_sweep = not is_history and found.isdisjoint(("benchmark", "metric"))
    of_case = [column for column in columns if column.role in (*RUN_ROLES, "benchmark", "metric", PARAM)]
    # `in_run` has the columns that vary within one benchmark's run, and `at_commit` those that vary at one commit.
    in_run = set(undecided) if is_sweep else _varying_columns(of_case, undecided, rows)
    undated = [column for column in of_case if column.role not in ("date", CLOCK, "started")]
    at_commit = _varying_columns(undated, undecided, rows) if "commit" in found and undated != of_case else in_run
    # A parameter's values come again at other commits, and those of a measurement or a build's number hardly do.
    recurring = {column for column in at_commit if 3 * _count_distinct(column, rows) <= 2 * len(rows)}
    for column in undecided:
        if not column.is_numeric:
            column.role = PARAM if not is_history or column in in_run or column in recurring else IGNORE
    numeric = [column for column in undecided if not column.role]
    is_one_run = all(_count_distinct(column, rows) == 1 for column in of_case if column.role in RUN_ROLES)
    sizes = _sweep_parameters(numeric, len(rows)) if is_sweep else _size_columns(numeric, "value" in found)
    reserved = 1 if found.isdisjoint(("value", MEASURE)) else 0  # one column must be left to hold measurements
    for column in sizes[: max(0, len(numeric) - reserved)]:
        if column in (in_run if is_one_run else recurring):
            column.role = PARAM
    for column in numeric:
        column.role = column.role or (IGNORE if "value" in found else MEASURE)


def _size_columns(numeric: list[Column], anywhere: bool) -> list[Column]:
    """Returns the columns of whole numbers that are not named like a metric: the leading ones, unless `anywhere`."""
    choose = filter if anywhere else itertools.takewhile
    return list(choose(lambda column: column.is_integer and not column.is_named_like_metric, numeric))


def _sweep_parameters(numeric: list[Column], rows: int) -> list[Column]:
    """Returns the parameters of a sweep. They come first, and newer Tritons give only the other columns a unit."""
    leading = list(itertools.takewhile(lambda column: not column.is_named_like_metric, numeric))
    if leading and any(column.unit for column in numeric):
        return leading
    first = [column for column in leading[:1] if column.position == 0 and rows > 1]
    return _size_columns(numeric, False) or _size_columns(numeric, True) or first


def _count_distinct(column: Column, rows: TableRows) -> int:
    return len(set(rows.columns[column.position]))


def _varying_columns(fixed: list[Column], undecided: list[Column], rows: TableRows) -> set[Column]:
    """Returns the `undecided` columns that differ between two rows that agree in all the `fixed` ones."""
    firsts: dict[object, Sequence[str]] = {}
    varying, key_of = set[Column](), key_getter([column.position for column in fixed])
    for _, cells in rows if undecided else ():
        if (first := firsts.setdefault(key_of(cells), cells)) is not cells:
            varying.update(column for column in undecided if cells[column.position] != first[column.position])
    return varying
