"""Where a session looked for benchmarks: one that it was not asked to run has not disappeared."""

import os
from pathlib import Path

import pytest

CAME_TO_ITS_END = pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED
_FILTERS = "keyword", "markexpr", "deselect", "ignore", "ignore_glob"
# What these choose depends on the last session, or on which part of a split this is.
_UNREPEATABLE = "lf", "stepwise", "stepwise_skip", "splits", "num_shards", "testmon"


def session_scope(session: pytest.Session, exitstatus: int, root: Path) -> tuple[str, ...]:
    """A run's `scope`. Filters are listed because under xdist nothing says whether they left a benchmark out."""
    config = session.config
    stopped = session.shouldstop or session.shouldfail or exitstatus not in CAME_TO_ITS_END
    if stopped or any(config.getoption(name, None) not in (None, False) for name in _UNREPEATABLE):
        return ()
    given = config.args_source is pytest.Config.ArgsSource.ARGS
    start = config.invocation_params.dir if given else config.rootpath
    paths = {Path(os.path.relpath((start / argument).resolve(), root)).as_posix() for argument in config.args}
    filters = [f"--{name}={value}" for name in _FILTERS if (value := config.getoption(name, None))]
    return *sorted(f"./{path}" if path.startswith("-") else path for path in paths), *filters
