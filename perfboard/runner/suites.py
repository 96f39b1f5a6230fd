"""Which suites a command measures."""

from collections.abc import Sequence
from pathlib import Path

import perfboard
from perfboard.config import SETTINGS_FILE, Config


def built_in_suites() -> Path:
    """Inside the package when installed from a wheel, beside it in a checkout."""
    package = Path(perfboard.__file__).parent
    return package / "suites" if (package / "suites").is_dir() else package.parent / "suites"


def suite_paths(config: Config, paths: Sequence[str] = ()) -> list[str]:
    """`paths`, else the configured suites, else the project's own benchmarks and commands, else the built-in suites."""
    from perfboard.runner.sides.benchmark_files import has_own_benchmarks, own_suites  # which no session needs

    if not paths and not names_suites(config) and has_own_benchmarks(config):
        return own_suites(config)
    return list(paths) or [str(config.root / suite) for suite in config.suites] or [str(built_in_suites())]


def names_suites(config: Config) -> bool:
    """Commands alone do not say where the other benchmarks are."""
    return any(suite != SETTINGS_FILE for suite in config.suites)
