"""Imports the simplest JSON that a script can write: `metrics` by name, or `benchmarks` that each have such metrics."""

from collections.abc import Iterator
from typing import Any

from perfboard.plugins.importers.dates import read_date
from perfboard.plugins.importers.fields import find_commit
from perfboard.plugins.importers.interface import Importer, Reading, Source
from perfboard.results import Better, Metric, Result, Status

SMALLEST_EXAMPLE = '{"metrics": {"NAME": NUMBER}}'
_DEFAULTS = {"unit": "", "better": "lower", "exact": False}


def recognises(source: Source) -> bool:
    return source.has("metrics") or (source.has("benchmarks") and isinstance(source.document["benchmarks"], dict))


def read(source: Source) -> Iterator[Reading]:
    document, results = source.document, []
    if source.has("metrics", "benchmarks"):
        raise ValueError("it has both metrics and benchmarks; give one")
    benchmarks = {source.unnamed: document["metrics"]} if "metrics" in document else document["benchmarks"]
    for name, metrics in benchmarks.items():
        if not isinstance(metrics, dict) or not metrics:
            raise ValueError(f"{name} needs an object with its metrics by name")
        results.append(Result(name, Status.OK, metrics=tuple(_read_metric(*entry) for entry in metrics.items())))
    yield Reading(results, find_commit(document), read_date(document.get("date"), source.hints.day_first))


def _read_metric(name: str, given: Any) -> Metric:
    """Reads a metric that is a number, a list of samples, or an object with such a `value`."""
    fields = _DEFAULTS | (given if isinstance(given, dict) else {"value": given})
    if unknown := fields.keys() - {"value", *_DEFAULTS}:
        raise ValueError(f"metric {name} has no field {min(unknown)}; it has value, {', '.join(_DEFAULTS)}")
    value: Any = fields.get("value")
    values = value if isinstance(value, list) else [value]
    if not all(type(number) in (int, float) for number in values):
        raise ValueError(f"metric {name} needs a number or a list of numbers as its value")
    unit, exact = fields["unit"], fields["exact"]
    if not isinstance(unit, str) or not isinstance(exact, bool) or fields["better"] not in list(Better):
        raise ValueError(f"metric {name}: unit is text, exact is true or false, better is one of {', '.join(Better)}")
    better = Better(str(fields["better"]))
    if not exact:
        return Metric.sampled(name, values, unit, better, better is not Better.NEITHER)
    if len(set(values)) != 1:
        raise ValueError(f"metric {name} is exact, so it needs one value, not {len(set(values))} different ones")
    return Metric(name, float(values[0]), unit, better, True, better is not Better.NEITHER)


IMPORTER = Importer("plain JSON", recognises, read)
