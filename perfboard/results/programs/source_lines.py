"""Reads what a location needs from this machine: whose code a file is, its portable name, and the text of a line."""

import functools
import linecache
import sysconfig
from dataclasses import replace
from pathlib import Path, PurePath

from perfboard.results.profile import FrameOrigin
from perfboard.results.programs.locations import SourceLocation
from perfboard.results.source_files import GENERATED, INSTALLED, origin_of, project_top

MAX_CODE = 120  # the characters of a line that are kept

_origin_of = functools.lru_cache(maxsize=1024)(origin_of)


@functools.lru_cache(maxsize=1024)
def is_library_file(file: str) -> bool:
    """Tells whether a file is Python's own or a package's. An installed copy of one of the project's files is not."""
    path = PurePath(file)
    is_installed = not set(INSTALLED).isdisjoint(path.parts) or path.is_relative_to(sysconfig.get_path("stdlib"))
    return is_installed and _origin_of(file, project_top().resolve()).origin is not FrameOrigin.PROJECT


def portable(location: SourceLocation) -> SourceLocation:
    """Returns a location with the text of its line, and with its file named as a profile names it."""
    if not location.file or location.file.startswith("<"):  # such as `<stdin>`
        return location
    path = Path(location.file).absolute()
    file = _origin_of(str(path), project_top().resolve())
    return replace(
        location,
        file=path.name if file.name == GENERATED else file.name,
        code=linecache.getline(str(path), location.line).strip()[:MAX_CODE],
        in_project=file.origin is FrameOrigin.PROJECT,
    )
