"""What stands above a comparison's table, on the dashboard and in a file alike: its counts and its failures."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from dash import html

from perfboard.analysis.compare.commits import Comparison
from perfboard.analysis.series import Verdict
from perfboard.report import text
from perfboard.report.compare.lines import Line
from perfboard.ui import parts

LISTED_OUTCOMES = 5  # the others are folded


def counts(comparison: Comparison, lines: Sequence[Line], of_machines: bool = False) -> Any:
    """Between machines, nothing is worse or better."""
    benchmarks = Counter(verdict for line in lines for verdict in line.verdicts)
    metrics = Counter(row.verdict for row in comparison.rows)
    always = (Verdict.CHANGED,) if of_machines else (Verdict.WORSE, Verdict.BETTER)
    stats = [
        _count(verdict, metrics[verdict], benchmarks[verdict])
        for verdict in Verdict
        if metrics[verdict] or verdict in always
    ]
    if ratios := [row.ratio.value for row in comparison.rows if row.ratio and row.series.metric == "time"]:
        mean = text.times(statistics.geometric_mean(ratios))
        stats.append(parts.stat("Time, head / base", mean, f"geometric mean of {text.plural(len(ratios), 'time')}"))
    return html.Div(stats, className="stats")


def _count(verdict: Verdict, metrics: int, benchmarks: int) -> Any:
    detail = "metric" if metrics == 1 else "metrics"
    if metrics and verdict is not Verdict.SAME:
        detail += f", in {text.plural(benchmarks, 'benchmark')}"
    return parts.stat(verdict.title(), f"{text.MARKS[verdict]} {metrics:,}", detail, verdict if metrics else "")


def outcomes(comparison: Comparison) -> Any:
    said = [(outcome.status, text.with_reason(outcome.benchmark, outcome.reason)) for outcome in comparison.outcomes]
    body = [html.P([parts.badge(f"✗ {status}", "worse"), f" {reason}"]) for status, reason in said[:LISTED_OUTCOMES]]
    if rest := [f"{status}: {reason}" for status, reason in said[LISTED_OUTCOMES:]]:
        body.append(parts.folded(f"{len(rest):,} more", html.Pre("\n".join(rest), className="outcomes")))
    return parts.card("Not measured at the head", *body) if body else None
