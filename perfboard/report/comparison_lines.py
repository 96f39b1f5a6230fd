"""Groups the rows of a comparison into lines: one to each benchmark, or one to each metric."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from perfboard.analysis.compare.model import Comparison, MetricRow
from perfboard.analysis.series import RANKS, Series, Verdict
from perfboard.report import text

MAIN_METRICS = {"time": "Time", "vector_factor": "Vector factor", "dispatches": "Dispatches"}


@dataclass(frozen=True, eq=False)
class TableLine:
    """A benchmark that was timed on several machines has a line for each, and its exact metrics are on all of them."""

    setting: str
    rows: list[MetricRow]  # in the comparison's order, so the gravest comes first
    cells: dict[str, MetricRow]  # those of MAIN_METRICS that it has

    @property
    def series(self) -> Series:
        return self.rows[0].series

    @property
    def verdict(self) -> Verdict:
        return self.rows[0].verdict

    @property
    def verdicts(self) -> set[Verdict]:
        """Those of its metrics; but it is the same only if all of them are."""
        return {row.verdict for row in self.rows} - {Verdict.SAME} or {Verdict.SAME}

    @property
    def others(self) -> list[MetricRow]:
        return [row for row in self.rows if self.cells.get(row.series.metric) is not row]

    @property
    def size(self) -> float:
        """The largest change among the metrics that have its verdict."""
        return max(abs(relative_change(row)) for row in self.rows if row.verdict is self.verdict)


def by_benchmark(comparison: Comparison) -> list[TableLine]:
    """Changed ones first, and the largest change first among those of one verdict."""
    groups = defaultdict[tuple[object, ...], list[MetricRow]](list)
    for row in comparison.rows:
        groups[row.series.subject, row.series.compiler, row.series.target].append(row)
    found = []
    for rows in groups.values():
        places = sorted({_place(row.series) for row in rows if not row.series.exact}) or [("", 0)]
        for place in places:
            own = [row for row in rows if row.series.exact or _place(row.series) == place]
            cells = {row.series.metric: row for row in reversed(own) if row.series.metric in MAIN_METRICS}
            timed = next((row.series for row in own if not row.series.exact), own[0].series)
            found.append(TableLine(text.full_setting(timed, with_machine=len(places) > 1), own, cells))
    return _ranked(found)


def by_metric(comparison: Comparison) -> list[TableLine]:
    """In the same order."""
    several = len({_place(row.series) for row in comparison.rows if not row.series.exact}) > 1
    return _ranked(TableLine(text.full_setting(row.series, several), [row], {}) for row in comparison.rows)


def _ranked(found: Iterable[TableLine]) -> list[TableLine]:
    return sorted(found, key=lambda line: (RANKS[line.verdict], 0 if line.verdict is Verdict.SAME else -line.size))


def _place(series: Series) -> tuple[str, int]:
    return series.machine, series.threads


def relative_change(row: MetricRow) -> float:
    """As a share of the base: infinite from zero, and zero if a side has no value."""
    if row.base is None or row.head is None or row.base == row.head:
        return 0.0
    return (row.head - row.base) / abs(row.base) if row.base else row.head * float("inf")
