"""Imports Google Benchmark's JSON and CSV. A CSV file is turned into the same run's JSON, and read as that."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from perfboard.plugins.importers import column_names
from perfboard.plugins.importers.dates import read_date
from perfboard.plugins.importers.fields import (
    count_of,
    find_commit,
    finite_numbers,
    has_decimal_comma,
    read_number,
    result_with,
    text_of,
)
from perfboard.plugins.importers.interface import Importer, LineError, Reading, Source
from perfboard.plugins.importers.tables import find_header, read_rows
from perfboard.plugins.importers.units import in_base_unit, infer_direction, split_unit
from perfboard.results import Better, Machine, Metric, Result, Status
from perfboard.results.memory_budget import RESULT

_TIMES = {"real_time": "time", "cpu_time": "cpu_time"}
_NO_COUNTERS = {"iterations", "repetitions", "repetition_index", "threads", "family_index", "per_family_instance_index"}
_UNITS = {"max_bytes_used": "B", "total_allocated_bytes": "B", "net_heap_growth": "B"}

_FIRST_COLUMNS = "name", "iterations", "real_time", "cpu_time"
_TEXT_COLUMNS = {"name", "time_unit", "label", "error_occurred", "error_message"}
_STANDARD_COLUMNS = {*_FIRST_COLUMNS, *_TEXT_COLUMNS, "bytes_per_second", "items_per_second"}
_RUN_COLUMNS = {
    name for role in ("commit", "date", "started", "branch", "machine", "variant") for name in column_names.NAMES[role]
}


def recognises(source: Source) -> bool:
    if not source.has("benchmarks") or not isinstance(rows := source.document["benchmarks"], list):
        return False
    return source.has("context") or any(isinstance(row, dict) and "real_time" in row for row in rows[:1])


def read(source: Source) -> Iterator[Reading]:
    """Yields the file's run. Repetitions are samples; if it has only their aggregates, the median or mean is used."""
    context, rows = source.document.get("context") or {}, source.document["benchmarks"]
    names = {row["name"] for row in rows}
    grouped = defaultdict[str, dict[str, list[Any]]](dict)
    for row in rows:
        if "big_o" not in row and "rms" not in row:
            name, aggregate = _split_aggregate(row, names)
            grouped[name].setdefault(aggregate, []).append(row)
    chosen = {name: kinds.get("") or kinds.get("median") or kinds.get("mean") for name, kinds in grouped.items()}
    yield Reading(
        [_read_result(source, name, its_rows) for name, its_rows in chosen.items() if its_rows],
        find_commit(context),
        started=read_date(context.get("date"), bool(source.hints.day_first)),  # old Windows builds: 03/07/17
        machine=_read_machine(context),
        branch=text_of(context.get("branch") or context.get("git_branch")) or None,
    )


def _split_aggregate(row: Any, names: set[str]) -> tuple[str, str]:
    """Returns a row's benchmark, and which aggregate it is or "". Older releases say so only in the name's suffix."""
    if row.get("run_name"):
        return str(row["run_name"]), str(row.get("aggregate_name") or "")
    base, _, suffix = text_of(row["name"]).rpartition("_")
    if suffix in ("mean", "median", "stddev", "cv") and {f"{base}_mean", f"{base}_stddev"} <= names:
        return base, suffix
    return text_of(row["name"]), ""


def _read_result(source: Source, name: str, rows: list[Any]) -> Result:
    if failed := [row for row in rows if row.get("error_occurred")]:
        return Result(name, Status.FAILED, text_of(failed[0].get("error_message")))
    if skipped := [row for row in rows if row.get("skipped")]:
        return Result(name, Status.SKIPPED, text_of(skipped[0].get("skip_message")))
    metrics = [*_read_times(source, rows), *_read_counters(source, rows)]
    return result_with(name, metrics, threads=count_of(rows[0].get("threads")))


def _read_times(source: Source, rows: list[Any]) -> Iterator[Metric]:
    for field, name in _TIMES.items():
        samples: list[float] = []
        for row in rows:
            base, convert = in_base_unit(unit := row.get("time_unit", "ns"))  # the oldest releases have no other
            if base != "s":
                raise ValueError(f"the time unit {unit!r} is unknown")
            samples += map(convert, finite_numbers(row[field]))
        if samples:
            yield source.metric(name, samples, "s", gates=name == "time")


