"""What several formats have in common: the names of cases, results without a number, commits and machines."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from perfboard.plugins.importers.interface import Source
from perfboard.results import Metric, Result, Status
from perfboard.results.memory_budget import RESULT

COMMIT_KEYS = (
    *("commit", "commit_hash", "commit_id", "commit_sha", "git_commit", "git_commit_hash", "git_sha", "git_hash"),
    *("git_revision", "git_rev", "sha", "revision"),
)
NO_NUMBER = "the file has no finite number for it"


def case_name(source: Source, benchmark: str, labels: Iterable[str] = ()) -> str:
    """Returns the name of one case of a benchmark, and pays for its result from the file's budget of memory.

    The labels are in brackets, as pytest has them, so that a threshold or an alias for the benchmark covers all its
    cases. A few bytes of a file can stand for a whole grid of cases, each with a copy of a long name.
    """
    inside = ", ".join(labels)
    source._budget.spend(RESULT + 4 * (len(benchmark) + len(inside)))
    return f"{benchmark}[{inside}]" if inside else benchmark


def measured(name: str, metrics: Iterable[Metric], **fields: Any) -> Result:
    """Skipped, if it has no metric."""
    found = tuple(metrics)
    return Result(name, Status.OK if found else Status.SKIPPED, "" if found else NO_NUMBER, metrics=found, **fields)


def text_of(value: object) -> str:
    return "" if value is None else str(value).strip()


def commit_in(context: Mapping[str, Any]) -> str | None:
    """From the free-form keys that a tool lets its users add."""
    given = {key.lower().replace("-", "_"): value for key, value in context.items()}
    return next((text_of(given[key]) for key in COMMIT_KEYS if given.get(key)), None)


def count_of(value: object) -> int:
    """Of cores or threads; 0 if it is not known."""
    found = re.fullmatch(r"(\d{1,9})(\.0*)?", text_of(value))
    return int(found[1]) if found else 0
