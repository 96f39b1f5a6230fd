"""Writes and reads a check's saved report: the versioned JSON of `perfboard check --json`.

The `_Saved` classes are the file's schema, and their field names are its keys. They are kept apart from the model so
that the model can change while the file does not. A file that is read may come from a stranger's pull request, so it
is validated strictly.
"""

import json
import math
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perfboard.analysis.compare.model import (
    BenchmarkEvent,
    Cause,
    CheckResult,
    Comparison,
    ComparisonSide,
    EventKind,
    MetricRow,
)
from perfboard.analysis.series import Series, Verdict
from perfboard.analysis.why.suspects import Suspects
from perfboard.detect.two_sample import Ratio
from perfboard.errors import PerfboardError
from perfboard.report import comparison_text
from perfboard.report.escaping import one_line
from perfboard.results import Better, Commit
from perfboard.results.json import to_jsonable
from perfboard.results.runfile import RunFileError, first_error, read_json_bytes, validator_for

FORMAT = "perfboard-check"
VERSION = 1
MAX_BYTES = 64 << 20
MAX_ERROR = 400  # characters in an error message, which may quote the file


@dataclass(frozen=True)
class _SavedRow:
    """Describes an entry of `measures`. The fields mean what those of `MetricRow` do."""

    benchmark: str
    target: str
    metric: str
    unit: str
    exact: bool
    base: float | None
    head: float | None
    verdict: Verdict
    ratio: Ratio | None = None
    pairs: int = 0
    accepted: str = ""
    note: str = ""
    alarming: bool = False


@dataclass(frozen=True)
class _SavedEvent:
    """Describes an entry of `listed`, which is a `BenchmarkEvent`."""

    benchmark: str
    happening: EventKind
    reason: str = ""
    doubtful: bool = False
    accepted: str = ""


@dataclass(frozen=True)
class _SavedCheck:
    """Describes the whole file, apart from its format, its version and the derived fields."""

    project: str
    base: Commit | None
    head: Commit | None
    dirty: bool
    baseline: str
    measures: list[_SavedRow]
    listed: list[_SavedEvent] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    suspects: Suspects = field(default_factory=Suspects)
    notes: list[str] = field(default_factory=list)
    problem: str = ""
    places: dict[str, tuple[str, int]] = field(default_factory=dict)
    seconds: float = 0.0
    benchmarks: int = 0
    compared: int = 0


# These fields have the same name and type in the file as in the model.
_ROW_FIELDS = "base", "head", "verdict", "ratio", "pairs", "accepted", "note", "alarming"
_CHECK_FIELDS = "baseline", "causes", "suspects", "notes", "places", "seconds", "benchmarks", "compared"


def check_document(check: CheckResult) -> dict[str, Any]:
    """Returns the saved report as data, with some derived fields for other programs, which `read_check` ignores."""
    comparison = check.comparison
    saved = _SavedCheck(
        project=comparison.project,
        base=comparison.base.commit,
        head=comparison.head.commit,
        dirty=comparison.head.dirty,
        measures=[_saved_row(row) for row in comparison.rows],
        listed=[_SavedEvent(e.benchmark, e.kind, e.reason, e.doubtful, e.accepted) for e in comparison.events],
        problem=comparison.problem,
        **_fields(check, _CHECK_FIELDS),
    )
    document: dict[str, Any] = to_jsonable(saved)
    for row, fields in zip(comparison.rows, document["measures"], strict=True):
        fields |= {"word": str(row.word), "fails": row.fails}
    for (_, reasons), fields in zip(comparison_text.cause_reasons(check), document["causes"], strict=True):
        fields["reasons"] = to_jsonable(reasons)
    return {
        "format": FORMAT,
        "version": VERSION,
        "status": int(check.status),
        "headline": comparison_text.headline(check),
        "counts": comparison_text.counts(comparison),
        **document,
    }


def read_check(path: Path) -> CheckResult:
    """Reads a saved report. Unknown fields are ignored, so that a release can add one without a new version."""
    saved = _read_saved(path)
    rows = [
        MetricRow(saved_series(row.benchmark, row.target, row.metric, row.unit, row.exact), **_fields(row, _ROW_FIELDS))
        for row in saved.measures
    ]
    events = [BenchmarkEvent(e.benchmark, e.happening, e.reason, e.doubtful, e.accepted) for e in saved.listed]
    sides = ComparisonSide(saved.base), ComparisonSide(saved.head, dirty=saved.dirty)
    return CheckResult(Comparison(saved.project, *sides, rows, events, saved.problem), **_fields(saved, _CHECK_FIELDS))


def saved_series(benchmark: str, target: str, metric: str, unit: str, exact: bool) -> Series:
    """Returns a series with only the fields that a saved report keeps. It can be shown, but not judged again."""
    return Series(
        id=0,
        benchmark=benchmark,
        params="{}",
        version=0,
        metric=metric,
        compiler="",
        target=target,
        variant="",
        unit=unit,
        better=Better.NEITHER,
        exact=exact,
        gates=False,
        threads=0,
        machine="",
    )


def _fields(source: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def _saved_row(row: MetricRow) -> _SavedRow:
    fields = _fields(row, _ROW_FIELDS)
    fields["ratio"] = row.ratio and _finite(row.ratio)
    return _SavedRow(row.benchmark, row.target, row.metric, row.unit, row.exact, **fields)


def _finite(ratio: Ratio) -> Ratio | None:
    """Returns a ratio that JSON can hold. Infinity, which few pairs may give, becomes the largest float."""
    numbers = [min(number, sys.float_info.max) for number in (ratio.value, ratio.low, ratio.high)]
    return Ratio(*numbers) if all(map(math.isfinite, numbers)) else None


def _read_saved(path: Path) -> _SavedCheck:
    from pydantic import ValidationError

    def invalid(problem: str) -> PerfboardError:
        return PerfboardError(one_line(f"{path}: {problem}", MAX_ERROR))

    try:
        document = json.loads(read_json_bytes(path, MAX_BYTES))
        normalized = json.dumps(document, allow_nan=False)
    except RunFileError as error:
        raise PerfboardError(one_line(str(error), MAX_ERROR)) from None
    except json.JSONDecodeError as error:
        raise invalid(f"line {error.lineno}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise invalid("not a check's report: it is not JSON text, is nested too deeply or holds NaN") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise invalid(f'not a report from `perfboard check --json`: it lacks "format": "{FORMAT}"')
    if (version := document.get("version")) != VERSION:
        is_newer = isinstance(version, int) and version > VERSION
        raise invalid(f"report version {version!r} " + ("needs a newer perfboard" if is_newer else "is unknown"))
    try:
        saved: _SavedCheck = validator_for(_SavedCheck).validate_json(normalized, strict=True)
    except ValidationError as error:
        place, problem = first_error(error)
        raise invalid(f"{place or 'report'}: {problem}") from None
    return saved
