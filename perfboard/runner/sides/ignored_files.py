"""Shares the files that git ignores, such as data and a generated _version.py, with a side outside the checkout.

A fresh worktree lacks them, so its benchmarks would fail or do other work. Each is copied or linked.

A *side* is one version of the project, prepared to run. It is *built* if the project's `setup` command made it. A check
has two sides: the user's checkout (the *head*) and its merge base (the *base*).
"""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from perfboard.runner.git.commands import git_list
from perfboard.runner.project import file_roles
from perfboard.runner.sides.generated_files import ChangedSources, is_native
from perfboard.runner.sides.installed_copies import NATIVE_SUFFIXES
from perfboard.runner.sides.inventory import Inventory
from perfboard.runner.sides.usage import SideUsage

MAX_COPIED = 64 << 20  # bytes; a larger file is linked instead
_DATA = re.compile(r"(test_?)?data(sets?)?|fixtures", re.IGNORECASE)
# Folders of build output are not linked: a side that builds would write through the link into the user's folder.
_OUTPUT = re.compile(r"\..*|_?build.*|.*-build-.*|dist|out|target|bin|bazel-.*|.*cache.*", re.IGNORECASE)


def likely_inputs(inventory: Inventory) -> Iterator[tuple[str, bool]]:
    """Yields the ignored paths that a side is likely to need, each with whether it is code rather than data."""
    top = inventory.top
    beside_benchmarks = {Path(module).parent for module in inventory.modules} - {inventory.project_folder}
    for name in _ignored_paths(top):
        path = Path(name)
        if not any(part.startswith(".") for part in path.parts):
            is_code = (
                file_roles.is_in_package(top, name)
                or path.parent in beside_benchmarks
                or name.endswith(NATIVE_SUFFIXES)
            )
            if is_code or _DATA.fullmatch(path.name):
                yield name, is_code


def share_likely_inputs(inventory: Inventory, commit: str, tree: Path) -> None:
    """Copies or links the `likely_inputs` into the `tree` of a side that is not built.

    Raises BuildError if the side would then run the checkout's native code, although the sources of that code differ.
    """
    top, sources = inventory.top, ChangedSources(inventory, commit, tree)
    sources.require_same_installed_copies()
    for name, is_code in likely_inputs(inventory):
        if _share(top / name, tree / name, as_link=not is_code) and is_code:
            for native in filter(is_native, (top / name, *(top / name).rglob("*"))):
                sources.require_same_native_sources(native.relative_to(top).as_posix())


def _share(source: Path, target: Path, as_link: bool) -> bool:
    """Copies or links `source` to `target`, and returns whether it did.

    It does not if the target exists or its folder is missing, or if the source is a virtual environment.
    """
    if not target.parent.is_dir() or os.path.lexists(target) or os.path.exists(source / "pyvenv.cfg"):
        return False
    if as_link:
        target.symlink_to(source)
    elif source.is_dir():
        shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy2(source, target, follow_symlinks=False)
    return True


class IgnoredInputs:
    """Gives a check's base the same ignored files as its head. Create it before benchmarks run and write more of them.

    `trees` are the base's files, and also the head's if the head is a build. Close it afterwards, since builds are
    cached and must not keep the files.
    """

    def __init__(self, inventory: Inventory, commit: str, trees: Sequence[Path]) -> None:
        self._top, self._tree, self._is_built = inventory.top, trees[0], len(trees) > 1
        self._sources = ChangedSources(inventory, commit, self._tree)
        self._tracked = set(git_list(self._top, "ls-tree", "-r", "--name-only", commit))
        self._ignored = set(map(PurePosixPath, _ignored_paths(self._top)))
        self._shared: list[Path] = []
        self._has_warmed_up = False
        for name in self._ignored:
            source = self._top / name
            is_stale = self._is_built and (
                file_roles.is_in_package(self._top, str(name)) or name.name.endswith(NATIVE_SUFFIXES)
            )
            if not is_stale and (source.is_file() or (source.is_dir() and not _OUTPUT.fullmatch(name.name))):
                as_link = source.is_dir() or source.stat().st_size > MAX_COPIED
                self._shared += (tree / name for tree in trees if _share(source, tree / name, as_link))

    def close(self) -> None:
        for path in self._shared:
            path.unlink(missing_ok=True)

    def share_used(self, head: SideUsage, base: SideUsage) -> bool:
        """Copies the other ignored files that the head has read. Returns whether the base must be measured again.

        That is so if a file was copied. It is also so, once, if the base wrote a file that the head did not have to
        write, such as a cache on disk.
        """
        needs_rerun = not self._has_warmed_up and any(map(self._is_ignored, base.written - head.written))
        self._has_warmed_up |= needs_rerun
        for file in () if self._is_built else filter(self._is_ignored, head.files):
            if (self._top / file).is_file() and not os.path.lexists(self._tree / file):
                (self._tree / file).parent.mkdir(parents=True, exist_ok=True)
                needs_rerun |= _share(self._top / file, self._tree / file, as_link=False)
        return needs_rerun

    def require_same_sources(self, head: SideUsage, base: SideUsage) -> None:
        """Raises BuildError if both sides used one generated file, and a possible source of it differs."""
        for file in sorted((base.files & head.files) - self._tracked):
            is_shared = not self._is_built or any(map((self._tree / file).is_relative_to, self._shared))
            if is_shared and self._is_ignored(file) and (self._top / file).is_file():
                self._sources.require_same(file, head.files | base.files)

    def _is_ignored(self, file: str) -> bool:
        path = PurePosixPath(file)
        return not file_roles.is_leftover(file) and not self._ignored.isdisjoint((path, *path.parents))


def _ignored_paths(top: Path) -> list[str]:
    """Returns the paths that git ignores. A folder that is ignored as a whole is one entry, which ends in a slash."""
    names = git_list(top, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
    return [name for name in names if not file_roles.is_leftover(name)]
