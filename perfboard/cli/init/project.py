"""Works out from a project's files where its benchmarks are, its branch, its Python and how it is installed."""

import contextlib
import re
import shlex
import sys
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfboard.cli.init.files import TextFile
from perfboard.config import SETTINGS_FILE
from perfboard.errors import PerfboardError
from perfboard.runner.git.commands import try_git
from perfboard.runner.git.history import tip_of
from perfboard.runner.project.suites import benchmark_modules

_OLDEST_MINOR = 11  # perfboard needs Python 3.11 or later
_BENCHMARK_FOLDER = re.compile(r"bench(es|marks?|marking)?|perf(ormance)?", re.IGNORECASE)
_BENCHMARK_MODULES = "bench*.py", "*_bench*.py", "perf_*.py"
_FOR_TESTS = re.compile(r"bench(es|marks?|marking)?|perf(ormance)?|tests?|testing", re.IGNORECASE)
_NATIVE_BACKENDS = "maturin", "mesonpy", "scikit_build_core"
_PIP = "python -m pip install"


@dataclass(frozen=True)
class ProjectFolder:
    """Holds the location and the pyproject.toml of the project that is being set up."""

    root: Path
    top: Path  # the root of its git repository
    pyproject: dict[str, Any]

    @classmethod
    def at(cls, root: Path) -> "ProjectFolder":
        top = try_git(root, "rev-parse", "--show-toplevel")
        if top is None:
            raise PerfboardError(f"{root} is not in a git repository; go to the project's folder, or run `git init`")
        return cls(root, Path(top).resolve(), tomllib.loads(TextFile.read(root / SETTINGS_FILE).text or ""))

    @property
    def folder(self) -> str:
        """Returns the project's path within its repository, which is empty at the top."""
        return "/".join(self.root.relative_to(self.top).parts)

    def setting(self, *keys: str) -> Any:
        """Returns the value under these nested keys of pyproject.toml, or None."""
        value: Any = self.pyproject
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def text_of(self, name: str) -> str:
        """Returns a file's text, or "" if it is missing or cannot be read."""
        with contextlib.suppress(PerfboardError):
            return TextFile.read(self.root / name).text or ""
        return ""


def find_suites(project: ProjectFolder) -> list[str]:
    """Returns the folders that hold benchmarks.

    A module is named by itself if it is in the project's root, or if pytest would not collect it from its folder.
    """
    root = project.root
    collected = set(benchmark_modules(root, root))
    suites = {_suite_of(module.relative_to(root)) for module in collected if module != root / "conftest.py"}
    for module in set(benchmark_modules(root, root, _BENCHMARK_MODULES)) - collected:
        if re.search(rb"\bdef test", module.read_bytes()):
            suites.add(module.relative_to(root))
    outermost = [suite for suite in suites if suites.isdisjoint(suite.parents)]
    return sorted(suite.as_posix() for suite in outermost if not _is_foreign(root, suite))


def _suite_of(module: Path) -> Path:
    """Returns a module's outermost folder with a name like `benchmarks`, else its own folder."""
    folders = module.parents[:-1]
    named = [folder for folder in folders if _BENCHMARK_FOLDER.fullmatch(folder.name)]
    if named:
        return named[-1]
    return folders[0] if folders else module


def _is_foreign(root: Path, suite: Path) -> bool:
    """Says whether a suite is in a submodule or another project, or is ignored by git and so missing in CI."""
    folders = (suite, *suite.parents[:-1])
    is_nested = any((root / folder / mark).exists() for folder in folders for mark in (".git", SETTINGS_FILE))
    return is_nested or try_git(root, "check-ignore", "--", suite.as_posix()) is not None


