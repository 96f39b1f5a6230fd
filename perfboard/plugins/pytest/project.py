"""Finds the perfboard project that a pytest session belongs to."""

import itertools

import pytest

from perfboard.config import Config, find_root, load_config
from perfboard.errors import PerfboardError


def project_config(config: pytest.Config) -> Config:
    """Returns the settings of the project that pytest was started in, or else of the one that holds the tests.

    Raises PerfboardError if the session cannot be recorded as it was started.
    """
    if not hasattr(config.option, "benchmark_disable"):
        raise PerfboardError("perfboard needs the pytest-benchmark plugin, which is missing or switched off")
    started_in = config.invocation_params.dir.resolve()
    root = find_root(started_in)
    # pytest picks its own root before it knows a plugin's flags, and takes any path that exists for a test's.
    for flag, value in itertools.pairwise(map(str, config.invocation_params.args)):
        misread = flag in ("--perfboard-output", "--perfboard-db") and (started_in / value).exists()
        if misread and not config.rootpath.resolve().is_relative_to(root or started_in):
            raise PerfboardError(
                f"write {flag}={value}: without the '=', pytest moves its rootdir, renaming every test"
            )
    if root is None and not config.option.perfboard_journal:
        root = find_root(config.rootpath)
    return load_config(root or started_in, config.option.perfboard_db)
