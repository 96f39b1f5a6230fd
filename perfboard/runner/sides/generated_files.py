"""Decides whether a file that git ignores may have been generated from a file that differs at another commit.

A worktree of another commit is normally given the checkout's ignored files. It must not get such a generated file,
called a *product* here: both commits would run the checkout's version of it, and a change would go unmeasured.
"""

import contextlib
import os
import re
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from perfboard.runner.errors import BuildError
from perfboard.runner.git.commands import git_list, try_git
from perfboard.runner.project import file_roles
from perfboard.runner.sides.installed_copies import NATIVE_SUFFIXES
from perfboard.runner.sides.inventory import Inventory

_NATIVE_SOURCE = re.compile(
    r"\.(c|cc|cpp|cxx|h|hh|hpp|cu|cuh|pyx|pxd|pxi|rs|f|f90|go|zig|s|m|mm|td|cmake)(\.\w+)?$"
    r"|(^|/)(CMakeLists\.txt|meson\.build|meson[._]options(\.txt)?|Cargo\.toml|Cargo\.lock|go\.mod|setup\.py)$",
    re.IGNORECASE,
)
# As a rule, no code is generated from deployment files, web pages and images.
_NEVER_A_SOURCE = re.compile(
    r"docker|containerfile|compose\.|manifest\.in|\.(s?css|html|[jt]sx?|png|jpe?g|gif|svg|ico|pdf)$"
)
# Version files and personal settings are ignored by git, but not generated from other sources.
_NEVER_GENERATED = re.compile(
    r"_*((scm|git|static)_?)?(version(_?(info|meson))?|about|revision|build_?info)_*\.\w+|(\w+_)?(local|secrets?)(_\w+)?\.py"
)
_GENERATOR = re.compile(r"(^|[\W_])(\w*gen|generat\w+|build\w*|compile|make|setup|templates?|tools|scripts)([\W_]|$)")
_BUILD_TOOLS = "cython", "maturin", "meson-python", "mypyc", "scikit-build", "setuptools", "setuptools-rust"
_HEADER = 4000  # characters at the start of a generated file, in which it may name its source


def is_native(path: Path) -> bool:
    """Returns whether a file is a compiled library or program."""
    if path.name.endswith(NATIVE_SUFFIXES):
        return True
    if not (path.is_file() and os.access(path, os.X_OK)):
        return False
    with path.open("rb") as file:
        return b"\0" in file.read(64)


