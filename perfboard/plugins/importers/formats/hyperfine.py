"""Imports what hyperfine writes with --export-json, in the layouts of its versions 1 and 2."""

from collections.abc import Iterator
from typing import Any

from perfboard.plugins.importers.fields import count_of, finite_numbers, result_with, text_of
from perfboard.plugins.importers.interface import Importer, Reading, Source
from perfboard.results import Better, Metric, Result, Status

_NAMES = {"time_wall_clock": "time", "time_user": "user_time", "time_system": "system_time", "time_cpu": "cpu_time"}
_NAMES |= {"memory_peak_resident": "memory"}


def recognises(source: Source) -> bool:
    rows = source.document["results"] if source.has("results") else None
    return isinstance(rows, list) and all(isinstance(row, dict) and "command" in row for row in rows)


def read(source: Source) -> Iterator[Reading]:
    yield Reading([_read_result(source, row) for row in source.document["results"]])


def _read_result(source: Source, row: Any) -> Result:
    name = text_of(row.get("name") or row["command"])
    given = row.get("parameters") or {}
    params = {key: value["value"] if isinstance(value, dict) else value for key, value in given.items()}
    if "measurements" in row or "summary" in row:
        metrics, codes = _read_v2_metrics(source, row), [run.get("exit_code", 0) for run in row.get("measurements", ())]
    else:
        metrics, codes = _read_v1_metrics(source, row), row.get("exit_codes") or []
    if wrong := [code for code in codes if code is None or finite_numbers(code) != [0]]:
        ending = "was killed" if wrong[0] is None else f"stopped with status {count_of(wrong[0]) or wrong[0]}"
        return Result(name, Status.FAILED, f"the command {ending}", params, metrics=tuple(metrics))
    return result_with(name, metrics, params=params)


def _read_v1_metrics(source: Source, row: Any) -> Iterator[Metric]:
    times = row["times"] if row.get("times") is not None else [row.get("median") or row["mean"]]
    yield source.metric("time", finite_numbers(*times), "s")
    for field in "user", "system":
        for mean in finite_numbers(row.get(field)):
            yield source.metric(f"{field}_time", mean, "s", gates=False)
    if any(memory := finite_numbers(*row.get("memory_usage_byte") or ())):
        yield source.metric("memory", memory, "B", gates=False)


def _read_v2_metrics(source: Source, row: Any) -> Iterator[Metric]:
    runs, summary = row.get("measurements") or (), row.get("summary") or {}
    for key in dict.fromkeys([*summary, *(key for run in runs for key in run if isinstance(run[key], dict))]):
        taken, whole = [run[key] for run in runs if run.get(key)], summary.get(key) or {}
        samples = finite_numbers(*(one["value"] for one in taken))
        samples = samples or finite_numbers(whole.get("median", whole.get("mean")))
        if samples:
            unit = (taken[0] if taken else whole).get("unit") or ("s" if key.startswith("time_") else "")
            yield source.metric(_NAMES.get(key, key), samples, unit, Better.LOWER, key == "time_wall_clock")


IMPORTER = Importer("hyperfine JSON", recognises, read)
