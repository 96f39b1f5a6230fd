"""What the user says about a batch of files, which outranks what they say themselves."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from perfboard.plugins.importers.interface import Hints, Source
from perfboard.plugins.importers.parsing.units import direction, in_base_unit
from perfboard.policy import matches
from perfboard.results import Better, Machine, Metric, Result


@dataclass(frozen=True)
class Flags:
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

    def adjusted(self, results: Sequence[Result], source: Source, guessed: set[str]) -> tuple[Result, ...]:
        """With the units and directions that were given. `guessed` gains the metrics whose direction is still open."""
        if not self.better and not self.units:
            if source._guessed:
                guessed.update(_label(m, r) for r in results for m in r.metrics if _is_guess(m, source))
            return tuple(results)
        return tuple(
            dataclasses.replace(result, metrics=tuple(self._metric(m, result, source, guessed) for m in result.metrics))
            for result in results
        )

    def _metric(self, metric: Metric, result: Result, source: Source, guessed: set[str]) -> Metric:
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
            if is_guess and (by_unit := direction("", base)):
                return dataclasses.replace(metric, better=by_unit)
        if is_guess:
            guessed.add(_label(metric, result))
        return metric


def _is_guess(metric: Metric, source: Source) -> bool:
    return metric.name in source._guessed and metric.better is Better.LOWER


def _label(metric: Metric, result: Result) -> str:
    """By which `--better` can name it."""
    return result.benchmark.partition("[")[0] if metric.name == "value" else metric.name