class ChangedSources:
    """Holds the files that differ between the checkout and `commit`, and checks that no shared file is built from them.

    `tree` is the folder with the commit's files. Create this before any of the checkout's files are copied over them.
    """

    def __init__(self, inventory: Inventory, commit: str, tree: Path) -> None:
        self._inventory, self._commit, self._top = inventory, commit, inventory.top
        changed = inventory.changed(commit)
        settings = [file for file in changed if PurePosixPath(file).name in ("pyproject.toml", "setup.py")]
        same = {file for file in settings if _build_settings(self._top / file) == _build_settings(tree / file)}
        self._changed = sorted(changed - same)

    def require_same_installed_copies(self) -> None:
        """Raises BuildError if a package that is installed in compiled form, or under other names, has changed."""
        for copy in self._inventory.copies:
            inside = (file for file in self._changed if PurePosixPath(file).is_relative_to(copy.made_from))
            if copy.source is None and any(map(self._may_be_build_input, inside)):
                raise BuildError(
                    f"both sides would import the one installed copy of {copy.name}; {file_roles.BUILD_REMEDY}"
                )

    def require_same_native_sources(self, product: str) -> None:
        """Raises BuildError if any source of compiled code has changed."""
        for source in filter(_NATIVE_SOURCE.search, self._changed):
            self._refuse(source, product)

    def require_same(self, product: str, used: Collection[str]) -> None:
        """Raises BuildError if a possible source of the ignored file `product` has changed.

        `used` are the files that the benchmarks import or read.
        """
        if is_native(self._top / product):
            self.require_same_native_sources(product)
        if self._changed and not _NEVER_GENERATED.fullmatch(PurePosixPath(product).name):
            for source in self._possible_sources(product, used):
                self._refuse(source, product)

    def _refuse(self, source: str, product: str) -> None:
        problem = f"{source} differs at {self._commit[:8]}, but both sides would use the one {product}"
        raise BuildError(f"{problem}, which git ignores and which may be made from it; {file_roles.BUILD_REMEDY}")

    def _possible_sources(self, product: str, used: Collection[str]) -> Iterator[str]:
        """Yields the changed files from which `product` may have been generated.

        Such a file has the product's stem, or is named in its header or in a recipe for it. A recipe is a tracked file,
        such as a Makefile, that names the product and that the benchmarks do not use. For generated code that names no
        source, any file that looks like a source counts.
        """
        top, path = self._top, PurePosixPath(product)
        header = "" if is_native(top / product) else _read_text(top / product, _HEADER)
        tracked = set(git_list(top, "ls-files"))
        named = [file for file in tracked if _mentions(header, file)] if product.endswith(".py") else []
        mentioning = (try_git(top, "grep", "-lzIF", "--no-color", "-e", path.name) or "").split("\0")
        recipes = {
            file for file in (*mentioning, *named) if file and file not in used and self._may_be_build_input(file)
        }
        recipe_text = "\n".join(_read_text(top / file) for file in recipes)
        kinds = {PurePosixPath(file).suffix for file in named} - {".py"}  # one schema may import another
        is_code = product.endswith(".py") or (file_roles.is_in_package(top, product) and not is_native(top / product))
        for file in self._changed:
            has_its_stem = _stem(file) == _stem(product) != "__init__" and not file.endswith(".pyi")
            is_in_recipe = file in recipes or (
                self._may_be_build_input(file) and _mentions(recipe_text, file, as_module=True)
            )
            if has_its_stem or file in named or is_in_recipe or PurePosixPath(file).suffix in kinds:
                yield file
            elif is_code and not kinds and not self._inventory.is_for_tests(product):
                # Untracked files are mostly reports and notes, and a new source comes with a tracked change anyway.
                is_tracked_or_deleted = file in tracked or not (top / file).exists()
                if is_tracked_or_deleted and self._looks_like_source(file, used):
                    yield file

    def _looks_like_source(self, file: str, used: Collection[str]) -> bool:
        if not self._may_be_build_input(file) or _NEVER_A_SOURCE.search(file.lower()):
            return False
        return not file.endswith(".py") or (file not in used and bool(_GENERATOR.search(file.lower())))

    def _may_be_build_input(self, file: str) -> bool:
        """Returns whether a build could read the file at all."""
        if _NATIVE_SOURCE.search(file) or PurePosixPath(file).name == "pyproject.toml":
            return True
        is_for_tools = (
            file_roles.is_pytest_config(file)
            or file_roles.has_pytest_tables(file)
            or file_roles.dependency_format(file)
        )
        return not (is_for_tools or self._inventory.is_for_tests(file) or file_roles.is_docs_or_tooling(file))


def _stem(file: str) -> str:
    return PurePosixPath(file).name.partition(".")[0]


def _mentions(text: str, file: str, as_module: bool = False) -> bool:
    """Returns whether a text holds the file's name or, with `as_module`, imports the file."""
    name = PurePosixPath(file).name
    if name in text and re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", text):
        return True
    imports = rf"(import|from|-m)\s.*\b{re.escape(_stem(file))}\b"
    return as_module and name.endswith(".py") and bool(re.search(imports, text))


def _read_text(path: Path, limit: int = 1 << 20) -> str:
    with contextlib.suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(limit)
    return ""


def _build_settings(path: Path) -> Any:
    """Returns the part of a pyproject.toml or a setup.py that says how to build, without the project's version."""
    if path.suffix == ".py":
        return re.sub(r"""(?i)version_*\s*=\s*["'][^"']*["']""", "", _read_text(path))
    with contextlib.suppress(ValueError, AttributeError):
        tools = tomllib.loads(_read_text(path)).get("tool", {})
        return [tools.get("hatch", {}).get("build"), *map(tools.get, _BUILD_TOOLS)]
    return None
