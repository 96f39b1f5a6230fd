"""Decides which suites a command measures, and finds benchmark modules by their text, without importing them.

A suite is a file or a folder that is given to pytest. The settings file counts as one if it lists command benchmarks.
"""

import contextlib
import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import perfboard
from perfboard.config import SETTINGS_FILE, Config, find_root
from perfboard.runner.project.pytest_settings import module_patterns, pytest_setting

_USUAL_FOLDER = re.compile(r"tests?|bench(es|marks?|marking)?|perf(ormance)?|suites", re.IGNORECASE)
_NOT_SEARCHED = ["*.egg", ".*", "build", "dist", "node_modules", "venv"]
_ASKS_FOR_THE_FIXTURE = re.compile(
    rb"def \w+\((?:[^()]*[,\s])?(?:benchmark|perf)\s*[,:)]|mark\.(?:benchmark|perf)\b"
    rb"|(?:usefixtures|getfixturevalue)\([^()]*[\"'](?:benchmark|perf)[\"']"
)


def built_in_suites() -> Path:
    """Returns the folder of perfboard's own suites: inside the package in a wheel, and beside it in a checkout."""
    package = Path(perfboard.__file__).parent
    return package / "suites" if (package / "suites").is_dir() else package.parent / "suites"


def suite_paths(config: Config, paths: Sequence[str] = ()) -> list[str]:
    """Returns `paths`, else the configured suites, else the project's own benchmarks, else the built-in suites."""
    if not paths and not names_suites(config) and has_own_benchmarks(config):
        return own_suites(config)
    return list(paths) or [str(config.root / suite) for suite in config.suites] or [str(built_in_suites())]


def names_suites(config: Config) -> bool:
    """Returns whether the settings say where the benchmarks are. Command benchmarks alone do not say that."""
    return any(suite != SETTINGS_FILE for suite in config.suites)


def own_suites(config: Config) -> list[str]:
    """Returns the configured suites, or else the paths that plain `pytest` would search. Both include the commands."""
    found = (path for pattern in pytest_setting(config.root, "testpaths") for path in _glob(config.root, pattern))
    configured = [str(config.root / suite) for suite in config.suites if suite != SETTINGS_FILE]
    paths = configured or sorted(found) or [str(config.root)]
    if SETTINGS_FILE in config.suites and str(config.root) not in paths:
        paths.append(str(config.root / SETTINGS_FILE))
    return paths


def has_own_benchmarks(config: Config) -> bool:
    """Returns whether `own_suites` hold a benchmark. It only reads the modules, since importing may take minutes."""
    return any(any(benchmark_modules(config.root, Path(suite))) for suite in own_suites(config))


def benchmark_modules(root: Path, folder: Path, patterns: Sequence[str] = ()) -> Iterator[Path]:
    """Yields the test modules in `folder` whose text asks for the `perf` or `benchmark` fixture.

    `patterns` are the file names to consider. The default is conftest.py and those that pytest collects.
    """
    patterns = patterns or [*module_patterns(root), "conftest.py"]
    for file in _candidate_files(root, folder):
        with contextlib.suppress(OSError):
            if any(map(file.match, patterns)) and _ASKS_FOR_THE_FIXTURE.search(file.read_bytes()):
                yield file


def _candidate_files(root: Path, suite: Path) -> Iterator[Path]:
    """Yields the suite itself, and the Python files under it that pytest would reach.

    A folder that belongs to no project may be a home folder with many projects in it. There, only folders with usual
    names like `tests` are entered.
    """
    left_out, is_project = pytest_setting(root, "norecursedirs") or _NOT_SEARCHED, find_root(root) is not None
    yield suite
    for folder, inner, files in os.walk(suite):
        yield from (Path(folder, name) for name in files if name.endswith(".py"))
        inner[:] = [
            path.name
            for path in (Path(folder, name) for name in inner)
            if not any(map(path.match, left_out)) and not os.path.exists(path / "pyvenv.cfg")
            if is_project or _USUAL_FOLDER.fullmatch(path.name)
        ]


def _glob(root: Path, pattern: str) -> list[str]:
    return [os.path.normpath(root / path) for path in glob.glob(pattern, root_dir=root, recursive=True)]
