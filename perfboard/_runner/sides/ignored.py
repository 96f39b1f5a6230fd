"""Lends the files that git ignores to a side that is not built, and refuses where that would hide a change.

Ignored data is the same input for both sides. Ignored code was generated from the checkout's sources, so it is fit for
another commit only while those sources are the same there.
"""

import contextlib
import os
import re
import shutil
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from perfboard._runner.errors import BuildError
from perfboard._runner.git import listed
from perfboard._runner.sides import roles
from perfboard._runner.sides.copies import NATIVE
from perfboard._runner.sides.inventory import Inventory
from perfboard._runner.sides.usage import Usage

_DATA = re.compile(r"(test_?)?data(sets?)?|fixtures", re.IGNORECASE)
_NATIVE_SOURCE = re.compile(
    r"\.(c|cc|cpp|cxx|h|hh|hpp|cu|cuh|pyx|pxd|pxi|rs|f|f90|go|zig|s|m|mm|td|cmake)(\.\w+)?$"
    r"|(^|/)(CMakeLists\.txt|meson\.build|meson[._]options(\.txt)?|Cargo\.toml|Cargo\.lock|go\.mod|setup\.py)$",
    re.IGNORECASE,
)
_VERSION_MODULE = re.compile(r"_*((scm|git|static)_?)?(version(_?(info|meson))?|about|revision|build_?info)_*\.\w+")
_GENERATOR = re.compile(r"(^|[\W_])(\w*gen|generat\w+|build\w*|compile|make|setup|templates?)([\W_]|$)", re.IGNORECASE)
_BUILD_TOOLS = "cython", "maturin", "meson-python", "mypyc", "scikit-build", "setuptools", "setuptools-rust"
_HEADER = 4000  # characters at the start of a generated file, in which it may name its source
_REMEDY = "give a `setup` command that builds a side, or a prebuilt base with --base-python"


def usually_needed(inventory: Inventory) -> Iterator[tuple[str, bool]]:
    """What git ignores and a side is likely to need, each with whether it belongs to the code or is data."""
    top = inventory.top
    beside_benchmarks = {Path(module).parent for module in inventory.modules} - {inventory.inside}
    for name in _ignored(top):
        path = Path(name)
        if not any(part.startswith(".") for part in path.parts):
            is_code = roles.is_in_package(top, name) or path.parent in beside_benchmarks or name.endswith(NATIVE)
            if is_code or _DATA.fullmatch(path.name):
                yield name, is_code


