"""A run's results as columns of numbers beside a layout, which runs that measured the same things share.

Nearly all the work of naming and storing results depends only on the layout, and so is done once for many runs.
"""

import itertools
import operator
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from perfboard.results.json import digest
from perfboard.results.model import Result, require_unique

LAYOUTS_KEPT = 8  # shards, variants and machines take turns
_of_result = operator.attrgetter(
    "benchmark", "status", "reason", "version", "fingerprint", "compiler", "target", "threads"
)
_of_metric = operator.attrgetter("name", "unit", "better", "exact", "gates")


class ResultLayout:
    """The values, samples and artifacts of its `results` mean nothing."""

    def __init__(self, results: Sequence[Result]) -> None:
        self.results = [replace(result, artifacts={}) if result.artifacts else result for result in results]
        self.identities = [result.identity for result in results]
        if len(set(self.identities)) < len(results):
            require_unique((" ".join(identity).strip() for identity in self.identities), "result")
        names = [metric.name for result in results for metric in result.metrics]
        self.digest = digest([self.identities, [(result.status, len(result.metrics)) for result in results], names])


@dataclass(frozen=True)
class ResultColumns:
    layout: ResultLayout
    values: Sequence[float]  # of each metric of each result, in order
    samples: Sequence[tuple[float, ...]] = ()  # likewise; or empty, if no metric has any
    artifacts: Mapping[int, dict[str, str]] = field(default_factory=dict)  # by the result's place

    def __iter__(self) -> Iterator[Result]:
        values, samples = iter(self.values), iter(self.samples)
        for place, result in enumerate(self.layout.results):
            metrics = tuple(replace(m, value=next(values), samples=next(samples, ())) for m in result.metrics)
            yield replace(result, metrics=metrics, artifacts=self.artifacts.get(place, {}))


class LayoutCache:
    """The last few that were met."""

    def __init__(self) -> None:
        self._known = deque[tuple[object, ResultLayout]](maxlen=LAYOUTS_KEPT)

    def to_columns(self, results: Sequence[Result]) -> ResultColumns:
        """Raises ValueError if two results are of the same thing."""
        of_each = [result.metrics for result in results]
        metrics = list(itertools.chain.from_iterable(of_each))
        params = repr([result.params for result in results])  # in which 1, 1.0 and True differ
        shape = list(map(len, of_each)), params, list(map(_of_result, results)), list(map(_of_metric, metrics))
        if (layout := next((layout for known, layout in self._known if known == shape), None)) is None:
            self._known.appendleft((shape, layout := ResultLayout(results)))
        samples = [metric.samples for metric in metrics]
        artifacts = {place: result.artifacts for place, result in enumerate(results) if result.artifacts}
        return ResultColumns(layout, [metric.value for metric in metrics], samples if any(samples) else (), artifacts)
