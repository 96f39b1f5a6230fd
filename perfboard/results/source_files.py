"""Says whether a source file is the project's, a package's or Python's own, and names it without a machine's path."""

import filecmp
import functools
import importlib.metadata
import json
import os
import re
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from perfboard.results.profile import FrameOrigin

GENERATED = "<generated>"  # stands for the file of code that was made at run time
INSTALLED = "site-packages", "dist-packages"


@dataclass(frozen=True)
class FileOrigin:
    """Describes a source file as a profile names it. `path` is where it can be read, if anywhere."""

    name: str
    origin: FrameOrigin
    path: Path | None = None
    package: str = ""
    version: str = ""


def project_top() -> Path:
    """Returns the top of this side's files, else of the repository around the working folder, else that folder."""
    if tree := json.loads(os.environ.get("PERFBOARD_SIDE", "{}")).get("tree"):
        return Path(tree)
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def origin_of(file: str, top: Path) -> FileOrigin:
    """Describes the file that a code object names. `top` is the project's top folder, with links resolved."""
    if frozen := re.fullmatch(r"<frozen ([\w.]+)>", file):
        return FileOrigin(frozen[1].replace(".", "/") + ".py", FrameOrigin.STANDARD_LIBRARY)
    if not os.path.isfile(file):
        return FileOrigin(GENERATED, FrameOrigin.PACKAGE)
    path = Path(file).resolve()
    installed_in = next((folder for folder in path.parents if folder.name in INSTALLED), None)
    library = Path(sysconfig.get_path("stdlib")).resolve()
    if not installed_in and path.is_relative_to(library):
        return FileOrigin(path.relative_to(library).as_posix(), FrameOrigin.STANDARD_LIBRARY, path)
    folder = installed_in or _import_folder(path)
    # A folder that `pip install --target` filled may lie inside the project.
    name = path.relative_to(folder).as_posix() if folder else ""
    package = _distribution(folder, name) if folder else None
    if path.is_relative_to(top) and not (installed_in or package):
        return FileOrigin(path.relative_to(top).as_posix(), FrameOrigin.PROJECT, path)
    if not folder:  # such as a compiler's output in a cache, whose name differs from run to run
        return FileOrigin(GENERATED, FrameOrigin.PACKAGE)
    # A `setup` command installs a copy of the project's own files.
    for source in (root / layout / name for root in (Path.cwd().resolve(), top) for layout in ("", "src", "python")):
        if source.is_relative_to(top) and source.is_file() and filecmp.cmp(source, path, shallow=False):
            return FileOrigin(source.relative_to(top).as_posix(), FrameOrigin.PROJECT, path)
    return FileOrigin(name, FrameOrigin.PACKAGE, path, *(package or (name.partition("/")[0].removesuffix(".py"), "")))


def _import_folder(path: Path) -> Path | None:
    """Returns the folder from which a file was imported: the one above its outermost package, or one on `sys.path`."""
    if path.with_name("__init__.py").exists():
        return next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    searched = _resolved(tuple(sys.path))
    return next((folder for folder in path.parents if folder in searched), None)


@functools.cache
def _resolved(folders: tuple[str, ...]) -> set[Path]:
    return {Path(folder).resolve() for folder in folders}


def _distribution(folder: Path, name: str) -> tuple[str, str] | None:
    """Returns the name and the version of the distribution that installed a file in `folder`."""
    return next((_identity(found) for found, files in _records(folder) if f"\n{name}," in files), None)


@functools.cache
def _identity(distribution: importlib.metadata.Distribution) -> tuple[str, str]:
    metadata = distribution.metadata
    return metadata["Name"], metadata["Version"]


@functools.cache
def _records(folder: Path) -> list[tuple[importlib.metadata.Distribution, str]]:
    """Returns each distribution in a folder, with its list of files as text. Parsing those lists takes a second."""
    found = importlib.metadata.distributions(path=[str(folder)])
    return [(distribution, "\n" + (distribution.read_text("RECORD") or "")) for distribution in found]
