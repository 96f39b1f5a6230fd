"""A comparison in words, the same in every format."""

from perfboard.analysis.compare.commits import Comparison, Row
from perfboard.analysis.series import Verdict
from perfboard.report import text

MACHINES = "This compares two machines. A difference in time says which is faster, and is not a regression."
WIDEST = 100  # an interval around no change whose ends are further apart than this factor says nothing


def sides(comparison: Comparison, machines: tuple[str, str] | None) -> str:
    base_machine, head_machine = machines or ("", "")
    return f"From {text.on(str(comparison.base), base_machine)} to {text.on(str(comparison.head), head_machine)}"


def tally(comparison: Comparison) -> str:
    counts = [f"{comparison.count(verdict)} {verdict}" for verdict in Verdict if comparison.count(verdict)]
    return ", ".join(counts) or "no metrics"


def values(row: Row) -> str:
    """Such as "4 → 2". An exact value that stayed is given once."""
    if row.base == row.head and row.series.exact:
        return text.quantity(row.head, row.series.unit)
    return " → ".join(value or "none" for value in text.before_and_after(row.base, row.head, row.series.unit))


def interval(row: Row) -> str:
    """Of its ratio, such as "(1.09x to 1.15x)". Empty if it has none."""
    if not row.ratio:
        return ""
    if row.verdict in (Verdict.UNDECIDED, Verdict.SAME) and row.ratio.high > WIDEST * row.ratio.low:
        return "(too noisy to tell)"
    return f"({text.times(row.ratio.low)} to {text.times(row.ratio.high)})"


def change(row: Row) -> str:
    """Its size and its interval. Empty if the value stayed."""
    size = text.change(row.base, row.head)
    return size and text.joined(size, interval(row), by=" ")


def marked_change(row: Row) -> str:
    """With its verdict's mark. Empty for an exact value that stayed."""
    if row.series.exact and row.base == row.head:
        return ""
    size = text.relative(row.base, row.head) or row.verdict
    return text.joined(text.MARKS[row.verdict], size, interval(row), by=" ")
