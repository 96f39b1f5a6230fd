"""Turns comparisons, alerts and bisections into the JSON documents of `--format json` and the API.

A check is saved in a versioned format of its own, which `check_file` defines.
"""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from perfboard.analysis.check.bisection import Bisection, BisectionStep
from perfboard.analysis.compare.model import Comparison, MetricRow, Reportable, unwrap
from perfboard.analysis.project import Project
from perfboard.analysis.series import Series, Verdict
from perfboard.analysis.views.history import Regression
from perfboard.analysis.why.explanations import Why
from perfboard.report.check_file import check_document
from perfboard.report.explanations import bisection_reasons, reasons_for
from perfboard.results.alerts import Alert, Finding, State
from perfboard.results.json import to_jsonable


def to_json(found: Reportable) -> str:
    """Returns a check's saved report, or a comparison's document, as text."""
    comparison, check = unwrap(found)
    document = check_document(check) if check else comparison_document(comparison)
    # Printed to a CI log, ##[ would be a command to the runner. The reader of a saved report refuses NaN.
    return json.dumps(document, indent=2, allow_nan=not check).replace("##[", "##\\u005b") + "\n"


def comparison_document(comparison: Comparison) -> dict[str, Any]:
    """Returns a comparison of stored runs, as `perfboard compare` and `GET /compare` give it."""
    counts = Counter(row.verdict for row in comparison.rows)
    row_fields = "base", "head", "verdict", "ratio", "note", "is_lost"
    outcomes = [
        {"benchmark": event.benchmark, "status": event.head_status, "reason": event.reason}
        for event in comparison.events
    ]
    return {
        **_fields(comparison, "base", "head"),
        "counts": {verdict.value: counts[verdict] for verdict in Verdict},
        "rows": [series_document(row.series) | _fields(row, *row_fields) for row in comparison.rows],
        "outcomes": to_jsonable(outcomes),
    }


def series_document(series: Series) -> dict[str, Any]:
    """Returns the fields of a series, with its id under "series" and its parameters as an object."""
    fields: dict[str, Any] = to_jsonable(series)
    return {"series": fields.pop("id"), **fields, "params": json.loads(series.params)}


def regressions_document(regressions: Sequence[Regression]) -> list[dict[str, Any]]:
    """Returns each commit that made something worse, with its changes."""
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
    """Returns a listing of the `listed` alerts, with counts by state over all `known` ones."""
    return {
        "project": project.name,
        "branch": project.branch,
        "counts": {state.value: sum(alert.state is state for alert in known) for state in State},
        "alerts": [alert_document(project, alert) for alert in listed],
        "unstable": [_finding(project, finding) for finding in unstable],
    }


def alert_document(project: Project, alert: Alert, why: Why | None = None) -> dict[str, Any]:
    """Returns one alert with its findings and candidate commits, and its explanation if `why` is given."""
    between = project.between(alert.since, alert.until)
    return {
        **_fields(alert, "id", "state", "certainty", "kinds", "note", "link"),
        "commit": to_jsonable(project.commits[alert.commit]),
        **_fields(alert, "since", "until", "undone_by", "withdrawn", "fingerprint"),
        "triage": [
            {name: to_jsonable(value) for name, value in vars(entry).items() if name != "covers"}
            for entry in alert.triage
        ],
        "candidates": [{"sha": commit.sha, "measured": commit.sha in project.positions} for commit in between],
        "findings": [_finding(project, finding) for finding in alert.findings],
        **({"why": _why(why)} if why else {}),
    }


_INTERNAL_FIELDS = "track", "label", "series", "successors"


def _finding(project: Project, finding: Finding) -> dict[str, Any]:
    """Returns a finding with the fields of its series. One without a series names its benchmark or its machine."""
    fields = {name: value for name, value in vars(finding).items() if name not in _INTERNAL_FIELDS}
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


def bisection_document(found: Bisection) -> dict[str, Any]:
    return {
        "commit": found.culprit and found.culprit.sha,
        **_fields(found, "culprit", "benchmark", "good", "candidates", "problem", "failure"),
        "change": _change(found.change),
        "explanation": bisection_reasons(found),
        **_fields(found, "difference", "files", "notes"),
        "steps": [_step(step) for step in found.steps],
    }


def _step(step: BisectionStep) -> dict[str, Any]:
    verdict = step.verdict
    return {"commit": step.commit.sha, "mark": verdict.mark, "change": _change(verdict.change), "why": verdict.why}


def _change(row: MetricRow | None) -> dict[str, Any] | None:
    names = "metric", "target", "unit", "exact", "base", "head", "verdict", "ratio", "pairs"
    return _fields(row, *names) if row else None


def _fields(source: object, *names: str) -> dict[str, Any]:
    """Returns the named attributes in JSON's types."""
    return {name: to_jsonable(getattr(source, name)) for name in names}
