"""Google Benchmark's CSV, with any account of the machine above it. It is read as the same run's JSON would be."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

from perfboard.plugins.importers import google_benchmark
from perfboard.plugins.importers.interface import Importer, LineError, Reading, Source
from perfboard.plugins.importers.parsing.numbers import has_decimal_comma, read_number
from perfboard.plugins.importers.tables import roles
from perfboard.plugins.importers.tables.grid import find_header, rows_of
from perfboard.results.memory_budget import RESULT

_FIRST = "name", "iterations", "real_time", "cpu_time"
_TEXTS = {"name", "time_unit", "label", "error_occurred", "error_message"}
_OWN = {*_FIRST, *_TEXTS, "bytes_per_second", "items_per_second"}
_ADDED = {name for role in ("commit", "date", "started", "branch", "machine", "variant") for name in roles.NAMES[role]}


def recognises(source: Source) -> bool:
    """With a column such as `commit`, it is somebody's own table."""
    keys = header.keys if (header := find_header(source)) else []
    return tuple(keys[: len(_FIRST)]) == _FIRST and _ADDED.isdisjoint(keys) and not source.hints.columns


def read(source: Source) -> Iterator[Reading]:
    header = find_header(source)
    assert header is not None
    as_written = header.names[0].islower()  # then counters are named as in the JSON
    names = [k if k in _OWN else n if as_written else n.lower() for k, n in zip(header.keys, header.names, strict=True)]
    # The row of an error or a skip ends with its message, before the counters.
    least = names.index("error_message") + 1 if "error_message" in names else None
    rows = [(line, [cell.strip() for cell in cells]) for line, cells in rows_of(source, header, least, RESULT)]
    if (comma := source.hints.decimal_comma) is None:
        places = [place for place, name in enumerate(names) if name not in _TEXTS]
        comma = has_decimal_comma(((line, cells[p]) for line, cells in rows for p in places), header.separator)
    found = [row for line, cells in rows if (row := _row(line, names, cells, comma))]
    document = {"context": _context(source.text.split("\n", header.line)[: header.line - 1]), "benchmarks": found}
    yield from google_benchmark.read(dataclasses.replace(source, document=document))


def _row(line: int, names: Sequence[str], cells: Sequence[str], comma: bool) -> dict[str, Any] | None:
    """None for a fit of the complexity."""
    row: dict[str, Any] = {name: cell for name, cell in zip(names, cells, strict=True) if cell}
    if "name" not in row:
        raise LineError(line, "the row names no benchmark")
    if (is_error := row.pop("error_occurred", "").lower() == "true") or "error_message" in row:
        return row | {"error_occurred": is_error, "skipped": not is_error, "skip_message": row.get("error_message")}
    if "iterations" not in row and row["name"].endswith(("_BigO", "_RMS")):
        return None
    if "time_unit" in names and "time_unit" not in row:
        raise LineError(line, "the row has no time_unit")
    for name in (name for name in names if name not in _TEXTS):
        try:
            number = read_number(row.get(name, ""), comma)
        except ValueError as error:
            raise LineError(line, f"{name}: {error}") from None
        row[name] = number[0] if number else None
    threads = re.search(r"/threads:(\d+)", row["name"])
    return row | {"threads": threads[1] if threads else 1}


def _context(lines: Sequence[str]) -> dict[str, Any]:
    text = "\n".join(lines)
    date = re.search(r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[+-]\d\d:\d\d|Z)?", text, re.MULTILINE)
    cores = re.search(r"Run on \((\d+) X", text)
    caches = [{"level": level, "size": float(size) * 1024} for level, size in re.findall(r"L(\d) \w+ (\d+) ?K", text)]
    return {"date": date and date[0], "num_cpus": cores and cores[1], "caches": caches}


IMPORTER = Importer("Google Benchmark CSV", recognises, read)
