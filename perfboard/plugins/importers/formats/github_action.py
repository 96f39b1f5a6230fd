"""Imports the data.js that github-action-benchmark keeps on a branch, and the same data as plain JSON."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from perfboard.plugins.importers.dates import read_date
from perfboard.plugins.importers.fields import count_of, finite_numbers, result_with, text_of
from perfboard.plugins.importers.interface import Importer, Reading, Source
from perfboard.plugins.importers.units import in_base_unit, infer_direction, metric_name_for
from perfboard.results import Better, Machine, Metric, Result

_DECLARED = {"customBiggerIsBetter": Better.HIGHER, "customSmallerIsBetter": Better.LOWER}
_USUAL = {"benchmarkjs": Better.HIGHER, "pytest": Better.HIGHER}  # the action takes every other tool's as lower


def recognises(source: Source) -> bool:
    return source.has("entries") and isinstance(source.document["entries"], dict)


def read(source: Source) -> Iterator[Reading]:
    """Yields a run for each entry. Each suite is a variant, since projects have one for each platform."""
    for suite, entries in source.document["entries"].items():
        for entry in entries:
            commit, started = entry.get("commit") or {}, read_date(entry.get("date"))
            # A pull request's commits are all given the time at which its repository last changed.
            stamp = None if "/pull/" in text_of(commit.get("url")) else commit.get("timestamp")
            # A fork of the action adds these two.
            cpu, extra = _as_dict(entry.get("cpu")), _as_dict(entry.get("extra"))
            yield Reading(
                list(_read_results(source, entry["benches"], text_of(entry.get("tool")))),
                text_of(commit.get("id")),
                read_date(stamp, source.hints.day_first),
                started,
                _read_machine(cpu),
                variant=suite,
                author=text_of(_as_dict(commit.get("author")).get("name")),
                subject=text_of(commit.get("message")).partition("\n")[0].strip(),
                packages={"python": str(extra["pythonVersion"])} if extra.get("pythonVersion") else {},
            )


def _as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _read_machine(cpu: dict[str, Any]) -> Machine | None:
    """Returns the machine, named by its clock rate if that is round.

    A round rate is the model's nominal one, and tells CI's runners apart. Any other only held at that moment.
    """
    speed = text_of(cpu.get("speed"))
    name = f"{speed} GHz CPU" if re.fullmatch(r"[1-9]\.\d0", speed) else "unknown CPU"
    return Machine(name, count_of(cpu["cores"]), "", "") if cpu.get("cores") else None


def _read_results(source: Source, benches: Any, tool: str) -> Iterator[Result]:
    """Yields an entry's results. A repeated name, as from `go test -count`, adds a sample or, by its unit, a metric."""
    samples = defaultdict[str, dict[str, list[float]]](dict)
    names = {bench["name"] for bench in benches}
    for bench in benches:
        name, unit = text_of(bench["name"]), text_of(bench.get("unit"))
        pairs = [(bench.get("value"), unit)]
        if tool == "go":
            # Its unit can hold the rest of Go's line. Newer releases then repeat each part as "NAME - UNIT".
            first, *rest = unit.split() or [""]
            if rest and f"{name} - {first}" in names:
                continue
            name, pairs = name.removesuffix(f" - {unit}"), [(bench.get("value"), first)]
            pairs += zip(rest[::2], rest[1::2], strict=False)
        for value, its_unit in pairs:
            samples[name].setdefault(its_unit, []).extend(finite_numbers(value))
    for name, by_unit in samples.items():
        metrics: dict[str, Metric] = {}
        for unit, values in by_unit.items():
            if values:
                metric = _make_metric(source, name, unit, values, tool, metrics)
                metrics[metric.name] = metric
        yield result_with(name, metrics.values())


def _make_metric(
    source: Source, benchmark: str, unit: str, values: list[float], tool: str, taken: dict[str, Metric]
) -> Metric:
    name, base = metric_name_for(unit), in_base_unit(unit)[0]
    if name in taken or (name == "value" and tool == "go"):
        name = unit or "value without unit"
    better = _DECLARED.get(tool) or infer_direction("", base) or _USUAL.get(tool, Better.LOWER if tool else None)
    is_spread = tool == "googlecpp" and re.search(r"_(stddev|cv)$", benchmark)
    return source.metric(name, values if len(values) > 1 else values[0], unit, better, not is_spread)


IMPORTER = Importer("github-action-benchmark data", recognises, read)
