"""Splits a run's results into columns of numbers and a layout, which holds everything but the numbers.

Runs that measured the same things share one layout. Nearly all the work of naming and storing results depends only on
the layout, so the importers and the store's writer do it once for many runs.
"""

import itertools
import operator
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from perfboard.results.json import digest
from perfboard.results.model import Result, require_unique

LAYOUTS_KEPT = 8  # an import alternates between shards, variants and machines
_result_fields = operator.attrgetter(
    "benchmark", "status", "reason", "version", "fingerprint", "compiler", "target", "threads"
)
_metric_fields = operator.attrgetter("name", "unit", "better", "exact", "gates")


class ResultLayout:
    """Holds the benchmarks, statuses and metrics of a run, in order. Ignore the values and samples of its `results`."""

    def __init__(self, results: Sequence[Result]) -> None:
        self.results = [replace(result, artifacts={}) if result.artifacts else result for result in results]
        self.identities = [result.identity for result in results]
        if len(set(self.identities)) < len(results):
            require_unique((" ".join(identity).strip() for identity in self.identities), "result")
        names = [metric.name for result in results for metric in result.metrics]
        self.digest = digest([self.identities, [(result.status, len(result.metrics)) for result in results], names])


@dataclass(frozen=True)
class ResultColumns:
    """Holds a run's results as a layout and flat columns. Iterating over it gives the results again."""

    layout: ResultLayout
    values: Sequence[float]  # the value of each metric of each result, in order
    samples: Sequence[tuple[float, ...]] = ()  # likewise; or empty, if no metric has any
    artifacts: Mapping[int, dict[str, str]] = field(default_factory=dict)  # by the result's position

    def __iter__(self) -> Iterator[Result]:
        values, samples = iter(self.values), iter(self.samples)
        for index, result in enumerate(self.layout.results):
            metrics = tuple(replace(m, value=next(values), samples=next(samples, ())) for m in result.metrics)
            yield replace(result, metrics=metrics, artifacts=self.artifacts.get(index, {}))


class LayoutCache:
    """Remembers the last few layouts, so that runs of the same shape get the same `ResultLayout` object."""

    def __init__(self) -> None:
        self._known = deque[tuple[object, ResultLayout]](maxlen=LAYOUTS_KEPT)

    def to_columns(self, results: Sequence[Result]) -> ResultColumns:
        """Splits results into columns and a layout. Raises ValueError if two results have the same identity."""
        per_result = [result.metrics for result in results]
        metrics = list(itertools.chain.from_iterable(per_result))
        params = repr([result.params for result in results])  # in which 1, 1.0 and True differ
        shape = (
            list(map(len, per_result)),
            params,
            list(map(_result_fields, results)),
            list(map(_metric_fields, metrics)),
        )
        layout = next((layout for known, layout in self._known if known == shape), None)
        if layout is None:
            layout = ResultLayout(results)
            self._known.appendleft((shape, layout))
        samples = [metric.samples for metric in metrics]
        artifacts = {index: result.artifacts for index, result in enumerate(results) if result.artifacts}
        return ResultColumns(layout, [metric.value for metric in metrics], samples if any(samples) else (), artifacts)
