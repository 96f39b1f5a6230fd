"""Checks the flags of `perfboard import`, and applies the units and directions that they give to a file's results.

A metric's *direction* says whether lower or higher values are better.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from perfboard.config import Config
from perfboard.errors import PerfboardError
from perfboard.plugins.importers.column_names import ROLES
from perfboard.plugins.importers.commits import commit_name, is_hash
from perfboard.plugins.importers.dates import read_date
from perfboard.plugins.importers.interface import Hints, Source
from perfboard.plugins.importers.units import in_base_unit, infer_direction
from perfboard.policy import matches
from perfboard.results import Better, Machine, Metric, Result
from perfboard.runner.git import commands
from perfboard.runner.machine import this_machine


@dataclass(frozen=True)
class ImportFlags:
    """Holds what the user says about all the files of an import, which outranks what the files say."""

    project: str | None = None
    commit: str | None = None
    date: datetime | None = None
    branch: str | None = None
    machine: Machine | None = None
    variant: str | None = None
    ignore_dirty: bool = False
    better: tuple[tuple[str, Better], ...] = ()  # each with a pattern for metrics or benchmarks
    units: tuple[tuple[str, str], ...] = ()
    hints: Hints = field(default_factory=Hints)

    def apply(self, results: Sequence[Result], source: Source, guessed: set[str]) -> tuple[Result, ...]:
        """Returns the results with `--unit` and `--better` applied.

        Metrics whose direction is still only assumed are added to `guessed`.
        """
        if not self.better and not self.units:
            if source._guessed:
                guessed.update(_label(m, r) for r in results for m in r.metrics if _is_guess(m, source))
            return tuple(results)
        return tuple(
            dataclasses.replace(
                result, metrics=tuple(self._apply_to_metric(m, result, source, guessed) for m in result.metrics)
            )
            for result in results
        )

    def _apply_to_metric(self, metric: Metric, result: Result, source: Source, guessed: set[str]) -> Metric:
        def covers(pattern: str) -> bool:
            return any(matches(pattern.lower(), name.lower()) for name in (metric.name, result.benchmark))

        better = next((better for pattern, better in reversed(self.better) if covers(pattern)), None)
        if better:
            gates = better is not Better.NEITHER and (metric.gates or metric.better is Better.NEITHER)
            metric = dataclasses.replace(metric, better=better, gates=gates)
        is_guess = not better and _is_guess(metric, source)
        if not metric.unit and (unit := next((unit for pattern, unit in reversed(self.units) if covers(pattern)), "")):
            base, convert = in_base_unit(unit)
            samples = tuple(map(convert, metric.samples))
            metric = dataclasses.replace(metric, value=convert(metric.value), unit=base, samples=samples)
            if is_guess and (by_unit := infer_direction("", base)):
                return dataclasses.replace(metric, better=by_unit)
        if is_guess:
            guessed.add(_label(metric, result))
        return metric


def _is_guess(metric: Metric, source: Source) -> bool:
    return metric.name in source._guessed and metric.better is Better.LOWER


def _label(metric: Metric, result: Result) -> str:
    """Returns the name by which `--better` can address a metric."""
    return result.benchmark.partition("[")[0] if metric.name == "value" else metric.name


def parse_hints(
    benchmark: str | None, day_first: bool | None, decimal_comma: bool | None, columns: Iterable[str]
) -> Hints:
    """Checks the flags that say how to read a file. `columns` holds each `--column NAME=ROLE`."""
    roles = {name: role.lower() for name, role in map(_split_assignment, columns)}
    for name, role in roles.items():
        if name == "*" or role not in ROLES:
            raise PerfboardError(f"--column takes NAME=ROLE, where the role is one of {', '.join(ROLES)}")
    return Hints(benchmark, day_first, decimal_comma, roles)


def parse_flags(
    config: Config,
    hints: Hints,
    commit: str | None,
    date: str | None,
    machine: str | None,
    better: Iterable[str],
    units: Iterable[str],
) -> ImportFlags:
    """Checks the flags that describe the runs, so that a mistake is reported before any file is read."""
    try:
        when = read_date(date, hints.day_first)
    except ValueError as error:
        raise PerfboardError(f"--date: {error}") from None
    ways = [(name, way.lower()) for name, way in map(_split_assignment, better)]
    if wrong := [way for _, way in ways if way not in list(Better)]:
        raise PerfboardError(f"--better takes {', '.join(Better)}, or NAME= before one of them; not {wrong[0]!r}")
    return ImportFlags(
        commit=None if commit is None else _resolve_commit(config, commit, when is not None),
        date=when,
        machine=this_machine() if machine == "this" else Machine(machine, 0, "", "") if machine else None,
        better=tuple((name, Better(way)) for name, way in ways),
        units=tuple(map(_split_assignment, units)),
        hints=hints,
    )


def _split_assignment(text: str) -> tuple[str, str]:
    """Splits NAME=VALUE. A bare VALUE gets the name "*", which matches everything."""
    name, _, value = text.rpartition("=")
    return name.strip() or "*", value.strip()


def _resolve_commit(config: Config, given: str, is_dated: bool) -> str:
    """Resolves `--commit`. A name that git does not know may be a typing error, so it is a label only with `--date`."""
    name = commit_name(commands.resolve(config.root, given) or given)
    if name is None or not (is_hash(name) or is_dated):
        advice = "; with --date, it is taken as a label" if name else ""
        raise PerfboardError(f"--commit {given!r} is not a hash, or a revision of a repository here{advice}")
    return name
