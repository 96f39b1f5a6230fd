"""Imports what pyperf and pyperformance write with --output."""

from collections.abc import Iterator
from typing import Any

from perfboard.plugins.importers.dates import read_date
from perfboard.plugins.importers.fields import case_name, count_of, find_commit, finite_numbers, result_with, text_of
from perfboard.plugins.importers.interface import Importer, Reading, Source
from perfboard.results import Better, Machine

_METRICS = {"second": ("time", "s"), "byte": ("memory", "B"), "integer": ("value", "count")}
_ARCHITECTURES = "x86_64", "aarch64", "arm64", "i686", "ppc64le", "s390x", "riscv64"


def recognises(source: Source) -> bool:
    rows = source.document["benchmarks"] if source.has("benchmarks") else None
    return isinstance(rows, list) and any(isinstance(row, dict) and "runs" in row for row in rows[:1])


def read(source: Source) -> Iterator[Reading]:
    """Yields the file's run, without warm-ups and calibration.

    pyperf keeps each piece of metadata at the outermost level to which it applies: the file, a benchmark or one
    process.
    """
    results, dates = [], []
    about: dict[str, Any] = {}
    for benchmark in source.document["benchmarks"]:
        runs = benchmark["runs"]
        levels = source.document, benchmark, *runs[:1]
        about = {
            k: v for level in levels for k, v in (level.get("metadata") or level.get("common_metadata") or {}).items()
        }
        dates += [
            read_date((run.get("metadata") or {}).get("date", about.get("date")), source.hints.day_first)
            for run in runs
        ]
        values = [number for run in runs for number in finite_numbers(*run.get("values", run.get("samples")) or ())]
        name, unit = _METRICS.get(about.get("unit", "second"), ("value", text_of(about.get("unit"))))
        metrics = [source.metric(name, values, unit, Better.LOWER)] if values else []
        results.append(result_with(case_name(source, text_of(about.get("name")) or source.unnamed), metrics))
    versions = {"python": text_of(about.get("python_version")).partition(" ")[0], "pyperf": about.get("perf_version")}
    yield Reading(
        results,
        find_commit(about),
        read_date(about.get("commit_date"), source.hints.day_first),
        min(filter(None, dates), default=None),
        _read_machine(about),
        text_of(about.get("commit_branch")) or None,
        packages={name: str(version) for name, version in versions.items() if version},
    )


def _read_machine(about: dict[str, Any]) -> Machine | None:
    platform, cores = text_of(about.get("platform")), count_of(about.get("cpu_count"))
    arch = next((name for name in _ARCHITECTURES if name in platform), "")
    cpu = text_of(about.get("cpu_model_name"))
    return Machine(cpu or "unknown CPU", cores, arch, platform.partition("-")[0]) if cpu or cores else None


IMPORTER = Importer("pyperf JSON", recognises, read)
