"""Puts a site's files into a folder, and remembers which they are, so that it never touches anybody else's."""

import contextlib
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from perfboard.errors import PerfboardError

MANIFEST = ".perfboard-site"  # the site's files, one a line

_WELCOME = (".git", "CNAME", ".nojekyll")  # what a fresh branch for GitHub Pages holds
_OWN_NAME = re.compile(r"(alerts|assets|series|text|why)/\w[\w.-]*|\w[\w-]*\.html", re.ASCII)


def own_files(folder: Path) -> set[str]:
    """Those of the site that is there. Refuses a folder that is somebody else's."""
    if folder.exists() and not folder.is_dir():
        raise PerfboardError(f"{folder} is a file; name a folder")
    if (folder / MANIFEST).is_file() and not (folder / MANIFEST).is_symlink():
        listed = (folder / MANIFEST).read_text(encoding="utf-8-sig", errors="replace").split()
        return {name for name in listed if _OWN_NAME.fullmatch(name)}
    if others := sorted(path.name for path in folder.glob("*") if path.name not in _WELCOME):
        raise PerfboardError(
            f"{folder} holds {others[0]}, which `perfboard publish` did not write; name an empty folder"
        )
    return set()


def replace_site(folder: Path, built: Path, names: Collection[str]) -> int:
    """Moves the files from `built`, and returns how many stale ones it removed. A refusal changes nothing."""
    own = own_files(folder)
    for part in sorted({folder / name.partition("/")[0] for name in (*names, *own) if "/" in name}):
        if part.is_symlink() or (part.exists() and not part.is_dir()):
            raise _in_the_way(part)
    for path, name in ((folder / name, name) for name in names):
        if path.is_symlink() or path.is_dir() or (name not in own and path.exists()):
            raise _in_the_way(path)

    folder.mkdir(parents=True, exist_ok=True)
    _remember(folder, {*own, *names})  # first, so that the next time can clean up after an interruption
    if not (folder / ".nojekyll").is_symlink():
        (folder / ".nojekyll").touch()
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.move(built / name, folder / name)
    stale = [folder / name for name in own.difference(names) if (folder / name).is_file()]
    for path in stale:
        path.unlink()
    for part in {path.parent for path in stale} - {folder}:
        with contextlib.suppress(OSError):  # it is not empty
            part.rmdir()
    _remember(folder, names)
    return len(stale)


def _in_the_way(path: Path) -> PerfboardError:
    return PerfboardError(f"{path} is in the site's way, and `perfboard publish` did not write it; move it elsewhere")


def _remember(folder: Path, names: Collection[str]) -> None:
    (folder / MANIFEST).write_text("".join(f"{name}\n" for name in sorted(names)), encoding="utf-8")
