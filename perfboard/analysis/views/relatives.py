"""The series that belong beside one: its versions, its benchmark's other metrics, and the same case elsewhere."""

import json
from collections.abc import Iterable

from perfboard.analysis.project import Project
from perfboard.analysis.series import Series, result_key

_SETTINGS = "target", "compiler"  # the parameters that say where a case runs, not what it is


def versions(project: Project, series: Series) -> list[Series]:
    """Itself among them, oldest first."""
    same = {other for other in _named_like(project, series) if other.lineage == series.lineage}
    return sorted(same, key=lambda other: (other.version, other.id))


def other_metrics(project: Project, series: Series) -> list[Series]:
    """One series of each metric of the benchmark, itself among them; from its own machine, if there is a choice."""
    same = [other for other in _named_like(project, series) if result_key(other) == result_key(series)]
    same.sort(key=lambda other: (other == series, other.machine == series.machine, other.version, other.id))
    return sorted({other.metric: other for other in same}.values(), key=lambda other: (other.exact, other.metric))


def elsewhere(project: Project, series: Series) -> list[Series]:
    """The newest version of the same case and metric for each other target, compiler, variant and machine."""
    measure, case = (series.metric, series.unit), _case(series)
    same = (other for other in _named_like(project, series) if (other.metric, other.unit) == measure)
    newest = {o.lineage: o for o in sorted(same, key=lambda other: other.version) if _case(o) == case}
    return sorted((o for lineage, o in newest.items() if lineage != series.lineage), key=lambda other: other.order)


def _named_like(project: Project, series: Series) -> Iterable[Series]:
    function = series.benchmark.partition("[")[0]
    return (other for other in project.series.values() if other.benchmark.partition("[")[0] == function)


def _case(series: Series) -> object:
    """Its parameters, and the words of its pytest id, without those that name a target or a compiler."""
    params, settings = json.loads(series.params), [series.target, series.compiler]
    own = {name: value for name, value in params.items() if name not in _SETTINGS and value not in settings}
    words = f"-{series.benchmark.partition('[')[2].removesuffix(']')}-"
    for setting in filter(None, [*(str(params[name]) for name in params.keys() - own.keys()), *settings]):
        words = words.replace(f"-{setting}-", "-", 1)
    return own, words.strip("-")
