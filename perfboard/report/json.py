"""A comparison and its series as data, for `--format json` and the API."""

import json
from collections.abc import Sequence
from typing import Any

from perfboard.analysis.compare.commits import Comparison
from perfboard.analysis.project import Project
from perfboard.analysis.series import Series, Verdict
from perfboard.analysis.views.history import Regression
from perfboard.analysis.why.explanations import Why
from perfboard.report.explanations import reasons_for
from perfboard.results.alerts import Alert, Finding, State
from perfboard.results.json import to_jsonable


def comparison_document(comparison: Comparison) -> dict[str, Any]:
    return {
        "base": to_jsonable(comparison.base),
        "head": to_jsonable(comparison.head),
        "counts": {verdict.value: comparison.count(verdict) for verdict in Verdict},
        "rows": [
            series_document(row.series) | {k: v for k, v in to_jsonable(row).items() if k != "series"}
            for row in comparison.rows
        ],
        "outcomes": to_jsonable(comparison.outcomes),
    }


def series_document(series: Series) -> dict[str, Any]:
    fields: dict[str, Any] = to_jsonable(series)
    return {"series": fields.pop("id"), **fields, "params": json.loads(series.params)}


def regressions_document(regressions: Sequence[Regression]) -> list[dict[str, Any]]:
    return [
        {
            "commit": to_jsonable(regression.commit),
            "undone_by": regression.undone_by and regression.undone_by.sha,
            "changes": [series_document(c.series) | {"before": c.before, "after": c.after} for c in regression.changes],
        }
        for regression in regressions
    ]


def alerts_document(
    project: Project, known: Sequence[Alert], listed: Sequence[Alert], unstable: Sequence[Finding]
) -> dict[str, Any]:
    return {
        "project": project.name,
        "branch": project.branch,
        "counts": {state.value: sum(alert.state is state for alert in known) for state in State},
        "alerts": [alert_document(project, alert) for alert in listed],
        "unstable": [_finding(project, finding) for finding in unstable],
    }


def alert_document(project: Project, alert: Alert, why: Why | None = None) -> dict[str, Any]:
    between = project.between(alert.since, alert.until)
    return {
        **{name: to_jsonable(getattr(alert, name)) for name in ("id", "state", "certainty", "kinds", "note", "link")},
        "commit": to_jsonable(project.commits[alert.commit]),
        **{
            name: to_jsonable(getattr(alert, name))
            for name in ("since", "until", "undone_by", "withdrawn", "fingerprint")
        },
        "triage": [
            {name: to_jsonable(value) for name, value in vars(entry).items() if name != "covers"}
            for entry in alert.triage
        ],
        "candidates": [{"sha": commit.sha, "measured": commit.sha in project.positions} for commit in between],
        "findings": [_finding(project, finding) for finding in alert.findings],
        **({"why": _why(why)} if why else {}),
    }


def _finding(project: Project, finding: Finding) -> dict[str, Any]:
    fields = {name: value for name, value in vars(finding).items() if name not in ("track", "label", "series")}
    if finding.series is not None:
        return fields | series_document(project.series[finding.series]) | {"only_on": finding.label}
    return fields | {"benchmark" if finding.before is None else "machine": finding.label, "variant": finding.variant}


def _why(why: Why) -> dict[str, Any]:
    return {
        "benchmarks": [
            {
                **{name: getattr(found.series[0], name) for name in ("benchmark", "target", "variant")},
                "base": found.base.sha,
                "head": found.head.sha,
                "benchmark_edited": found.benchmark_edited,
                "summary": reasons_for(found),
                **to_jsonable(found.difference),
            }
            for found in why.explanations
        ],
        "unexplained": why.unexplained,
        "packages": {name: {"before": old, "after": new} for name, (old, new) in why.suspects.packages.items()},
        "facts": {name: {"before": old, "after": new} for name, (old, new) in why.suspects.facts.items()},
        "machines": [{"before": to_jsonable(old), "after": to_jsonable(new)} for old, new in why.suspects.machines],
    }
