"""Finds the copies of a project that are installed outside its checkout, as by `pip install .`.

Unless such a copy is bypassed, both commits of a check would import it, and no change could show.
"""

import importlib.machinery
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import Any

from perfboard.config import Config
from perfboard.results.run import normalize_package_name
from perfboard.runner.git.commands import git_list
from perfboard.runner.machine import name_and_version

NATIVE_SUFFIXES = (*importlib.machinery.EXTENSION_SUFFIXES, ".dylib", ".dll")
_USUAL_SOURCES = ".", "src", "lib", "python"


@dataclass(frozen=True)
class InstalledCopy:
    """Describes one importable package of the project that Python finds outside the checkout."""

    name: str  # the name by which it is imported
    source: PurePosixPath | None  # the repository's folder to import it from instead; None if it has to be built
    made_from: PurePosixPath  # the repository's folder that holds all of it


def installed_copies(config: Config, top: Path) -> list[InstalledCopy]:
    """Returns the project's packages that this Python would import from elsewhere than the repository at `top`."""
    project_folder = PurePosixPath(config.root.relative_to(top).as_posix())
    sources = [PurePosixPath(file) for file in git_list(top, "ls-files", "--", "*.py")]
    found = {copy.name: copy for copy in _find_copies_by_name(top, project_folder, sources)}
    for distribution in metadata.distributions(path=list(filter(is_in_site_packages, sys.path))):
        if (made_from := _find_source_folder(distribution, config.project, top, project_folder)) is not None:
            found |= {copy.name: copy for copy in _find_copies_in(distribution, top, made_from, sources)}
    return list(found.values())


def is_in_site_packages(path: Path | str) -> bool:
    """Returns whether a path lies among installed packages, as it may in a .venv inside the project."""
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)


def _find_copies_by_name(
    top: Path, project_folder: PurePosixPath, sources: list[PurePosixPath]
) -> Iterator[InstalledCopy]:
    """Yields the project's packages that Python finds elsewhere, as when the editable install is another worktree's."""
    usual = {project_folder / folder for folder in _USUAL_SOURCES}
    for package in (file.parent for file in sources if file.name == "__init__.py" and file.parent.parent in usual):
        if (top / package.parent / "__init__.py").exists() or not package.name:
            continue
        spec = _find_spec(package.name)
        if not (spec and spec.has_location and spec.origin):
            continue
        folder = Path(spec.origin).resolve().parent
        if is_in_site_packages(folder) or not folder.is_relative_to(top):
            is_native = spec.submodule_search_locations and any(
                f.name.endswith(NATIVE_SUFFIXES) for f in folder.rglob("*")
            )
            yield InstalledCopy(package.name, None if is_native else package.parent, project_folder)


def _find_spec(name: str) -> importlib.machinery.ModuleSpec | None:
    """Returns where an import would find a package, ignoring the current folder and what is imported already."""
    path = [folder for folder in sys.path if folder not in ("", ".")]
    asked = (finder.find_spec(name, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return importlib.machinery.PathFinder.find_spec(name, path) or next(filter(None, asked), None)


def _find_copies_in(
    distribution: metadata.Distribution, top: Path, made_from: PurePosixPath, sources: list[PurePosixPath]
) -> Iterator[InstalledCopy]:
    """Yields the packages of an installed distribution, each with the repository's folder that has the same files."""
    files = [file for file in distribution.files or () if file.parts[0] != ".."]
    native = [file for file in files if file.name.endswith(NATIVE_SUFFIXES)]
    if native:
        yield InstalledCopy(native[0].parts[0].partition(".")[0], None, made_from)
    elif not _direct_url(distribution).get("dir_info", {}).get("editable"):
        found: dict[str, PurePosixPath | None] = {}
        for file in sorted((file for file in files if file.suffix == ".py"), key=lambda file: len(file.parts)):
            if not found.get(name := file.parts[0].removesuffix(".py")):
                # The candidates are the folders under which the repository has this same path, and that are no package.
                places = [s.parents[len(file.parts) - 1] for s in sources if s.parts[-len(file.parts) :] == file.parts]
                places = [place for place in places if not (top / place / "__init__.py").exists()]
                found[name] = min(places, key=lambda place: len(place.parts), default=None)
        # If only some packages are in the repository, the others were generated, and are left out.
        yield from (
            InstalledCopy(name, place, made_from) for name, place in found.items() if place or not any(found.values())
        )


def _find_source_folder(
    distribution: metadata.Distribution, project: str, top: Path, project_folder: PurePosixPath
) -> PurePosixPath | None:
    """Returns the repository's folder that a distribution was installed from, or None if it is another project's."""
    if (url := _direct_url(distribution).get("url", "")).startswith("file:"):
        from urllib.parse import urlsplit
        from urllib.request import url2pathname  # which brings HTTP, SSL and e-mail

        source = Path(url2pathname(urlsplit(url).path)).resolve()
        if source.is_relative_to(top) and source.is_dir():
            return PurePosixPath(source.relative_to(top).as_posix())
    name, _ = name_and_version(distribution)
    return project_folder if name == normalize_package_name(project) else None


def _direct_url(distribution: metadata.Distribution) -> dict[str, Any]:
    try:
        return dict(json.loads(distribution.read_text("direct_url.json") or "{}"))
    except (ValueError, TypeError):
        return {}
