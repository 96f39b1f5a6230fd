"""A check as versioned JSON, and back. What is read may come from a stranger's pull request."""

import json
import math
import sys
from pathlib import Path
from typing import Any, cast

from perfboard.analysis.compare.model import CheckResult
from perfboard.errors import PerfboardError
from perfboard.report import comparison_text
from perfboard.report.escaping import one_line
from perfboard.results.json import to_jsonable
from perfboard.results.runfile import RunFileError, first_error, read_json_bytes, validator_for

FORMAT = "perfboard-check"
VERSION = 1
MAX_BYTES = 64 << 20


def check_document(check: CheckResult) -> dict[str, Any]:
    """The check's own fields, and some that follow from them, which the reader works out again."""
    document: dict[str, Any] = to_jsonable(check)
    for measure, fields in zip(check.measures, document["measures"], strict=True):
        fields |= {"word": str(measure.word), "fails": measure.fails}
        if measure.ratio:
            # JSON has no infinity, which an interval from few pairs may reach.
            bounded = {name: min(number, sys.float_info.max) for name, number in fields["ratio"].items()}
            fields["ratio"] = bounded if all(map(math.isfinite, bounded.values())) else None
    reasons = {id(cause): lines for cause, lines in comparison_text.explained(check)}
    for cause, fields in zip(check.causes, document["causes"], strict=True):
        fields["reasons"] = to_jsonable(reasons.get(id(cause), []))
    summary = {
        "status": int(check.status),
        "headline": comparison_text.headline(check),
        "counts": comparison_text.counts(check),
    }
    return {"format": FORMAT, "version": VERSION} | summary | document


def check_json(check: CheckResult) -> str:
    # Printed to a CI log, ##[ would be a command to the runner.
    return json.dumps(check_document(check), indent=2, allow_nan=False).replace("##[", "##\\u005b") + "\n"


def read_check(path: Path) -> CheckResult:
    """Ignores fields that it does not know, so a release can add one without a new version."""
    from pydantic import ValidationError

    def refusal(problem: str) -> PerfboardError:
        return PerfboardError(one_line(f"{path}: {problem}", 400))

    try:
        document = json.loads(read_json_bytes(path, MAX_BYTES))
        normal = json.dumps(document, allow_nan=False)
    except RunFileError as error:
        raise PerfboardError(one_line(str(error), 400)) from None
    except json.JSONDecodeError as error:
        raise refusal(f"line {error.lineno}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise refusal("not a check's report: it is not JSON text, is nested too deeply or holds NaN") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise refusal(f'not a report from `perfboard check --json`: it lacks "format": "{FORMAT}"')
    if (version := document.get("version")) != VERSION:
        is_newer = isinstance(version, int) and version > VERSION
        raise refusal(f"report version {version!r} " + ("needs a newer perfboard" if is_newer else "is unknown"))
    try:
        return cast(CheckResult, validator_for(CheckResult).validate_json(normal, strict=True))
    except ValidationError as error:
        place, problem = first_error(error)
        raise refusal(f"{place or 'report'}: {problem}") from None
