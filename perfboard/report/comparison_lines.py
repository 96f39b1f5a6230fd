"""Groups the rows of a comparison into the lines of a page's table: one for each benchmark, or one for each metric.

A *row* is one metric of one benchmark with its verdict, so a line may hold several. The dashboard's Compare page and
the HTML of `perfboard compare` both use it.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from perfboard.analysis.compare.model import Comparison, MetricRow
from perfboard.analysis.series import RANKS, Series, Verdict
from perfboard.report import comparison_text, text

# The metrics that have a column of their own, with its title.
MAIN_METRICS = {"time": "Time", "vector_factor": "Vector factor", "dispatches": "Dispatches"}


@dataclass(frozen=True, eq=False)
class TableLine:
    """Holds the rows that a page shows on one line.

    A benchmark that was timed on several machines has a line for each, and its exact metrics are on all of them.
    """

    setting: str  # its compiler, target and variant, and its machine if there are several
    rows: list[MetricRow]  # in the comparison's order, so the worst comes first
    cells: dict[str, MetricRow]  # its rows of the main metrics, by metric

    @property
    def series(self) -> Series:
        return self.rows[0].series

    @property
    def verdict(self) -> Verdict:
        return self.rows[0].verdict

    @property
    def verdicts(self) -> set[Verdict]:
        """Returns the verdicts of its metrics, with "same" only if all of them are the same."""
        return {row.verdict for row in self.rows} - {Verdict.SAME} or {Verdict.SAME}

    @property
    def others(self) -> list[MetricRow]:
        """Returns the rows that have no column of their own."""
        return [row for row in self.rows if self.cells.get(row.series.metric) is not row]

    @property
    def size(self) -> float:
        """Returns the largest relative change among the metrics that have the line's verdict."""
        return max(abs(relative_change(row)) for row in self.rows if row.verdict is self.verdict)


def by_benchmark(comparison: Comparison) -> list[TableLine]:
    """Returns a line for each benchmark, sorted by verdict and then largest change first."""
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
    return _sort_lines(found)


def by_metric(comparison: Comparison) -> list[TableLine]:
    """Returns a line for each metric, in the same order as `by_benchmark`."""
    several = comparison_text.has_several_machines(comparison)
    return _sort_lines(TableLine(text.full_setting(row.series, several), [row], {}) for row in comparison.rows)


def _sort_lines(found: Iterable[TableLine]) -> list[TableLine]:
    return sorted(found, key=lambda line: (RANKS[line.verdict], 0 if line.verdict is Verdict.SAME else -line.size))


def _place(series: Series) -> tuple[str, int]:
    return series.machine, series.threads


def relative_change(row: MetricRow) -> float:
    """Returns the change as a fraction of the base. It is infinite from zero, and zero if a side has no value."""
    if row.base is None or row.head is None or row.base == row.head:
        return 0.0
    return (row.head - row.base) / abs(row.base) if row.base else row.head * float("inf")
