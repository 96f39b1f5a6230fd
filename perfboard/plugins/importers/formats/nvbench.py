"""Imports what NVBench writes with --json. The file's `git_sha` is NVBench's own, so it names no commit."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from perfboard.plugins.importers.fields import case_name, count_of, finite_numbers, result_with, text_of
from perfboard.plugins.importers.interface import Importer, Reading, Source
from perfboard.plugins.importers.units import infer_direction
from perfboard.results import Better, Machine, Metric, Result, Status

_UNITS = {"duration": "s", "item_rate": "items/s", "byte_rate": "B/s", "bytes": "B", "frequency": "Hz"}
# Maps a summary's tag to our metric's name. NVBench's first releases have no tags, so their titles are listed too.
_METRICS = {
    key: metric
    for metric, keys in {
        "time": ("nv/cold/time/gpu/mean", "Average GPU Time (Cold)", "nv/cpu_only/time/cpu/mean"),
        "cpu_time": ("nv/cold/time/cpu/mean", "Average CPU Time (Cold)"),
        "batch_time": ("nv/batch/time/gpu/mean", "Average GPU Time (Batch)"),
        "throughput": ("nv/cold/bw/item_rate", "Element Throughput", "nv/cpu_only/bw/item_rate"),
        "bandwidth": (
            *("nv/cold/bw/global/bytes_per_second", "Average Global Memory Throughput"),
            "nv/cpu_only/bw/global/bytes_per_second",
        ),
        "bandwidth_utilization": ("nv/cold/bw/global/utilization", "Percent Peak Global Memory Throughput"),
    }.items()
    for key in keys
}


def recognises(source: Source) -> bool:
    return source.has("devices", "benchmarks")


def read(source: Source) -> Iterator[Reading]:
    """Yields a run for each device, since each is a machine of its own."""
    devices = {str(count_of(device["id"])): text_of(device["name"]) for device in source.document["devices"] or ()}
    results = defaultdict[str, list[Result]](list)
    for benchmark in source.document["benchmarks"] or ():
        for _, state in _entries(benchmark["states"]):
            device = "" if state.get("device") is None else str(count_of(state["device"]))
            results[device].append(_read_result(source, text_of(benchmark["name"]), state))
    for device, found in results.items():
        yield Reading(found, machine=Machine("", 0, "", "", devices[device]) if devices.get(device) else None)


def _entries(given: Any) -> list[tuple[str, Any]]:
    """Returns a collection's items with their names. The first releases have objects where later ones have lists."""
    if isinstance(given, dict):
        return list(given.items())
    return [(text_of(entry.get("tag") or entry.get("name")), entry) for entry in given or ()]


def _read_result(source: Source, benchmark: str, state: Any) -> Result:
    params = {
        name: _read_parameter(axis)
        for name, axis in sorted(_entries(state.get("axis_values")), key=lambda pair: pair[0])
    }
    name = case_name(source, benchmark, (f"{key}={value}" for key, value in params.items()))
    if state.get("is_skipped"):
        reason = text_of(state.get("skip_reason"))  # an exception is reported as a skip, with these words
        return Result(name, Status.FAILED if reason.startswith("Unexpected error") else Status.SKIPPED, reason, params)
    found = (metric for key, summary in _entries(state["summaries"]) for metric in _read_metric(source, key, summary))
    return result_with(name, {metric.name: metric for metric in found}.values(), params=params)


def _read_parameter(field: Any) -> Any:
    """Returns a parameter's value. NVBench writes numbers as strings, with their type beside them."""
    kind, value = field.get("type"), field["value"]
    if kind == "int64" and (whole := re.fullmatch(r"(-?\d+)(\.0)?", str(value))):
        return int(whole[1])
    return next(iter(finite_numbers(value)), str(value)) if kind in ("int64", "float64") else value


def _read_metric(source: Source, key: str, summary: Any) -> Iterator[Metric]:
    """Yields a summary's metric, if it is one of NVBench's means and rates or one that the benchmark added."""
    data = dict(_entries(summary.get("data") or summary.get("values"))) or summary
    hint = summary["hint"] if isinstance(summary.get("hint"), str) else (data.get("hint") or {}).get("value")
    is_own = "tag" in summary and not key.startswith("nv/") and "hide" not in summary
    if not (key in _METRICS or is_own) or "value" not in data or data["value"].get("type") == "string":
        return
    name, unit = _METRICS.get(key, key), _UNITS.get(str(hint), "")
    for value in finite_numbers(data["value"]["value"]):
        gates = is_own or name in ("time", "batch_time", "throughput", "bandwidth")
        yield source.metric(name, value, unit, infer_direction(name, unit) or Better.NEITHER, gates)


IMPORTER = Importer("NVBench JSON", recognises, read)
