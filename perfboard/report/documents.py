"""Comparisons, regressions and runs as data for `--format json`."""

import json
from collections.abc import Sequence
from typing import Any

from perfboard.analysis.compare import Comparison
from perfboard.analysis.history import Regression
from perfboard.analysis.verdicts import Series, Verdict
from perfboard.results.runfile import plain


def comparison_document(comparison: Comparison) -> dict[str, Any]:
    return {
        "base": plain(comparison.base),
        "head": plain(comparison.head),
        "counts": {verdict.value: comparison.count(verdict) for verdict in Verdict},
        "rows": [
            _series(row.series) | {k: v for k, v in plain(row).items() if k != "series"} for row in comparison.rows
        ],
        "outcomes": plain(comparison.outcomes),
    }


def regressions_document(regressions: Sequence[Regression]) -> list[dict[str, Any]]:
    return [
        {
            "commit": plain(regression.commit),
            "undone_by": regression.undone_by and regression.undone_by.sha,
            "changes": [_series(c.series) | {"before": c.before, "after": c.after} for c in regression.changes],
        }
        for regression in regressions
    ]


def _series(series: Series) -> dict[str, Any]:
    fields: dict[str, Any] = plain(series)
    return {"series": fields.pop("id"), **fields, "params": json.loads(series.params)}
