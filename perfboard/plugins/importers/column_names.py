"""Lists the names by which a table's columns are recognised, and the keywords that their cells may hold."""

from perfboard.plugins.importers.fields import COMMIT_KEYS
from perfboard.plugins.importers.units import words_of
from perfboard.results import Better, Status

# For each role, the column names that suggest it, best first. A table has at most one column in each of these roles.
NAMES = {
    "commit": (*COMMIT_KEYS, "hash", "rev", "sha1"),
    "date": ("commit_date", "commit_time", "commit_timestamp", "date", "datetime", "date_time", "timestamp", "time"),
    "started": ("started", "started_at", "run_date", "created_at", "timestamp", "datetime", "date", "time"),
    "branch": ("branch", "git_branch"),
    "machine": ("machine", "hardware"),
    "variant": ("variant", "environment", "env"),
    "benchmark": ("benchmark", "benchmark_name", "bench", "test", "test_name", "name", "command", "workload", "kernel"),
    "metric": ("metric", "metric_name", "measure"),
    "value": ("value", "metric_value", "measurement"),
    "unit": ("unit", "units", "time_unit"),
    "better": ("better", "direction"),
    "status": ("status", "outcome"),
    "reason": ("reason", "error_message"),
    "subject": ("subject", "commit_message", "message"),
    "author": ("author",),
}
PARAM, MEASURE, IGNORE = "param", "measure", "ignore"
ROLES = (*NAMES, PARAM, MEASURE, IGNORE)
KNOWN = {name for names in NAMES.values() for name in names}

# Columns that only number the rows or remark on them are ignored.
NUMBERINGS = {"", "id", "index", "unnamed_0", "run", "run_id", "build", "build_id", "build_number", "pr", "iteration"}
NUMBERINGS |= {"repetition", "rep", "trial"}
REMARKS = {"remark", "remarks", "note", "notes", "comment", "comments", "url", "link"}
# A *spread*, such as a standard deviation or a count of rounds, describes another measurement. It is kept, but
# cannot regress.
COUNTS = {"iterations", "rounds", "samples", "runs"}
SPREADS = {"stddev", "stdev", "std", "variance", "cv", "iqr", *COUNTS}
STATISTICS = {"mean", "median", "average", "avg", "min", "max", "p50", "p90", "p95", "p99"}

STATUSES = dict.fromkeys(("", "ok", "pass", "passed", "success", "succeeded"), Status.OK)
STATUSES |= dict.fromkeys(("failed", "fail", "failure", "error", "crashed", "timeout"), Status.FAILED)
STATUSES |= dict.fromkeys(("skipped", "skip"), Status.SKIPPED)
DIRECTIONS = dict.fromkeys(("lower", "smaller", "less", "down", "-1"), Better.LOWER)
DIRECTIONS |= dict.fromkeys(("higher", "bigger", "larger", "more", "up", "1", "+1"), Better.HIGHER)
DIRECTIONS |= {"neither": Better.NEITHER}


_RUN_TOGETHER = {key.replace("_", ""): key for key in (*KNOWN, *NUMBERINGS, *REMARKS, *SPREADS, *STATISTICS)}


def key_of(name: str) -> str:
    """Returns the form in which names are compared: `Commit Hash`, `commitHash` and `COMMITHASH` give `commit_hash`."""
    words = words_of(name)
    return _RUN_TOGETHER.get("".join(words), "_".join(words))


def is_spread(name: str) -> bool:
    """Says whether a name ends in a word such as `stddev` or `rounds`, which describes another measurement."""
    words = words_of(name)
    return not SPREADS.isdisjoint((*words[-1:], "".join(words[-2:])))