def find_branch(project: ProjectFolder) -> str | None:
    """Returns origin's default branch, else main or master, else the branch that is checked out."""
    if default := try_git(project.root, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"):
        return default.removeprefix("refs/remotes/origin/")
    for name in "main", "master":
        if tip_of(project.root, name):
            return name
    return try_git(project.root, "branch", "--show-current") or None


def find_python(project: ProjectFolder) -> str:
    """Returns the version in .python-version, else the running one, or the project's oldest if that is newer."""
    pinned = re.search(r"^(?:cpython[-@]?)?3\.(\d+)", project.text_of(".python-version"), re.MULTILINE)
    if pinned and int(pinned[1]) >= _OLDEST_MINOR:
        return f"3.{pinned[1]}"
    oldest = re.search(r"[>~=]=\s*3\.(\d+)", str(project.setting("project", "requires-python")))
    return f"3.{max(sys.version_info.minor, int(oldest[1]) if oldest else 0)}"


def has_native_code(project: ProjectFolder) -> bool:
    return bool(
        str(project.setting("build-system", "build-backend")).startswith(_NATIVE_BACKENDS)
        or project.setting("tool", "setuptools", "ext-modules")
        or re.search(r"\b(ext_modules|rust_extensions|cffi_modules)\b", project.text_of("setup.py"))
    )


def install_commands(project: ProjectFolder) -> list[str]:
    """Returns shell commands that install the project and its tests' requirements into the Python on the PATH."""
    extras = _select_for_tests(project.setting("project", "optional-dependencies") or ())
    groups = _select_for_tests(project.setting("dependency-groups") or ())
    if (project.root / "uv.lock").is_file():
        chosen = [*(f"--extra={extra}" for extra in extras), *(f"--group={group}" for group in groups)]
        prefix = """UV_PROJECT_ENVIRONMENT="$(python -c 'import sys; print(sys.prefix)')\""""
        return [f"{_PIP} uv", f"{prefix} {shlex.join(['uv', 'sync', '--frozen', '--inexact', *chosen])}"]
    if (project.root / "poetry.lock").is_file():  # Poetry gets its own venv, or the project's packages could break it
        install = shlex.join(["install", *(f"--extras={extra}" for extra in extras)])
        return [
            "python -m venv /tmp/poetry && /tmp/poetry/bin/pip install poetry",
            f"POETRY_VIRTUALENVS_CREATE=false /tmp/poetry/bin/poetry {install}",
        ]
    arguments = []
    for file in _requirement_files(project):
        arguments += ["--requirement", file]
    for group in groups:
        arguments += ["--group", group]
    if _is_package(project):
        arguments += ["--editable", f".[{','.join(extras)}]" if extras else "."]
    commands = [f"{_PIP} {shlex.join(arguments)}"] if arguments else []
    return [f"{_PIP} 'pip>=25.1'", *commands] if groups else commands


def requires_perfboard(project: ProjectFolder) -> bool:
    """Says whether the project's requirements name perfboard, which pip would then look for in a package index."""
    tables = [project.setting("project", "dependencies"), project.setting("project", "optional-dependencies")]
    texts = [*map(str, tables), str(project.setting("dependency-groups")), project.text_of("setup.py")]
    texts += map(project.text_of, _requirement_files(project))
    return any(re.search(r"""(^|['"])perfboard(?![\w.-])""", text, re.MULTILINE | re.IGNORECASE) for text in texts)


def _is_package(project: ProjectFolder) -> bool:
    is_declared = project.setting("project") or project.setting("build-system")
    return bool(is_declared) or (project.root / "setup.py").is_file()


def _select_for_tests(names: Iterable[str]) -> list[str]:
    """Returns the extras or groups for tests and benchmarks. Without any it returns dev, which has more than needed."""
    names = list(map(str, names))
    return [name for name in names if _FOR_TESTS.fullmatch(name)] or [name for name in names if name == "dev"]


def _requirement_files(project: ProjectFolder) -> list[str]:
    """Returns the requirements files for the project itself and for its tests."""
    purposes = {}  # of each file: test for requirements-test.txt, requirements/test.txt and test/requirements.txt
    for pattern in "*requirements*.txt", "requirements/*.txt", "*/requirements.txt":
        for path in sorted(project.root.glob(pattern)):
            name = path.relative_to(project.root).as_posix()
            purposes[name] = name.removesuffix(".txt").replace("requirements", "").strip("-_./")
    wanted = ["", "base", *_select_for_tests(purposes.values())]
    return [name for name, purpose in purposes.items() if purpose in wanted]
