"""What Google Benchmark writes with --benchmark_out or --benchmark_format=json."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from perfboard.plugins.importers.interface import Importer, Reading, Source
from perfboard.plugins.importers.parsing.dates import read_date
from perfboard.plugins.importers.parsing.facts import commit_in, count_of, measured, text_of
from perfboard.plugins.importers.parsing.numbers import finite
from perfboard.plugins.importers.parsing.units import direction, in_base_unit, unit_in
from perfboard.results import Better, Machine, Metric, Result, Status

_TIMES = {"real_time": "time", "cpu_time": "cpu_time"}
_NO_COUNTERS = {"iterations", "repetitions", "repetition_index", "threads", "family_index", "per_family_instance_index"}
_UNITS = {"max_bytes_used": "B", "total_allocated_bytes": "B", "net_heap_growth": "B"}


def recognises(source: Source) -> bool:
    if not source.has("benchmarks") or not isinstance(rows := source.document["benchmarks"], list):
        return False
    return source.has("context") or any(isinstance(row, dict) and "real_time" in row for row in rows[:1])


def read(source: Source) -> Iterator[Reading]:
    """Repetitions are samples. Where only their aggregates were reported, the median stands for them, else the mean."""
    context, rows = source.document.get("context") or {}, source.document["benchmarks"]
    names = {row["name"] for row in rows}
    grouped = defaultdict[str, dict[str, list[Any]]](dict)
    for row in rows:
        if "big_o" not in row and "rms" not in row:
            name, aggregate = _named(row, names)
            grouped[name].setdefault(aggregate, []).append(row)
    chosen = {name: kinds.get("") or kinds.get("median") or kinds.get("mean") for name, kinds in grouped.items()}
    yield Reading(
        [_result(source, name, its_rows) for name, its_rows in chosen.items() if its_rows],
        commit_in(context),
        started=read_date(context.get("date"), bool(source.hints.day_first)),  # old Windows builds: 03/07/17
        machine=_machine(context),
        branch=text_of(context.get("branch") or context.get("git_branch")) or None,
    )


def _named(row: Any, names: set[str]) -> tuple[str, str]:
    """The benchmark, and which aggregate the row is. Older releases say so only at the end of the name."""
    if row.get("run_name"):
        return str(row["run_name"]), str(row.get("aggregate_name") or "")
    base, _, suffix = text_of(row["name"]).rpartition("_")
    if suffix in ("mean", "median", "stddev", "cv") and {f"{base}_mean", f"{base}_stddev"} <= names:
        return base, suffix
    return text_of(row["name"]), ""


def _result(source: Source, name: str, rows: list[Any]) -> Result:
    if failed := [row for row in rows if row.get("error_occurred")]:
        return Result(name, Status.FAILED, text_of(failed[0].get("error_message")))
    if skipped := [row for row in rows if row.get("skipped")]:
        return Result(name, Status.SKIPPED, text_of(skipped[0].get("skip_message")))
    metrics = [*_times(source, rows), *_counters(source, rows)]
    return measured(name, metrics, threads=count_of(rows[0].get("threads")))


def _times(source: Source, rows: list[Any]) -> Iterator[Metric]:
    for field, name in _TIMES.items():
        samples: list[float] = []
        for row in rows:
            base, convert = in_base_unit(unit := row.get("time_unit", "ns"))  # the oldest releases have no other
            if base != "s":
                raise ValueError(f"the time unit {unit!r} is unknown")
            samples += map(convert, finite(row[field]))
        if samples:
            yield source.metric(name, samples, "s", gates=name == "time")


def _counters(source: Source, rows: list[Any]) -> Iterator[Metric]:
    """Many only restate an argument, so one whose name gives no direction is shown but never flagged."""
    numbers = (key for row in rows for key, value in row.items() if type(value) in (int, float))
    for key in dict.fromkeys(numbers):
        if key not in _NO_COUNTERS and key not in _TIMES and (samples := finite(*(row.get(key) for row in rows))):
            unit = _UNITS.get(key) or unit_in(key)[1]
            better = direction(key, in_base_unit(unit)[0]) or Better.NEITHER
            yield source.metric(f"counter.{key}" if key == "time" else key, samples, unit, better)


def _machine(context: Any) -> Machine | None:
    """The file does not name the CPU, and its clock rate is that of the moment. Its caches tell models apart."""
    sizes = {count_of(cache.get("level")): finite(cache.get("size")) for cache in context.get("caches") or ()}
    caches = [f"L{level} {size[0] / 1024:.0f} KiB" for level, size in sorted(sizes.items()) if size and level > 1]
    cores = count_of(context.get("num_cpus"))
    return Machine(f"CPU with {' and '.join(caches)}" if caches else "unknown CPU", cores, "", "") if cores else None


IMPORTER = Importer("Google Benchmark JSON", recognises, read)
