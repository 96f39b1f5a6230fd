"""Defines the place in the user's code that a part of a compiled program comes from.

A location is never part of what is compared or cached, so a line that only moves changes nothing. While it compiles,
the compiler keeps a file's path as Python has it, for its errors. A description holds the `portable` form.
"""

import functools
import linecache
import sys
import sysconfig
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

MAX_CODE = 120  # the characters of a line that are kept

_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class SourceLocation:
    """Holds a line of the user's code, and the `nn.Module` that was running. Either may be unknown.

    >>> print(SourceLocation("net/model.py", 12, "encoder.layer.3"))
    net/model.py:12 in encoder.layer.3
    """

    file: str = ""
    line: int = 0  # from 1
    module: str = ""  # its path, as `named_modules` gives it
    code: str = ""  # the text of the line, by which it is recognised after it has moved
    in_project: bool = False  # whether `file` is a path from the top of the repository

    @property
    def file_and_line(self) -> str | None:
        return f"{self.file}:{self.line}" if self.file else None

    def __str__(self) -> str:
        return " in ".join(filter(None, (self.file_and_line, self.module)))

    def portable(self) -> "SourceLocation":
        """Returns the location with the text of its line, and with a path that is the same on every machine."""
        if not self.file or self.file.startswith("<"):  # such as `<stdin>`
            return self
        path = str(Path(self.file).absolute())
        file, in_project = _portable_path(path)
        code = linecache.getline(path, self.line).strip()[:MAX_CODE]
        return replace(self, file=file, code=code, in_project=in_project)


def at(location: SourceLocation | None) -> str:
    """Returns words to follow a name, such as ` at model.py:12 in fc1` or ` in fc1`, or nothing."""
    if location is None:
        return ""
    return f" at {location}" if location.file else f" in {location}"


@functools.lru_cache(maxsize=1024)
def is_library_file(file: str) -> bool:
    """Tells whether a file belongs to an installed package or to Python itself, which a user does not edit."""
    path = PurePath(file)
    return not _PACKAGE_FOLDERS.isdisjoint(path.parts) or path.is_relative_to(sysconfig.get_path("stdlib"))


@functools.lru_cache(maxsize=1024)
def _portable_path(file: str) -> tuple[str, bool]:
    """Returns a file's path from the top of its repository and True, or else its path as imported and False."""
    path = Path(file).resolve()
    repositories = (folder for folder in path.parents if (folder / ".git").exists())
    top = None if is_library_file(file) else next(repositories, None)
    if top:
        return path.relative_to(top).as_posix(), True
    # The root of the file system can be on the path too, and would leave the whole path in.
    roots = {Path(entry).resolve() for entry in sys.path if entry} - {Path(path.anchor)}
    root = next((folder for folder in path.parents if folder in roots or folder.name in _PACKAGE_FOLDERS), path.parent)
    return path.relative_to(root).as_posix(), False
