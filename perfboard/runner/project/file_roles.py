"""Guesses what a file is for from its path, which starts at the top of the repository.

A name is only a hint. A pull-request check uses the hints to decide how often to run the merge base and when to
report doubt. It never relies on them to let the merge base run the pull request's code in place of its own.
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
FOR_DOCS = re.compile(r"(^|[\W_])(docs?|documentation)([\W_]|$)")  # in the name of a requirements file or a group


def is_for_tests(file: str) -> bool:
    """Returns whether a word of the path suggests tests, as in tests/util.py, bench_sort.py or shop/testing.py."""
    return any(_FOR_TESTS.fullmatch(word) for word in re.split(r"[\W_]+", file.lower()))


def is_named_like_a_helper(file: str) -> bool:
    """Returns whether the file is data, or a module with a name like util.py or workloads.py."""
    name = PurePosixPath(file).name.lower()
    return not name.endswith(".py") or any(map(_HELPER.fullmatch, re.split(r"[\W_]+", name)))


def is_pytest_config(file: str) -> bool:
    """Returns whether the file is a conftest.py, or holds nothing but pytest's settings."""
    name = PurePosixPath(file).name
    return name == "conftest.py" or (name in SETTINGS_FILES and name not in SHARED_FILES)


def has_pytest_tables(file: str) -> bool:
    """Returns whether the file holds the settings of several tools, as pyproject.toml, tox.ini and setup.cfg do."""
    return PurePosixPath(file).name in SHARED_FILES


def dependency_format(file: str) -> str:
    """Returns how a file declares dependencies: "lock", "requirements", or a fixed name such as "setup.py".

    It is empty for any other file, and for the requirements of the docs.
    """
    name = PurePosixPath(file).name
    if _REQUIREMENTS.search(file):
        return "" if FOR_DOCS.search(file) else "requirements"
    if _LOCK.fullmatch(name):
        return "lock"
    return name if name in ("pyproject.toml", "setup.cfg", "setup.py", "Pipfile.lock") else ""


def is_docs_or_tooling(file: str) -> bool:
    """Returns whether the file is documentation, or the configuration of CI, an editor or a linter."""
    return bool(_TOOLING.search(file.lower()) or _PROSE.search(file.lower()))


def is_in_package(top: Path, file: str) -> bool:
    """Returns whether the file lies in a package of the checkout at `top`, or under a `src` folder."""
    folders = PurePosixPath(file).parents[:-1]
    return any(folder.name == "src" or (top / folder / "__init__.py").exists() for folder in folders)


def is_leftover(file: str) -> bool:
    """Returns whether Python, a test run or an installer made the file, as with bytecode and virtual environments."""
    left = "__pycache__", "site-packages", "dist-packages", "node_modules", ".venv", ".tox", ".nox", ".perfboard"
    return any(
        part in left
        or part.endswith((".egg-info", ".dist-info"))
        or re.fullmatch(r"\.(\w+_cache|benchmarks|git)", part)
        for part in PurePosixPath(file).parts
    )
