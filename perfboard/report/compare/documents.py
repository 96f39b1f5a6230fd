"""A comparison and its series as data, for `--format json` and the API."""

import json
from typing import Any

from perfboard.analysis.compare.commits import Comparison
from perfboard.analysis.series import Series, Verdict
from perfboard.results.json import plain


def comparison_document(comparison: Comparison) -> dict[str, Any]:
    return {
        "base": plain(comparison.base),
        "head": plain(comparison.head),
        "counts": {verdict.value: comparison.count(verdict) for verdict in Verdict},
        "rows": [
            series_document(row.series) | {k: v for k, v in plain(row).items() if k != "series"}
            for row in comparison.rows
        ],
        "outcomes": plain(comparison.outcomes),
    }


def series_document(series: Series) -> dict[str, Any]:
    fields: dict[str, Any] = plain(series)
    return {"series": fields.pop("id"), **fields, "params": json.loads(series.params)}
