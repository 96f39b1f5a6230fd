"""A comparison in a terminal."""

from rich.console import Console
from rich.text import Text

from perfboard.analysis.compare.commits import Comparison, Row
from perfboard.analysis.series import Verdict
from perfboard.report import text
from perfboard.report.compare import words
from perfboard.report.terminal import VERDICT_STYLES, plain_text, print_table

_HEADERS = "", "benchmark", "on", "metric", "base", "head", "change", "note"


def print_comparison(console: Console, comparison: Comparison, everything: bool) -> None:
    """`everything` adds the metrics that stayed the same."""
    for label, side in ("base", comparison.base), ("head", comparison.head):
        console.print(plain_text(f"{label}  {side}  {side.commit.subject if side.commit else ''}"))
    shown = [row for row in comparison.rows if everything or row.verdict is not Verdict.SAME]
    print_table(console, _HEADERS, [_cells(row) for row in shown])
    for outcome in comparison.outcomes:
        console.print(plain_text(f"{outcome.status}: {text.with_reason(outcome.benchmark, outcome.reason)}", "red"))
    hint = " (--all lists those too)" if len(shown) < len(comparison.rows) else ""
    console.print(words.tally(comparison) + hint)


def _cells(row: Row) -> list[Text]:
    series = row.series
    verdict = plain_text(text.verdict_label(row.verdict), VERDICT_STYLES.get(row.verdict, ""))
    base, head = text.before_and_after(row.base, row.head, series.unit)
    cells = series.benchmark, text.setting(series), series.metric, base, head, words.change(row), row.note
    return [verdict, *map(plain_text, cells)]
