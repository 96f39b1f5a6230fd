"""Copies files of the user's checkout over another commit's, in a way that can be undone even after a crash."""

import contextlib
import filecmp
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from perfboard.runner.project.pytest_settings import with_tables_of


@dataclass(frozen=True)
class OverlayFiles:
    """Lists what another commit takes from the user's checkout, as paths from the top of the repository."""

    files: frozenset[str] = frozenset()  # taken whole; one that the checkout lacks is removed
    tables: frozenset[str] = frozenset()  # settings files, of which only pytest's and perfboard's tables are taken

    def __bool__(self) -> bool:
        return bool(self.files or self.tables)

    def plus(self, files: Iterable[str]) -> "OverlayFiles":
        return OverlayFiles(self.files.union(files), self.tables)

    def minus(self, files: Iterable[str]) -> "OverlayFiles":
        return OverlayFiles(self.files.difference(files), self.tables)


class Overlay:
    """Changes the files in `tree` to those in `checkout`.

    `folder` holds the undo log: each replaced file, and an empty marker for each added one.
    """

    def __init__(self, checkout: Path, tree: Path, folder: Path) -> None:
        self._checkout, self._tree = checkout, tree
        self._replaced, self._added = folder / "replaced", folder / "added"
        self._current: OverlayFiles | None = None  # unknown at first: a cached build may hold an earlier overlay

    def apply(self, overlay_files: OverlayFiles) -> None:
        """Restores the tree to its commit, and then copies `overlay_files` over it."""
        if overlay_files == self._current:
            return
        self._undo()
        # Removals come first, since a file may take the place of a folder.
        for file in sorted(overlay_files.files, key=lambda file: (self._checkout / file).is_file()):
            self._copy_file(file)
        for file in overlay_files.tables - overlay_files.files:
            self._copy_tables(file)
        self._current = overlay_files

    def _copy_file(self, file: str) -> None:
        source, target = self._checkout / file, self._tree / file
        if source.is_dir() and not source.is_symlink() and target.is_file():  # a folder replaces a file
            self._back_up(file)
        elif not _are_same(source, target) and not any(folder.is_file() for folder in target.parents):
            self._back_up(file)
            if os.path.lexists(source):
                shutil.copy(source, _make_parents(target), follow_symlinks=False)

    def _copy_tables(self, file: str) -> None:
        source, target = self._checkout / file, self._tree / file
        donor, text = (path.read_text("utf-8-sig", "replace") if path.is_file() else "" for path in (source, target))
        if (merged := with_tables_of(donor, text, target.name)) != text:
            self._back_up(file)
            _make_parents(target).write_text(merged, "utf-8")

    def _back_up(self, file: str) -> None:
        self._remove_bytecode(file)
        if os.path.lexists(self._tree / file):
            (self._tree / file).rename(_make_parents(self._replaced / file))
        else:
            _make_parents(self._added / file).touch()

    def _undo(self) -> None:
        for file in _files_in(self._added):
            self._remove_bytecode(file)
            (self._tree / file).unlink(missing_ok=True)
            (self._added / file).unlink()
            for folder in (self._tree / file).with_name("__pycache__"), (self._tree / file).parent:
                with contextlib.suppress(OSError):  # not empty. Python would take an empty folder for a package
                    os.removedirs(folder)
        for file in _files_in(self._replaced):
            self._remove_bytecode(file)
            (self._replaced / file).replace(_make_parents(self._tree / file))

    def _remove_bytecode(self, file: str) -> None:
        """Removes a module's bytecode.

        Python checks only the source's size and its modification time in seconds, which two versions can share.
        """
        path = self._tree / file
        for compiled in path.with_name("__pycache__").glob("*.pyc") if path.suffix == ".py" else ():
            if compiled.name.startswith(f"{path.stem}."):
                compiled.unlink()


def _files_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_symlink() or path.is_file()]


def _make_parents(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _are_same(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    if one.is_dir() or other.is_dir():  # a submodule, which each side has at its own commit
        return True
    return filecmp.cmp(one, other, shallow=False) if one.exists() and other.exists() else one.exists() == other.exists()
