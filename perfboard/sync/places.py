"""Where a history is kept: a `Place`, whose files never change once they are there, and a folder as one."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from perfboard.atomic_files import write_whole
from perfboard.errors import PerfboardError
from perfboard.sync.layout import ALERTS, MARKER, RUNS


class SyncError(PerfboardError):
    pass


class Place(Protocol):
    name: str  # for people, so without credentials

    def listing(self) -> list[str]:
        """Looks again. Empty if there is no history."""

    def files(self, names: Sequence[str]) -> Iterator[tuple[str, Path]]:
        """Where each can be read, until the next is asked for."""

    def add(self, files: Iterable[tuple[str, bytes]]) -> bool:
        """In order. False if a rival has added something since the listing, in which case only some may be there."""


class Folder:
    def __init__(self, path: Path) -> None:
        self._path, self.name = path, f"the folder {path}"

    def listing(self) -> list[str]:
        def refuse(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise SyncError(f"{error.filename} cannot be read: {error.strerror}")

        # The reverse of the order of writing, so that no alert is seen without its runs.
        names = [
            Path(folder, name).relative_to(self._path).as_posix()
            for top in (ALERTS, RUNS)
            for folder, _, files in os.walk(self._path / top, onerror=refuse)
            for name in files
        ]
        return [*names, MARKER] if (self._path / MARKER).exists() else names

    def files(self, names: Sequence[str]) -> Iterator[tuple[str, Path]]:
        return ((name, self._path / name) for name in names)

    def add(self, files: Iterable[tuple[str, bytes]]) -> bool:
        try:
            return all(write_whole(self._path / name, data, replace=False) for name, data in files)
        except OSError as error:
            raise SyncError(f"{self.name} cannot be written: {error.strerror}") from None
