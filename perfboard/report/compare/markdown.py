"""A comparison as a Markdown table."""

from collections.abc import Sequence

from perfboard.analysis.compare.commits import Comparison, Row
from perfboard.analysis.series import Verdict
from perfboard.report import text
from perfboard.report.compare import words
from perfboard.report.compare.lines import MAIN_METRICS, Line
from perfboard.report.markdown import bullets, code, prose, table


def comparison_markdown(comparison: Comparison, lines: Sequence[Line], machines: tuple[str, str] | None) -> str:
    """Of the other metrics, it names those that changed; all of them, if there is no main one."""
    has_main = any(line.cells for line in lines)
    headers = "Verdict", "Benchmark", "On", *MAIN_METRICS.values(), "Other metrics" if has_main else "Metric"
    blocks = (
        f"{prose(words.sides(comparison, machines))}. Metrics: {words.tally(comparison)}.",
        words.MACHINES if machines else "",
        bullets([f"{o.status}: {code(text.with_reason(o.benchmark, o.reason))}" for o in comparison.outcomes]),
        table(headers, [_row(line, has_main) for line in lines], ()),
    )
    return text.joined(*blocks, by="\n\n") + "\n"


def _row(line: Line, only_changed: bool) -> list[str]:
    main = (_cell(line.cells[metric]) if metric in line.cells else "" for metric in MAIN_METRICS)
    others = (row for row in line.others if not only_changed or row.verdict is not Verdict.SAME)
    rest = "; ".join(f"{code(row.series.metric)} {_cell(row)}" for row in others)
    return [text.verdict_label(line.verdict), code(line.series.benchmark), code(line.setting), *main, rest]


def _cell(row: Row) -> str:
    return text.joined(prose(words.values(row)), words.marked_change(row), by=" ")  # a unit is the user's text
