"""A comparison as CSV."""

import csv
import io
from collections.abc import Iterable
from typing import Any

from perfboard.analysis.compare.commits import Comparison, Row
from perfboard.report.escaping import escape_formula

COLUMNS = (
    *("benchmark", "metric", "verdict", "base", "head", "unit", "ratio", "ratio_low", "ratio_high", "note"),
    *("compiler", "target", "variant", "machine", "threads", "params", "version", "base_commit", "head_commit"),
)


def to_csv(comparison: Comparison, rows: Iterable[Row]) -> str:
    """One record to each metric, in its stored unit, and one to each benchmark that failed or was skipped."""
    file = io.StringIO()
    writer = csv.DictWriter(file, COLUMNS, extrasaction="ignore")
    writer.writeheader()
    sides = {"base_commit": comparison.base.commit, "head_commit": comparison.head.commit}
    commits = {name: commit and commit.sha for name, commit in sides.items()}
    outcomes = ({"benchmark": o.benchmark, "verdict": o.status, "note": o.reason} for o in comparison.outcomes)
    records: list[dict[str, Any]] = [*outcomes, *map(_record, rows)]
    for record in records:
        writer.writerow({name: escape_formula(v) if isinstance(v, str) else v for name, v in record.items()} | commits)
    return file.getvalue()


def _record(row: Row) -> dict[str, object]:
    ratio = row.head / row.base if row.base and row.head is not None else None
    interval = {"ratio_low": row.ratio.low, "ratio_high": row.ratio.high} if row.ratio else {}
    return vars(row.series) | vars(row) | {"ratio": ratio} | interval
