"""Imports the files of an airspeed velocity (asv) results folder, in its formats 1 and 2.

Each file holds one commit in one environment. A benchmark has one value for each combination of its parameters.
"""

import ast
import contextlib
import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perfboard.plugins.importers.dates import read_date
from perfboard.plugins.importers.fields import case_name, count_of, finite_numbers, text_of
from perfboard.plugins.importers.interface import Hints, Importer, Reading, Source
from perfboard.plugins.importers.reading import find_json, load_source
from perfboard.plugins.importers.units import in_base_unit, infer_direction, metric_name_for
from perfboard.results import Machine, Metric, Result, Status
from perfboard.results.model import ADDRESS
from perfboard.results.runfile import RunFileError

_KINDS = {"time": ("time", "s"), "peakmem": ("peak_memory", "B"), "mem": ("memory", "B")}  # by how a name starts


def recognises(source: Source) -> bool:
    return source.has("commit_hash", "results") or is_companion(source)


def is_companion(source: Source) -> bool:
    """Says whether the file is asv's machine.json or benchmarks.json, which hold no results."""
    if not source.has("version"):
        return False
    others = [value for key, value in source.document.items() if key != "version"]
    if source.has("machine"):
        return not any(isinstance(value, list | dict) for value in others)
    return bool(others) and all(isinstance(value, dict) and "param_names" in value for value in others)


def read(source: Source) -> Iterator[Reading]:
    if not source.has("commit_hash"):
        return
    document, described = source.document, _read_descriptions(source)
    # In the order of measuring, so that a file to which asv has added benchmarks still begins as it did.
    rows = sorted(_read_rows(document), key=lambda row: (finite_numbers(row.get("started_at")) or [0], row["name"]))
    versions = {"python": document.get("python"), **(document.get("requirements") or {})}
    packages = {name: str(version) for name, version in versions.items() if version}
    yield Reading(
        [result for row in rows for result in _read_results(source, row, described.get(row["name"]) or {})],
        text_of(document["commit_hash"]),
        read_date(document.get("date")),
        next(filter(None, (read_date(row.get("started_at")) for row in rows)), None),
        _read_machine(document.get("params") or {}),
        variant=text_of(document.get("env_name")) or "-".join(map("".join, sorted(packages.items()))),
        packages=packages,
    )


def _read_rows(document: Any) -> Iterator[dict[str, Any]]:
    """Yields each benchmark's fields by name, alike for both formats."""
    if (version := count_of(document.get("version", 1))) not in (1, 2):
        raise ValueError(f"format {document['version']} is unknown; 1 and 2 are known")
    for name, given in document["results"].items():
        if version == 2:
            yield {**dict(zip(document["result_columns"], given or (), strict=False)), "name": name}
        else:
            row = given if isinstance(given, dict) else {"result": given}
            apart = {"version": "benchmark_version", "started_at": "started_at"}
            yield {**row, **{key: (document.get(there) or {}).get(name) for key, there in apart.items()}, "name": name}


def _read_results(source: Source, row: dict[str, Any], described: Any) -> Iterator[Result]:
    """Yields a result for each combination of a benchmark's parameters. null marks a failure, and NaN a skip."""
    grid, values, samples = row.get("params") or [], row.get("result"), row.get("samples") or []
    cases = math.prod(map(len, grid))
    if values is None and cases <= 100_000:
        values = [None] * cases
    elif not isinstance(values, list):
        values = [values]
    if len(values) != cases:
        raise ValueError(f"{row['name']} has {len(values)} values for {cases} combinations of parameters")
    if samples and not grid and not isinstance(samples[0], list | None):
        samples = [samples]
    names = described.get("param_names") or ()
    names = names if len(set(names)) == len(grid) else [f"param{number}" for number in range(1, len(grid) + 1)]
    # Unless a benchmark declares its version, that is a hash of its source.
    version = text_of(row.get("version"))
    fields: dict[str, Any] = {"version": count_of(version) or 1, "fingerprint": version[:16]}
    for number, (case, value) in enumerate(zip(itertools.product(*grid), values, strict=True)):
        labels = [ADDRESS.sub("", str(text)) for text in case]
        name, params = (
            case_name(source, row["name"], labels),
            dict(zip(names, map(_parse_parameter, labels), strict=True)),
        )
        if value is None:
            yield Result(name, Status.FAILED, "asv recorded a failure", params, **fields)
        elif type(value) not in (int, float) or not finite_numbers(value):
            reason = "asv skipped it" if value != value else f"its result is {str(value)[:60]}, which is not a number"
            yield Result(name, Status.SKIPPED, reason, params, **fields)
        else:
            taken = finite_numbers(*samples[number] or ()) if number < len(samples) else []
            metric = _read_metric(source, row["name"], text_of(described.get("unit")), value, taken)
            yield Result(name, Status.OK, "", params, metrics=(metric,), **fields)


def _read_metric(source: Source, benchmark: str, unit: str, value: float, samples: list[float]) -> Metric:
    function = benchmark.rpartition(".")[2]
    if kind := next((kind for start, kind in _KINDS.items() if function.lower().startswith(start)), None):
        (name, unit), better = kind, None
    else:
        unit = "" if unit == "unit" else unit  # asv's word for none
        name, better = metric_name_for(unit), infer_direction(function, in_base_unit(unit)[0])
    metric = source.metric(name, samples or value, unit, better)
    return dataclasses.replace(metric, value=in_base_unit(unit)[1](value))


@functools.lru_cache(4096)
def _parse_parameter(text: str) -> Any:
    """Returns a parameter's value from the `repr` that asv keeps, if it is a simple literal."""
    with contextlib.suppress(ValueError, SyntaxError):
        if re.fullmatch(r"-?\d{1,18}(\.\d{1,18})?|True|False|None|u?'[^'\\]*'", text):
            return ast.literal_eval(text)
    return text


def _read_descriptions(source: Source) -> Any:
    """Returns the results folder's benchmarks.json, which has the units and the names of parameters."""
    folders = source.path.absolute().parents[:2]
    for path in (folder / name for folder in folders for name in ("benchmarks.json", "benchmarks.json.gz")):
        with contextlib.suppress(OSError, RunFileError):
            if isinstance(described := _load_json(path, path.stat().st_mtime_ns), dict):
                return described
    source.notes.append(
        "no readable benchmarks.json is near it, so parameters have no names, and tracked values no unit"
    )
    return {}


@functools.lru_cache(1)
def _load_json(path: Path, modified: int) -> Any:
    """Returns a file's JSON. `modified` is only there so that the cache notices a change."""
    find_json(source := load_source(path, Hints()))
    return source.document


def _read_machine(params: Any) -> Machine | None:
    """Returns the machine by its hardware, or by its name if the file has nothing else."""
    cpu = text_of(params.get("cpu")) or text_of(params.get("machine"))
    system = text_of(params.get("os")).partition(" ")[0]
    return Machine(cpu, count_of(params.get("num_cpu")), text_of(params.get("arch")).lower(), system) if cpu else None


IMPORTER = Importer("asv results", recognises, read)
