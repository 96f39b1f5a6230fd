"""Names the files of a static site, and moves them into its folder without touching anybody else's.

Names are safe on any file system, and stay the same from one publishing to the next. A manifest in the folder lists the
files that perfboard wrote, and only those are ever replaced or removed.
"""

import contextlib
import re
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from perfboard.analysis.series import Series, result_key
from perfboard.errors import PerfboardError
from perfboard.results.json import digest

INDEX, BENCHMARKS = "index.html", "benchmarks.html"
MAX_SLUG = 60  # characters in the readable part of a name
MANIFEST = ".perfboard-site"  # lists the site's files, one a line

_ALLOWED_FILES = (".git", "CNAME", ".nojekyll")  # what a fresh branch for GitHub Pages holds
_OWN_NAME = re.compile(r"(alerts|assets|series|text|why)/\w[\w.-]*|\w[\w-]*\.html", re.ASCII)


def slug(words: str, identity: object) -> str:
    """Returns a name of readable words and a hash of `identity`, which tells apart things whose words are the same."""
    readable = re.sub(r"[^a-z0-9]+", "-", words.lower())[-MAX_SLUG:].strip("-")
    return f"{readable or 'x'}-{digest(identity)[:10]}"


def overview_file(view: Mapping[str, str]) -> str:
    """Returns the file of the overview. `view` has the parameters of any view but its default one."""
    return f"{slug('overview', view)}.html" if view else INDEX


def alert_file(number: str, view: Mapping[str, str]) -> str:
    return f"alerts/{slug(number, view) if view else number}.html"


def history_file(series: Series) -> str:
    """Returns the file of a series' benchmark, which all its metrics share."""
    return f"series/{slug(series.benchmark, result_key(series))}.html"


def anchor(series: Series) -> str:
    """Returns the id of a series' chart within its benchmark's file."""
    return slug(series.metric, series.lineage)


def why_file(base: str, head: str, series: Series) -> str:
    return f"why/{slug(series.benchmark, result_key(series))}-{base[:12]}-{head[:12]}.html"


def text_file(content: str) -> str:
    return f"text/{digest(content)[:20]}.txt"


def own_files(folder: Path) -> set[str]:
    """Returns the files of the site that is in a folder. It refuses a folder with other files and no manifest."""
    if folder.exists() and not folder.is_dir():
        raise PerfboardError(f"{folder} is a file; name a folder")
    if (folder / MANIFEST).is_file() and not (folder / MANIFEST).is_symlink():
        listed = (folder / MANIFEST).read_text(encoding="utf-8-sig", errors="replace").split()
        return {name for name in listed if _OWN_NAME.fullmatch(name)}
    if others := sorted(path.name for path in folder.glob("*") if path.name not in _ALLOWED_FILES):
        raise PerfboardError(
            f"{folder} holds {others[0]}, which `perfboard publish` did not write; name an empty folder"
        )
    return set()


def replace_site(folder: Path, built: Path, names: Collection[str]) -> int:
    """Moves the files from `built`, and returns how many stale ones it removed. A refusal changes nothing."""
    own = own_files(folder)
    for part in sorted({folder / name.partition("/")[0] for name in (*names, *own) if "/" in name}):
        if part.is_symlink() or (part.exists() and not part.is_dir()):
            raise _conflict_error(part)
    for name in names:
        path = folder / name
        if path.is_symlink() or path.is_dir() or (name not in own and path.exists()):
            raise _conflict_error(path)

    folder.mkdir(parents=True, exist_ok=True)
    _write_manifest(folder, {*own, *names})  # first, so that the next time can clean up after an interruption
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
    _write_manifest(folder, names)
    return len(stale)


def _conflict_error(path: Path) -> PerfboardError:
    return PerfboardError(f"{path} is in the site's way, and `perfboard publish` did not write it; move it elsewhere")


def _write_manifest(folder: Path, names: Collection[str]) -> None:
    (folder / MANIFEST).write_text("".join(f"{name}\n" for name in sorted(names)), encoding="utf-8")