def lend_usual(inventory: Inventory, commit: str, tree: Path) -> None:
    """Gives the side at `tree` what it is likely to need, such as a generated _version.py.

    Raises BuildError if it would then run the checkout's native code, although the sources of that differ.
    """
    native = []
    for name, is_code in usually_needed(inventory):
        ours, theirs = inventory.top / name, tree / name
        if not theirs.parent.is_dir() or os.path.lexists(theirs):
            continue
        if not is_code:
            theirs.symlink_to(ours)  # too large to copy
        elif not (ours / "pyvenv.cfg").exists():
            if name.endswith("/"):
                shutil.copytree(ours, theirs, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy2(ours, theirs, follow_symlinks=False)
            native += [file.name for file in (ours, *ours.rglob("*")) if file.name.endswith(NATIVE)]
    changed = sorted(file for file in inventory.changed(commit) if _may_be_built(inventory, file))
    for copy in inventory.copies:
        if copy.source is None and any(PurePosixPath(file).is_relative_to(copy.made_from) for file in changed):
            raise BuildError(f"both sides would import the one installed copy of {copy.name}; {_REMEDY}")
    if native and (source := next(filter(_NATIVE_SOURCE.search, changed), None)):
        raise BuildError(f"{source} differs at {commit[:8]}, but both sides would run the one {native[0]}; {_REMEDY}")


def _may_be_built(inventory: Inventory, file: str) -> bool:
    """Whether a build may take it in. pyproject.toml is asked about apart, since most of it is for other tools."""
    is_aside = inventory.is_for_tests(file) or roles.is_for_people(file) or roles.is_pytests_own(file)
    is_aside = is_aside or roles.has_pytest_tables(file) or bool(roles.dependency_format(file))
    return bool(_NATIVE_SOURCE.search(file)) or not is_aside


class Loans:
    """The ignored files that the checkout's benchmarks are seen to use. Make it before they run and write more."""

    def __init__(self, inventory: Inventory, commit: str) -> None:
        self._inventory, self._commit = inventory, commit
        self._ignored = set(map(PurePosixPath, _ignored(inventory.top)))
        self._used: list[str] = []

    def lend(self, head: Usage, tree: Path) -> bool:
        """Copies to `tree` those that it lacks. Returns whether there were any."""
        top, is_lent = self._inventory.top, False
        self._used = sorted(file for file in head.files if self._is_ignored(file) and (top / file).is_file())
        for file in self._used:
            if not os.path.lexists(tree / file) and (_is_code(file) or not _is_cache(file)):
                (tree / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(top / file, tree / file)
                is_lent = True
        return is_lent

    def require_same_sources(self, head: Usage, base: Usage, tree: Path) -> None:
        """Raises BuildError if both sides used a generated file, and one of its possible sources differs."""
        inventory, used = self._inventory, head.files | base.files
        for file in base.files.intersection(self._used):
            is_generated = _is_code(file) or (
                roles.is_in_package(inventory.top, file) and not inventory.is_for_tests(file)
            )
            if is_generated and not _VERSION_MODULE.fullmatch(PurePosixPath(file).name):
                for source in self._possible_sources(file, used, tree):
                    problem = f"{source} differs at {self._commit[:8]}, but both sides would use the one {file}"
                    raise BuildError(f"{problem}, which git ignores and which may be made from it; {_REMEDY}")

    def _is_ignored(self, file: str) -> bool:
        path = PurePosixPath(file)
        return not roles.is_leftover(file) and not self._ignored.isdisjoint((path, *path.parents))

    def _possible_sources(self, product: str, used: set[str], tree: Path) -> Iterable[str]:
        """A changed file counts unless something speaks against it, as when benchmarks run it as it is."""
        inventory, name = self._inventory, PurePosixPath(product).name
        header = "" if product.endswith(NATIVE) else _text(inventory.top / product)[:_HEADER]
        for file in sorted(inventory.changed(self._commit)):
            path = PurePosixPath(file)
            if path.name == "pyproject.toml":
                counts = _build_settings(inventory.top / file, name) != _build_settings(tree / file, name)
            elif path.name.partition(".")[0] == name.partition(".")[0] != "__init__" or path.name in header:
                counts = not file.endswith(".pyi")  # core.py may be compiled to core.so
            elif not _may_be_built(inventory, file):
                counts = False
            elif file.endswith(".py"):
                is_plain_code = file in used or roles.is_in_package(inventory.top, file)
                is_generator = _GENERATOR.search(file) and file not in used
                counts = bool(not is_plain_code or is_generator or name in _text(inventory.top / file))
            else:
                counts = not product.endswith(NATIVE)  # whose sources `lend_usual` knows by their suffixes
                counts = counts or bool(_NATIVE_SOURCE.search(file))
            if counts:
                yield file


def _ignored(top: Path) -> list[str]:
    """A folder that is ignored whole is one entry, which ends in a slash."""
    names = listed(top, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
    return [name for name in names if not roles.is_leftover(name)]


def _is_code(file: str) -> bool:
    return file.endswith((".py", *NATIVE))


def _is_cache(file: str) -> bool:
    """What the checkout's code has cached must not spare the other side its work."""
    return any("cache" in folder.name.lower() for folder in PurePosixPath(file).parents)


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""


def _build_settings(pyproject: Path, product: str) -> list[Any]:
    """The tables of a pyproject.toml that say how to build, or that name the generated file."""
    with contextlib.suppress(ValueError, AttributeError):
        tools = tomllib.loads(_text(pyproject).removeprefix("\ufeff")).get("tool", {})
        hatch, others = tools.get("hatch", {}).get("build"), sorted(tools.keys() - {"ruff", "mypy", "coverage"})
        return [hatch, *(tools[tool] for tool in others if tool in _BUILD_TOOLS or product in str(tools[tool]))]
    return []
