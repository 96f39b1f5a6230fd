"""Tells what a file is for, as far as its path shows. Paths are from the top of the repository.

A name is only ever a hint. A check uses these hints to decide which readings of the base to take and when to doubt,
and never to let the base run the head's code in place of its own.
"""

import re
from pathlib import Path, PurePosixPath

from perfboard.runner.project.pytest_settings import SETTINGS_FILES, SHARED_FILES

BUILD_REMEDY = "give a `setup` command that builds a side, or a prebuilt base with --base-python"
_FOR_TESTS = re.compile(r"(unit|conf)?test\w*|(micro)?bench\w*|perf(ormance)?|suites?")
_HELPER = re.compile(
    r"(helper|fixture|util|workload|size|case|input|sample|param|scenario|setting|constant)s?|factor(y|ies)"
    r"|common|config|data|support|utilities"
)
_PROSE = re.compile(
    r"(^|/)(readme|licen[cs]e|copying|notice|authors|change(s|log)|news|history)(\.txt|[^./]*)$"
    r"|\.(md|rst)$|(^|/)docs?/(.*\.(txt|py|ipynb|html|css|js|png|svg|jpe?g|gif)|makefile|make\.bat)$"
)
_TOOLING = re.compile(r"(^|/)(\.|(noxfile\.py|mypy\.ini|ruff\.toml|mkdocs\.yml|codeowners|py\.typed)$)|\.pyi$")
_REQUIREMENTS = re.compile(r"(^|/)([^/]*(requirements?|constraints?)[^/]*|req(uirement)?s/[^/]+)\.(txt|in|lock)$")
_LOCK = re.compile(r"(uv|poetry|pdm)\.lock|pylock(\.[^.]+)?\.toml")
FOR_DOCS = re.compile(r"(^|[\W_])(docs?|documentation)([\W_]|$)")  # of a requirements file, or a group of dependencies


def is_for_tests(file: str) -> bool:
    """Whether a word of its path says so, as in tests/util.py, bench_sort.py or shop/testing.py."""
    return any(_FOR_TESTS.fullmatch(word) for word in re.split(r"[\W_]+", file.lower()))


def is_named_like_a_helper(file: str) -> bool:
    """Whether it is data, or a module with a name like util.py or workloads.py."""
    name = PurePosixPath(file).name.lower()
    return not name.endswith(".py") or any(map(_HELPER.fullmatch, re.split(r"[\W_]+", name)))


def is_pytest_config(file: str) -> bool:
    """Whether the whole file belongs to pytest: a conftest.py, or a file of nothing but its settings."""
    name = PurePosixPath(file).name
    return name == "conftest.py" or (name in SETTINGS_FILES and name not in SHARED_FILES)


def has_pytest_tables(file: str) -> bool:
    """Whether pytest and perfboard share the file with other tools."""
    return PurePosixPath(file).name in SHARED_FILES


def dependency_format(file: str) -> str:
    """The kind of file that declares dependencies: "lock", "requirements" or its fixed name. Empty for any other."""
    name = PurePosixPath(file).name
    if _REQUIREMENTS.search(file):
        return "" if FOR_DOCS.search(file) else "requirements"
    if _LOCK.fullmatch(name):
        return "lock"
    return name if name in ("pyproject.toml", "setup.cfg", "setup.py", "Pipfile.lock") else ""


def is_docs_or_tooling(file: str) -> bool:
    """Whether it is documentation, or the configuration of CI, an editor or a linter."""
    return bool(_TOOLING.search(file.lower()) or _PROSE.search(file.lower()))


def is_in_package(top: Path, file: str) -> bool:
    """Whether it lies in an importable package of the checkout, or where namespace packages are kept."""
    folders = PurePosixPath(file).parents[:-1]
    return any(folder.name == "src" or (top / folder / "__init__.py").exists() for folder in folders)


def is_leftover(file: str) -> bool:
    """Whether Python, a test run or an installation has left it, as with bytecode and virtual environments."""
    left = "__pycache__", "site-packages", "dist-packages", "node_modules", ".venv", ".tox", ".nox", ".perfboard"
    return any(
        part in left
        or part.endswith((".egg-info", ".dist-info"))
        or re.fullmatch(r"\.(\w+_cache|benchmarks|git)", part)
        for part in PurePosixPath(file).parts
    )