def _read_counters(source: Source, rows: list[Any]) -> Iterator[Metric]:
    """Yields the user's counters.

    Many only restate an argument, so one whose name does not say which way is better cannot fail a check.
    """
    numbers = (key for row in rows for key, value in row.items() if type(value) in (int, float))
    for key in dict.fromkeys(numbers):
        if (
            key not in _NO_COUNTERS
            and key not in _TIMES
            and (samples := finite_numbers(*(row.get(key) for row in rows)))
        ):
            unit = _UNITS.get(key) or split_unit(key)[1]
            better = infer_direction(key, in_base_unit(unit)[0]) or Better.NEITHER
            yield source.metric(f"counter.{key}" if key == "time" else key, samples, unit, better)


def _read_machine(context: Any) -> Machine | None:
    """Returns the machine, named by its cache sizes: the file lacks the CPU's model, and its clock rate varies."""
    sizes = {count_of(cache.get("level")): finite_numbers(cache.get("size")) for cache in context.get("caches") or ()}
    caches = [f"L{level} {size[0] / 1024:.0f} KiB" for level, size in sorted(sizes.items()) if size and level > 1]
    cores = count_of(context.get("num_cpus"))
    return Machine(f"CPU with {' and '.join(caches)}" if caches else "unknown CPU", cores, "", "") if cores else None


def recognises_csv(source: Source) -> bool:
    """Recognises the CSV by its first columns. One with a column such as `commit` is left to the generic importer."""
    keys = header.keys if (header := find_header(source)) else []
    return (
        tuple(keys[: len(_FIRST_COLUMNS)]) == _FIRST_COLUMNS
        and _RUN_COLUMNS.isdisjoint(keys)
        and not source.hints.columns
    )


def read_csv(source: Source) -> Iterator[Reading]:
    header = find_header(source)
    assert header is not None
    as_written = header.names[0].islower()  # then counters are named as in the JSON
    counters = header.names if as_written else [name.lower() for name in header.names]
    names = [key if key in _STANDARD_COLUMNS else name for key, name in zip(header.keys, counters, strict=True)]
    # The row of an error or a skip ends with its message, before the counters.
    short_width = names.index("error_message") + 1 if "error_message" in names else None
    rows = [(line, [cell.strip() for cell in cells]) for line, cells in read_rows(source, header, short_width, RESULT)]
    if (comma := source.hints.decimal_comma) is None:
        positions = [position for position, name in enumerate(names) if name not in _TEXT_COLUMNS]
        comma = has_decimal_comma(((line, cells[p]) for line, cells in rows for p in positions), header.separator)
    found = [row for line, cells in rows if (row := _json_row(line, names, cells, comma))]
    document = {"context": _json_context(source.text.split("\n", header.line)[: header.line - 1]), "benchmarks": found}
    yield from read(dataclasses.replace(source, document=document))


def _json_row(line: int, names: Sequence[str], cells: Sequence[str], comma: bool) -> dict[str, Any] | None:
    """Returns a CSV row as the JSON would have it, or None for a row that reports a complexity fit."""
    row: dict[str, Any] = {name: cell for name, cell in zip(names, cells, strict=True) if cell}
    if "name" not in row:
        raise LineError(line, "the row names no benchmark")
    if (is_error := row.pop("error_occurred", "").lower() == "true") or "error_message" in row:
        return row | {"error_occurred": is_error, "skipped": not is_error, "skip_message": row.get("error_message")}
    if "iterations" not in row and row["name"].endswith(("_BigO", "_RMS")):
        return None
    if "time_unit" in names and "time_unit" not in row:
        raise LineError(line, "the row has no time_unit")
    for name in (name for name in names if name not in _TEXT_COLUMNS):
        try:
            number = read_number(row.get(name, ""), comma)
        except ValueError as error:
            raise LineError(line, f"{name}: {error}") from None
        row[name] = number[0] if number else None
    threads = re.search(r"/threads:(\d+)", row["name"])
    return row | {"threads": threads[1] if threads else 1}


def _json_context(lines: Sequence[str]) -> dict[str, Any]:
    """Returns the JSON's `context`, from the banner that the program prints above the table."""
    text = "\n".join(lines)
    date = re.search(r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[+-]\d\d:\d\d|Z)?", text, re.MULTILINE)
    cores = re.search(r"Run on \((\d+) X", text)
    caches = [{"level": level, "size": float(size) * 1024} for level, size in re.findall(r"L(\d) \w+ (\d+) ?K", text)]
    return {"date": date and date[0], "num_cpus": cores and cores[1], "caches": caches}


IMPORTER = Importer("Google Benchmark JSON", recognises, read)
CSV_IMPORTER = Importer("Google Benchmark CSV", recognises_csv, read_csv)
