"""Writes a comparison or a check as CSV. For the CSV of whole runs, see `export`."""

import csv
import io
from collections.abc import Iterable
from typing import Any

from perfboard.analysis.compare.model import BenchmarkEvent, MetricRow, Reportable, unwrap
from perfboard.report import comparison_text
from perfboard.report.escaping import escape_controls, escape_formula

COLUMNS = (
    *("benchmark", "metric", "verdict", "base", "head", "unit", "ratio", "ratio_low", "ratio_high", "note"),
    *("compiler", "target", "variant", "machine", "threads", "params", "version", "base_commit", "head_commit"),
)


def to_csv(found: Reportable, rows: Iterable[MetricRow] | None = None) -> str:
    """Returns a record for each event, then one for each of `rows`, by default all. Values are in their stored unit."""
    comparison, _ = unwrap(found)
    base, head = comparison.base.commit, comparison.head.commit
    commits = {"base_commit": base and base.sha, "head_commit": head and head.sha}
    records = [_event_record(event) for event in comparison.events]
    records += [_row_record(row) for row in (comparison.rows if rows is None else rows)]

    file = io.StringIO()
    writer = csv.DictWriter(file, COLUMNS, extrasaction="ignore")
    writer.writeheader()
    for record in records:
        writer.writerow({column: _cell(value) for column, value in record.items()} | commits)
    return file.getvalue()


def _event_record(event: BenchmarkEvent) -> dict[str, Any]:
    verdict = event.head_status or event.kind
    return {"benchmark": event.benchmark, "verdict": verdict, "note": comparison_text.event_reason(event)}


def _row_record(row: MetricRow) -> dict[str, Any]:
    record = vars(row.series) | {"verdict": row.verdict, "base": row.base, "head": row.head}
    record["note"] = comparison_text.note(row)
    if row.base and row.head is not None:
        record["ratio"] = row.head / row.base
    if row.ratio:
        record |= {"ratio_low": row.ratio.low, "ratio_high": row.ratio.high}
    return record


def _cell(value: object) -> object:
    return escape_controls(escape_formula(value)) if isinstance(value, str) else value
